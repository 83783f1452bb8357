package session

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/present/live"
	"github.com/rdmatrace/rdmatrace/internal/record/segments"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
	"github.com/rdmatrace/rdmatrace/tracer"
)

// restOnCredit lets the analysis put off its rest, so that a finding after a quiet time is not kept waiting.
const restOnCredit = time.Minute

// WatchOptions says what to watch, where to keep it, and whom to tell.
type WatchOptions struct {
	Tracer tracer.Options
	Dir    string
	Keep   int64
	// OnFinding is a shell command, and Metrics a file. Either may be empty.
	OnFinding, Metrics string
	Messages           io.Writer
}

// Watch is a recording that is left on.
type Watch struct {
	options WatchOptions
	folder  *segments.Folder
	herald  *herald
	heap    heapTuner
	warning sync.WaitGroup
	// start is tracer.StartWatch, except in tests.
	start func(tracer.Store, tracer.Options) (io.Closer, error)

	// These belong to one run. newDriver gets the name of a device whose driver has no probes in it.
	tracer    io.Closer
	watcher   *live.Watcher
	newDriver chan string
}

// StartWatch attaches the probes. Call Run next.
func StartWatch(options WatchOptions) (*Watch, error) {
	if err := tracer.Preflight(); err != nil {
		return nil, err
	}
	return startWatch(options, func(store tracer.Store, options tracer.Options) (io.Closer, error) {
		return tracer.StartWatch(store, options)
	})
}

func startWatch(options WatchOptions, start func(tracer.Store, tracer.Options) (io.Closer, error)) (_ *Watch, err error) {
	w := &Watch{options: options, start: start}
	if w.folder, err = segments.Open(options.Dir, options.Keep, w.warn); err != nil {
		return nil, err
	}
	if w.herald, err = newHerald(options, w.folder, w.warn); err != nil {
		return nil, errors.Join(err, w.folder.Close())
	}
	w.heap.start()
	if err := w.beginRun(); err != nil {
		return nil, errors.Join(err, w.close())
	}
	return w, nil
}

func (w *Watch) warn(sentence string) {
	w.warning.Go(func() { tell(w.options.Messages, timestamp(time.Now())+" warning: "+sentence) })
}

func (w *Watch) beginRun() (err error) {
	options := w.options.Tracer
	options.Warn, options.Watch, w.newDriver = w.warn, w.follow, make(chan string, 1)
	w.tracer, err = w.start(beating{w.folder.NewRun(), w.herald.metrics.Beat}, options)
	return err
}

// beating tells of each of the recorder's flushes, which show that it is alive.
type beating struct {
	*segments.Run
	beat func()
}

func (b beating) Flush() error {
	b.beat()
	return b.Run.Flush()
}

// follow is the tracer's Options.Watch.
func (w *Watch) follow(header trace.Header) func(*trace.Event) {
	// The header and a device's description have just been encoded by this program, so they decode.
	var meta event.Meta
	_ = json.Unmarshal(header.Meta, &meta)
	w.watcher, _ = live.New(header)
	watcher, newDriver, metrics := w.watcher, w.newDriver, w.herald.metrics
	for _, device := range meta.Host.Devices {
		metrics.AddDevice(device.Name)
	}
	return func(e *trace.Event) {
		watcher.Add(e)
		if metrics.Observe(e); e.Kind != event.KindDeviceAdded {
			return
		}
		var device facts.Device
		_ = json.Unmarshal([]byte(e.Text), &device)
		metrics.AddDevice(device.Name)
		if len(newDriver) == 0 && !slices.ContainsFunc(meta.Host.Devices, func(known facts.Device) bool { return known.Driver == device.Driver }) {
			newDriver <- device.Name
		}
	}
}

// Run tells of findings until stop is closed, and then ends the recording.
func (w *Watch) Run(stop <-chan struct{}) error {
	// rested is when the analysis so far has been made up for.
	rested := time.Now()
	for pause := newsPeriod; ; {
		select {
		case <-stop:
			return errors.Join(w.endRun(), w.close())
		case device := <-w.newDriver:
			tell(w.options.Messages, fmt.Sprintf("%s %s has a driver that is new here; attaching afresh", timestamp(time.Now()), device))
			if err := w.endRun(); err != nil {
				w.warn(err.Error())
			}
			if err := w.beginRun(); err != nil {
				return errors.Join(err, w.close())
			}
			tell(w.options.Messages, timestamp(time.Now())+" recording again")
		case <-time.After(pause):
		}
		began := time.Now()
		news := w.watcher.Alerts()
		rested = began.Add(max(rested.Sub(began), 0) + restPerWork*time.Since(began))
		pause = max(newsPeriod, time.Until(rested)-restOnCredit)
		w.herald.announce(news)
	}
}

func (w *Watch) endRun() error {
	err := w.tracer.Close()
	w.herald.announce(w.watcher.Alerts())
	w.herald.metrics.Observe(new(event.New(0, event.Detail{})))
	return err
}

func (w *Watch) close() error {
	err := w.folder.Close()
	w.herald.close()
	w.heap.stop()
	w.warning.Wait()
	return err
}
