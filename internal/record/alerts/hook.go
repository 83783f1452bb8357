// Package alerts passes a watch's findings on: to a command, and to a file of metrics.
package alerts

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// A hook runs for a burst of findings, and then for one in each hookPeriod.
	hookBurst   = 5
	hookPeriod  = time.Minute
	hookTimeout = 10 * time.Second
	// mostOutput is how much of what a failed hook printed is shown.
	mostOutput = 512
)

// Hook runs a shell command for findings, one at a time. The watch never waits for it.
type Hook struct {
	command string
	timeout time.Duration
	warn    func(string)
	inputs  chan []byte
	cancel  context.CancelFunc
	stopped chan struct{}

	// rested is when the whole burst is available again. passedOver counts the findings since the last that was accepted.
	rested     time.Time
	passedOver int

	succeeded, failed, timedOut, suppressed atomic.Int64
}

// StartHook makes a Hook. warn is told when the command fails.
func StartHook(command string, warn func(string)) *Hook { return startHook(command, hookTimeout, warn) }

func startHook(command string, timeout time.Duration, warn func(string)) *Hook {
	ctx, cancel := context.WithCancel(context.Background())
	h := &Hook{command: command, timeout: timeout, warn: warn, inputs: make(chan []byte, hookBurst), cancel: cancel, stopped: make(chan struct{})}
	go func() {
		defer close(h.stopped)
		for input := range h.inputs {
			if ctx.Err() == nil {
				h.run(ctx, input)
			}
		}
	}()
	return h
}

// Offer has the command run on what input gives, unless it has run too often. input is told how many offers were
// refused since the last run. Offer is for one goroutine.
func (h *Hook) Offer(now time.Time, input func(suppressed int) ([]byte, error)) {
	if h.rested.Sub(now) > (hookBurst-1)*hookPeriod || len(h.inputs) == cap(h.inputs) {
		h.passedOver++
		h.suppressed.Add(1)
		return
	}
	encoded, err := input(h.passedOver)
	if err != nil {
		h.fail(&h.failed, "was not run: "+err.Error(), "")
		return
	}
	if h.rested.Before(now) {
		h.rested = now
	}
	h.rested, h.passedOver = h.rested.Add(hookPeriod), 0
	h.inputs <- encoded
}

func (h *Hook) run(ctx context.Context, input []byte) {
	ctx, cancel := context.WithTimeout(ctx, h.timeout)
	defer cancel()
	var output head
	cmd := exec.CommandContext(ctx, "/bin/sh", "-c", h.command)
	// WaitDelay lets it leave something in the background that still has its output.
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(input), &output, &output, time.Second
	killAsGroup(cmd)
	switch err := cmd.Run(); {
	case err == nil, errors.Is(err, exec.ErrWaitDelay):
		h.succeeded.Add(1)
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		h.fail(&h.timedOut, fmt.Sprintf("was killed after %v", h.timeout), string(output))
	default:
		h.fail(&h.failed, "failed: "+err.Error(), string(output))
	}
}

func (h *Hook) fail(count *atomic.Int64, how, output string) {
	if output = strings.TrimSpace(output); output != "" {
		how += "; it printed: " + output
	}
	h.warn("The command of --on-finding " + how)
	count.Add(1)
}

// Close gives the runs that are waiting one timeout in all.
func (h *Hook) Close() {
	close(h.inputs)
	defer time.AfterFunc(h.timeout, h.cancel).Stop()
	<-h.stopped
	h.cancel()
}

// head keeps the start of what it is given.
type head []byte

func (h *head) Write(data []byte) (int, error) {
	*h = append(*h, data[:min(len(data), mostOutput-len(*h))]...)
	return len(data), nil
}
