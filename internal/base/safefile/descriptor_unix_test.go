//go:build unix

package safefile

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

func TestOnlyAnInheritedDescriptorIsWritten(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	path := fmt.Sprint("/dev/fd/", writer.Fd())
	if _, _, err := Create(path, false); err == nil || !strings.Contains(err.Error(), "sudo") {
		t.Errorf("a descriptor of the program's own: got %v", err)
	}
	inherit := func() {
		if _, err := unix.FcntlInt(writer.Fd(), unix.F_SETFD, 0); err != nil {
			t.Fatal(err)
		}
	}
	inherit()
	file, _, err := Create(path, false)
	if err != nil {
		t.Fatal(err)
	}
	_, _ = file.WriteString("trace ")
	_ = file.Close()
	inherit()
	err = Write(path, func(w io.Writer) error { _, err := io.WriteString(w, "bundle"); return err })
	_ = writer.Close()
	if got, _ := io.ReadAll(reader); err != nil || string(got) != "trace bundle" {
		t.Errorf("got %q, %v", got, err)
	}
}
