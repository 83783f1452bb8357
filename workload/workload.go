// Package workload holds rdmatrace's built-in experiments: PingPong, Burst and Contention. Each runs
// both ends on this host, or one end against a peer that runs the other.
package workload

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	"github.com/rdmatrace/rdmatrace/trace"
)

const defaultTimeout = 30 * time.Second

// Options says where an experiment runs, and who hears of it. The zero value runs both ends on the
// first device that has an address. The callbacks may be called from several goroutines.
type Options struct {
	Device string
	// Listen runs only the server, and Connect only the client.
	Listen, Connect netip.AddrPort
	// Stall is how long a round must take to count as a stall.
	Stall time.Duration
	// Timeout is how long the peer may be silent. The default is 30 s.
	Timeout time.Duration
	// Emit gets an event for every post, wait and poll. It must not keep the slice.
	Emit func(...trace.Event)
	// Progress gets a line that replaces the one before, and Notice one that should stay.
	Progress, Notice func(line string)
}

// Op is the operation that carries an experiment's data.
type Op string

// The operations.
const (
	Send  Op = "send"
	Write Op = "write"
	Read  Op = "read"
)

// ValueError is a setting that cannot work. It names the setting by its command-line flag.
type ValueError string

func (e ValueError) Error() string { return string(e) }

func badValue(format string, args ...any) error {
	return ValueError(fmt.Sprintf(format, args...))
}

func checkRange(flag string, value, least, most int) error {
	if value < least || value > most {
		return badValue("%s must be from %d to %d, not %d", flag, least, most, value)
	}
	return nil
}

func checkPositive(flag string, value int) error {
	if value < 1 {
		return badValue("%s must be at least 1, not %d", flag, value)
	}
	return nil
}

func checkLimits(rounds int64, duration time.Duration) error {
	if rounds < 0 || duration < 0 {
		return badValue("--iters and --duration cannot be negative")
	}
	return nil
}

func (o Options) timeout() time.Duration { return cmp.Or(o.Timeout, defaultTimeout) }

func (o Options) bothEnds() bool { return !o.Listen.IsValid() && !o.Connect.IsValid() }

func (o Options) noticef(format string, args ...any) {
	if o.Notice != nil {
		o.Notice(fmt.Sprintf(format, args...))
	}
}

func (o Options) progressf(format string, args ...any) {
	if o.Progress != nil {
		o.Progress(fmt.Sprintf(format, args...))
	}
}
