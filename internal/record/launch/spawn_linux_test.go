//go:build cgo

package launch

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// observe runs a probe in the state that setup leaves, through the wrapper if there is one.
func observe(t *testing.T, setup, user string, command ...string) string {
	t.Helper()
	cmd := exec.Command("bash", append([]string{"-c", setup + ` "$@"`, "bash"}, command...)...)
	cmd.Env = append(cmd.Environ(), wrapperVariable+"="+user)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v: %s", setup, command, err, output)
	}
	return string(output)
}

func TestTheCommandInheritsWhatWeWereGiven(t *testing.T) {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	users := []string{""}
	if os.Geteuid() == 0 {
		users = append(users, "nobody")
	}
	for _, setup := range []string{
		"env --default-signal",
		"trap '' PIPE USR1 TERM QUIT; env",
		"env --ignore-signal",
		"env --block-signal",
		"ulimit -Sn 512; exec 7</dev/null <&-; env",
	} {
		for _, probe := range [][]string{
			{"grep", "-hE", "^Sig(Ign|Blk)|^THP|open files", "/proc/self/status", "/proc/self/limits"},
			{"ls", "/proc/self/fd"},
			{"sh", "-c", "echo 0 >/proc/$$/timerslack_ns; exec cat /proc/self/timerslack_ns"},
			{"cat", "/proc/self/timerslack_ns"},
		} {
			want := observe(t, setup, "", probe...)
			for _, user := range users {
				if got := observe(t, setup, user, append([]string{self}, probe...)...); got != want {
					t.Errorf("after %q, as %q: got\n%swant\n%s", setup, user, got, want)
				}
			}
		}
	}
	if len(users) > 1 {
		want := observe(t, "", "", "id", "nobody") + "nobody\n"
		if got := observe(t, "", "nobody", self, "sh", "-c", "id; printenv USER"); got != want || strings.Contains(got, "root") {
			t.Errorf("as nobody: got %q, want %q", got, want)
		}
	}
}
