// Package launch starts the command that is to be traced, and finds the processes that are to be attached to.
package launch

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// The statuses that env and the shells give a command that did not start, and one that a signal killed.
const (
	statusOwnFailure = 125
	statusCannotRun  = 126
	statusNotFound   = 127
	statusSignalBase = 128
)

// startError is a command that could not be started.
type startError struct {
	command string
	err     error
}

func (e startError) Error() string { return fmt.Sprintf("cannot run %s: %v", e.command, e.err) }
func (e startError) Unwrap() error { return e.err }

func cannotStart(command string, err error) error {
	for inner := errors.Unwrap(err); inner != nil; inner = errors.Unwrap(err) {
		err = inner
	}
	return startError{command, err}
}

// StatusOf gives the exit status for an error from Prepare or Start.
func StatusOf(err error) int {
	switch {
	case !errors.As(err, &startError{}):
		return statusOwnFailure
	case errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist):
		return statusNotFound
	}
	return statusCannotRun
}

// Child is a command that shares this process's standard streams.
type Child struct {
	cmd          *exec.Cmd
	ended        chan struct{}
	interruption os.Signal
}

// Prepare finds a command, and the user to run it as if one is named.
func Prepare(command []string, userName string) (*Child, error) {
	path, err := exec.LookPath(command[0])
	// A dot in PATH is the user's own choice, as it is for a shell.
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, cannotStart(command[0], err)
	}
	cmd := &exec.Cmd{Path: path, Args: command, Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr}
	if userName != "" {
		if err := runAs(cmd, userName); err != nil {
			return nil, err
		}
	}
	return &Child{cmd: cmd, ended: make(chan struct{})}, nil
}

// Start starts the command.
func (c *Child) Start() error {
	if err := c.cmd.Start(); err != nil {
		return cannotStart(c.cmd.Args[0], err)
	}
	go func() {
		// How it ended is in its ProcessState.
		_ = c.cmd.Wait()
		close(c.ended)
	}()
	return nil
}

// Interruptions delivers the signals that ask for a stop. Under nohup, a hang-up is not one.
func Interruptions() chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(signals, syscall.SIGHUP)
	}
	return signals
}

// Wait returns when the recording should end: with the command, at the time limit, or on a signal.
//
// A signal is never passed on: from a terminal or a launcher it reaches the whole process group, and
// one aimed at the recorder alone must not harm the command. So the command gets a moment to end by
// itself, which is then recorded too.
func (c *Child) Wait(signals <-chan os.Signal, limit <-chan time.Time) {
	select {
	case <-c.ended:
	case <-limit:
	case c.interruption = <-signals:
		c.linger()
	}
}

func (c *Child) linger() {
	select {
	case <-c.ended:
	case <-time.After(time.Second):
	}
}

// Leave waits for the command and gives its status. After a signal it waits only a moment: it then
// gives the status of a process that the signal had killed, and the pid that is still running.
func (c *Child) Leave(signals <-chan os.Signal) (status, running int) {
	if c.interruption == nil {
		c.Wait(signals, nil)
	} else {
		c.linger()
	}
	select {
	case <-c.ended:
		return c.status(), 0
	default:
		number, _ := c.interruption.(syscall.Signal)
		return statusSignalBase + int(number), c.cmd.Process.Pid
	}
}

// status gives the exit status of a command that has ended, as a shell would.
func (c *Child) status() int {
	if status, ok := c.cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return statusSignalBase + int(status.Signal())
	}
	return c.cmd.ProcessState.ExitCode()
}
