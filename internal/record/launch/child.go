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

const shell = "/bin/sh"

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

// interruptedError is a signal that came before the command had started.
type interruptedError struct{ signal os.Signal }

func (e interruptedError) Error() string {
	return fmt.Sprintf("the command was not started: %v", e.signal)
}

func signalStatus(received os.Signal) int {
	number, _ := received.(syscall.Signal)
	return statusSignalBase + int(number)
}

// StatusOf gives the exit status for an error from Prepare or Start.
func StatusOf(err error) int {
	if interrupted, ok := errors.AsType[interruptedError](err); ok {
		return signalStatus(interrupted.signal)
	}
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
	// cmd only describes the command: spawn starts it.
	cmd *exec.Cmd
	pid int
	// status is a shell's, and is set before ended is closed.
	status       int
	ended        chan struct{}
	signals      chan os.Signal
	interruption os.Signal
}

// Prepare finds a command, and the user to run it as if one is named. From then on a signal
// does not end this process, but fails Start or ends Wait, so that the caller can tidy up.
func Prepare(command []string, userName string) (*Child, error) {
	path, err := exec.LookPath(command[0])
	// A dot in PATH is the user's own choice, as it is for a shell.
	if err != nil && !errors.Is(err, exec.ErrDot) {
		return nil, cannotStart(command[0], err)
	}
	cmd := &exec.Cmd{Path: path, Args: command}
	if userName != "" {
		if err := runAs(cmd, userName); err != nil {
			return nil, err
		}
	}
	c := &Child{cmd: cmd, ended: make(chan struct{}), signals: make(chan os.Signal, 4)}
	// Without cgo, the command would no longer ignore a signal that is caught before it starts.
	notifyUnlessIgnored(c.signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	return c, nil
}

// Start starts the command.
func (c *Child) Start() error {
	select {
	case received := <-c.signals:
		return interruptedError{received}
	default:
	}
	process, err := spawn(c.cmd)
	if errors.Is(err, syscall.ENOEXEC) {
		// As execvp does, and so env.
		script := &exec.Cmd{Path: shell, Args: append([]string{shell, c.cmd.Path}, c.cmd.Args[1:]...), Env: c.cmd.Env, SysProcAttr: c.cmd.SysProcAttr}
		process, err = spawn(script)
	}
	if err != nil {
		return cannotStart(c.cmd.Args[0], err)
	}
	signal.Notify(c.signals, os.Interrupt)
	c.pid = process.Pid
	go func() {
		c.status = await(process)
		close(c.ended)
	}()
	return nil
}

// await gives the exit status of a process, as a shell would.
func await(process *os.Process) int {
	state, err := process.Wait()
	if err != nil {
		return statusOwnFailure
	}
	if status, ok := state.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return signalStatus(status.Signal())
	}
	return state.ExitCode()
}

// Interruptions delivers the signals that ask for a stop. Under nohup, a hang-up is not one.
func Interruptions() chan os.Signal {
	signals := make(chan os.Signal, 4)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	notifyUnlessIgnored(signals, syscall.SIGHUP)
	return signals
}

func notifyUnlessIgnored(signals chan<- os.Signal, wanted ...os.Signal) {
	for _, one := range wanted {
		if !signal.Ignored(one) {
			signal.Notify(signals, one)
		}
	}
}

// Wait returns when the recording should end: with the command, at the time limit, or on a signal.
//
// A signal is never passed on: from a terminal or a launcher it reaches the whole process group, and
// one aimed at the recorder alone must not harm the command. So the command gets a moment to end by
// itself, which is then recorded too.
func (c *Child) Wait(limit <-chan time.Time) {
	select {
	case <-c.ended:
	case <-limit:
	case c.interruption = <-c.signals:
		c.linger()
	}
}

// Interrupted reports whether a signal has asked this process to end.
func (c *Child) Interrupted() bool { return c.interruption != nil || len(c.signals) > 0 }

func (c *Child) linger() {
	select {
	case <-c.ended:
	case <-time.After(time.Second):
	}
}

// Leave waits for the command and gives its status. After a signal it waits only a moment: it then
// gives the status of a process that the signal had killed, and the pid that is still running.
func (c *Child) Leave() (status, running int) {
	if c.interruption == nil {
		c.Wait(nil)
	} else {
		c.linger()
	}
	select {
	case <-c.ended:
		return c.status, 0
	default:
		return signalStatus(c.interruption), c.pid
	}
}
