package output

import (
	"bytes"
	"io"
	"sync/atomic"
	"time"
)

const (
	// framesInFlight is how far the disk may fall behind before the rings have to absorb the rest.
	framesInFlight = 64
	syncPeriod     = 5 * time.Second
)

// disk keeps slow writes and fsync away from the goroutine that drains the rings.
type disk struct {
	out    io.Writer
	frames chan []byte
	done   chan struct{}
	err    atomic.Pointer[error]
}

func (d *disk) writeInBackground() {
	d.frames, d.done = make(chan []byte, framesInFlight), make(chan struct{})
	go d.run()
}

// Write reports the failure of an earlier write.
func (d *disk) Write(frame []byte) (int, error) {
	if d.frames == nil {
		return d.out.Write(frame)
	}
	if err := d.failure(); err != nil {
		return 0, err
	}
	d.frames <- bytes.Clone(frame)
	return len(frame), nil
}

func (d *disk) run() {
	defer close(d.done)
	synced := time.Now()
	for frame := range d.frames {
		if d.failure() != nil {
			continue
		}
		if _, err := d.out.Write(frame); err != nil {
			d.err.Store(&err)
		}
		if file, ok := d.out.(interface{ Sync() error }); ok && time.Since(synced) >= syncPeriod {
			// Pipes and devices cannot be synced, and a file's failure shows in the next write.
			_ = file.Sync()
			synced = time.Now()
		}
	}
}

func (d *disk) failure() error {
	if err := d.err.Load(); err != nil {
		return *err
	}
	return nil
}

func (d *disk) close() error {
	close(d.frames)
	<-d.done
	return d.failure()
}
