package lab

import (
	"fmt"
	"io"
	"net"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

func (g *Guest) monitorPath() string { return filepath.Join(g.controlDir, "monitor") }

var registerLine = regexp.MustCompile(`(?m)^(CPU#|RIP=).*\S`)

// quitAndLocateCPUs ends QEMU, and tells where its CPUs were, a few times over. A guest that spins
// with interrupts off says nothing on its console.
func (g *Guest) quitAndLocateCPUs() string {
	monitor, err := net.Dial("unix", g.monitorPath())
	if err != nil {
		return err.Error()
	}
	defer monitor.Close()
	_ = monitor.SetDeadline(time.Now().Add(killTimeout))
	for range 4 {
		fmt.Fprintln(monitor, "info registers -a")
		time.Sleep(pollInterval)
	}
	fmt.Fprintln(monitor, "quit")
	answer, _ := io.ReadAll(monitor) // Part of an answer is still worth showing.
	return strings.Join(registerLine.FindAllString(string(answer), -1), "\n")
}
