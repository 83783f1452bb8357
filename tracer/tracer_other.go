//go:build !linux || !(amd64 || arm64)

package tracer

import (
	"errors"
	"io"

	"github.com/rdmatrace/rdmatrace/trace"
)

var errUnsupported = errors.New("recording needs Linux on x86-64 or arm64; this build only reads traces")

// Tracer is a recording in progress.
type Tracer struct{}

// Start fails on this platform.
func Start(io.Writer, Options) (*Tracer, error) { return nil, errUnsupported }

// StartWatch fails on this platform.
func StartWatch(Store, Options) (*Tracer, error) { return nil, errUnsupported }

// Preflight fails on this platform.
func Preflight() error { return errUnsupported }

// Survey fails on this platform.
func Survey() ([]Probe, error) { return nil, errUnsupported }

// Follow fails on this platform.
func (*Tracer) Follow(int) error { return errUnsupported }

// Settled is true on this platform.
func (*Tracer) Settled() bool { return true }

// Emit does nothing on this platform.
func (*Tracer) Emit(...trace.Event) {}

// Close fails on this platform.
func (*Tracer) Close() error { return errUnsupported }
