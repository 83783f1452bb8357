package lab

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"
)

// killTimeout is how long a killed script may take to end before its guest is given up.
const killTimeout = 30 * time.Second

// Result is how a script ended.
type Result struct {
	Output string // standard output and standard error, interleaved
	Status int
}

// job receives the agent's two replies about one script.
type job struct {
	id     int
	pid    chan int
	status chan int
}

// Run runs a bash script as root. Several may run at once. When the script ends,
// or ctx does, every process of its session is killed. A non-zero status is no
// error; with an error, the result still holds the output so far.
func (g *Guest) Run(ctx context.Context, script string) (Result, error) {
	var output strings.Builder
	status, err := g.Stream(ctx, script, &output)
	return Result{output.String(), status}, err
}

// Stream is Run with the output copied to w as it appears.
func (g *Guest) Stream(ctx context.Context, script string, w io.Writer) (status int, err error) {
	j := g.newJob()
	base := filepath.Join(g.controlDir, fmt.Sprint(j.id))
	if err := os.WriteFile(base+".sh", []byte(script), 0o644); err != nil {
		return -1, err
	}
	output, err := os.Create(base + ".out")
	if err != nil {
		return -1, err
	}
	defer output.Close()

	g.request("run", j.id)
	for running := true; running; {
		select {
		case status = <-j.status:
			running = false
		case <-g.exited:
			status, err, running = -1, g.exitError(), false
		case <-ctx.Done():
			status, err, running = -1, errors.Join(ctx.Err(), g.kill(j)), false
		case <-time.After(pollInterval):
		}
		if _, copyErr := io.Copy(w, output); copyErr != nil {
			return -1, copyErr
		}
	}
	return status, err
}

// Install copies host programs into the guest's memory, first on its PATH. They
// start faster from there, and stay the same if the host rebuilds them.
func (g *Guest) Install(ctx context.Context, programs ...string) error {
	// They travel through the control share, which is neither cached nor, as a
	// checkout under /mnt would be, hidden by the guest's own mounts.
	dir, err := os.MkdirTemp(g.controlDir, "install")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	for _, program := range programs {
		content, err := os.ReadFile(program)
		if err != nil {
			return err
		}
		if err := os.WriteFile(filepath.Join(dir, filepath.Base(program)), content, 0o644); err != nil {
			return err
		}
	}
	return g.Check(ctx, "install -t /run/bin /run/lab/"+filepath.Base(dir)+"/*")
}

// Check runs a script, and makes a non-zero status an error that holds its output.
func (g *Guest) Check(ctx context.Context, script string) error {
	result, err := g.Run(ctx, script)
	if err == nil && result.Status != 0 {
		err = fmt.Errorf("exit status %d", result.Status)
	}
	if err != nil {
		return fmt.Errorf("%s: %w\n%s", g.Name(), err, result.Output)
	}
	return nil
}

func (g *Guest) newJob() *job {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lastJob++
	j := &job{id: g.lastJob, pid: make(chan int, 1), status: make(chan int, 1)}
	g.jobs[j.id] = j
	return j
}

// request fails only when QEMU has gone, which callers learn from g.exited.
func (g *Guest) request(verb string, argument int) {
	_, _ = fmt.Fprintln(g.requests, verb, argument)
}

func (g *Guest) kill(j *job) error {
	deadline := time.After(killTimeout)
	for {
		select {
		case pid := <-j.pid:
			g.request("kill", pid)
		case <-j.status:
			return nil
		case <-g.exited:
			return g.exitError()
		case <-deadline:
			cpus := g.quitAndLocateCPUs()
			_ = g.qemu.Process.Kill()
			<-g.exited
			return fmt.Errorf("the script could not be killed, so %w\n%s", g.exitError(), cpus)
		}
	}
}

// readReplies follows the agent (sh/agent.sh) until QEMU exits.
func (g *Guest) readReplies(replies io.Reader) {
	for lines := bufio.NewScanner(replies); lines.Scan(); {
		var reply string
		var id, value int
		if lines.Text() == "ready" {
			close(g.ready)
		} else if _, err := fmt.Sscan(lines.Text(), &reply, &id, &value); err == nil {
			g.deliver(reply, id, value)
		}
	}
}

func (g *Guest) deliver(reply string, id, value int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch reply {
	case "started":
		g.jobs[id].pid <- value
	case "done":
		g.jobs[id].status <- value
		delete(g.jobs, id)
	}
}
