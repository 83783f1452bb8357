package test

import (
	"context"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/lab"
)

// prelude begins every script. Waiting for a condition, never for a time, is
// what keeps a case from depending on the machine's load. nap is a sleep without
// an exec: under emulation, a loop of those takes a core from the other guest.
const prelude = `set -e
nap() { read -rt 0.2 <>/run/silent || true; }
await() { until "$@" &>/dev/null; do nap; done; }
await_tcp() { await grep -q ":$(printf %04X "$1") 0*:0000 0A" /proc/net/tcp /proc/net/tcp6; }
`

// kernelTrouble matches what a kernel logs about its own faults.
var kernelTrouble = regexp.MustCompile(`WARNING:|BUG:|kernel BUG|Oops|general protection fault[,:]|Call Trace:`)

// guest is one case's view of a virtual machine. Its methods fail the case on any error.
type guest struct {
	*lab.Guest
	t   *testing.T
	dir string // the case's working folder, as the host sees it
	// timeout bounds each script. It only ends hangs, so keep it generous.
	timeout time.Duration
}

func newGuest(t *testing.T, vm *lab.Guest, dir string) *guest {
	g := &guest{Guest: vm, t: t, dir: dir, timeout: 3 * time.Minute}
	t.Cleanup(func() {
		if err := g.Refused(); err != nil {
			t.Error(err)
		}
	})
	t.Cleanup(g.checkKernelLog)
	return g
}

// run runs a script under set -e in the case's folder, requires success, and
// returns its output. What the script leaves running is killed.
func (g *guest) run(script string) string {
	g.t.Helper()
	return g.start(script).wait()
}

// try is run for a script that may fail.
func (g *guest) try(script string) lab.Result {
	g.t.Helper()
	return g.start(script).result()
}

// background is a script that runs while its case goes on, at most until the case ends.
type background struct {
	guest   *guest
	script  string
	done    chan struct{}
	outcome lab.Result
	err     error
}

func (g *guest) start(script string) *background {
	b := &background{guest: g, script: script, done: make(chan struct{})}
	// Not the test's context: that has ended when a clean-up runs a script.
	ctx, cancel := context.WithTimeout(context.Background(), g.timeout)
	folder := path.Join(lab.SharedMount, filepath.Base(g.dir))
	go func() {
		defer close(b.done)
		b.outcome, b.err = g.Run(ctx, fmt.Sprintf("%scd %s\n%s", prelude, lab.Quote(folder), script))
	}()
	g.t.Cleanup(func() {
		cancel()
		<-b.done
		if g.t.Failed() {
			g.t.Logf("%s ran:\n%s\nwith status %d and output:\n%s", g.Name(), script, b.outcome.Status, b.outcome.Output)
		}
	})
	return b
}

// result waits for the script to end.
func (b *background) result() lab.Result {
	b.guest.t.Helper()
	<-b.done
	if b.err != nil {
		b.guest.t.Fatalf("the script did not finish: %v\n%s", b.err, b.script)
	}
	wantNoPanic(b.guest.t, "the output", b.outcome.Output)
	return b.outcome
}

// wantNoPanic looks for the one that a recorder survives, which would otherwise fail no case.
func wantNoPanic(t testing.TB, name, messages string) {
	t.Helper()
	if _, rest, found := strings.Cut(messages, "the live diagnosis has failed"); found {
		t.Errorf("%s says that the live diagnosis has failed%.200s", name, rest)
	}
}

// wait waits for the script to succeed, and returns its output.
func (b *background) wait() string {
	b.guest.t.Helper()
	result := b.result()
	if result.Status != 0 {
		b.guest.t.Fatalf("the script exited with status %d:\n%s", result.Status, b.script)
	}
	return result.Output
}

// randomizeAddresses undoes the lab's norandmaps for a case that follows addresses across processes.
func (g *guest) randomizeAddresses() {
	const setting = " >/proc/sys/kernel/randomize_va_space"
	g.t.Cleanup(func() { g.run("echo 0" + setting) })
	g.run("echo 2" + setting)
}

// path is where the host finds a file of the case's folder.
func (g *guest) path(name string) string {
	return filepath.Join(g.dir, name)
}

// read returns a file of the case's folder.
func (g *guest) read(name string) string {
	g.t.Helper()
	content, err := os.ReadFile(g.path(name))
	if err != nil {
		g.t.Fatal(err)
	}
	return string(content)
}

// checkKernelLog fails the case during which the kernel warned or crashed.
func (g *guest) checkKernelLog() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	log, err := g.Run(ctx, "dmesg --read-clear")
	switch {
	case err != nil || log.Status != 0:
		g.t.Errorf("cannot read the kernel log of %s: %v\n%s", g.Name(), err, log.Output)
	case kernelTrouble.MatchString(log.Output):
		g.t.Errorf("the kernel of %s reported a fault:\n%s", g.Name(), log.Output)
	}
}
