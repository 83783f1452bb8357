package session

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/present/jsonreport"
	"github.com/rdmatrace/rdmatrace/internal/present/live"
	"github.com/rdmatrace/rdmatrace/internal/record/alerts"
	"github.com/rdmatrace/rdmatrace/internal/record/segments"
)

const (
	// The metrics are written this often, and within promptMetrics of a finding.
	metricsPeriod, promptMetrics = 15 * time.Second, 500 * time.Millisecond
	// A finding's evidence may lie this far ahead of its start.
	evidenceReach = time.Second
)

// herald tells of a watch's findings in every way that was asked for.
type herald struct {
	messages io.Writer
	folder   *segments.Folder
	metrics  *alerts.Metrics
	// hook is nil, and metricsPath empty, unless they were asked for.
	hook                    *alerts.Hook
	metricsPath             string
	counted, stop, finished chan struct{}
}

func newHerald(options WatchOptions, folder *segments.Folder, warn func(string)) (*herald, error) {
	var causes []string
	for _, cause := range rules.Causes() {
		if cause != rules.PeerLate {
			causes = append(causes, string(cause))
		}
	}
	h := &herald{
		messages: options.Messages, folder: folder, metrics: alerts.NewMetrics(causes), metricsPath: options.Metrics,
		counted: make(chan struct{}, 1), stop: make(chan struct{}), finished: make(chan struct{}),
	}
	if options.OnFinding != "" {
		h.hook = alerts.StartHook(options.OnFinding, warn)
	}
	// A full disk is no mistake of the user's, and may pass.
	if err := h.publish(true); err != nil && !errors.Is(err, syscall.ENOSPC) {
		h.closeHook()
		return nil, fmt.Errorf("--metrics: %w; name a file in a folder that can be written", err)
	}
	go h.keepPublishing(warn)
	return h, nil
}

func timestamp(at time.Time) string { return at.Format("2006-01-02T15:04:05.000Z07:00") }

func (h *herald) announce(news []live.Alert) {
	for _, alert := range news {
		now := time.Now()
		// All of a stall's segments are marked, as it lasts.
		h.folder.Mark(alert.Start - int64(evidenceReach))
		h.metrics.Count(string(alert.Cause), alert.Device(), alert.New, alert.Added)
		if !alert.New {
			continue
		}
		tell(h.messages, timestamp(now)+" "+alert.Line())
		// A process that is only slow, as a client is between its requests, wakes nobody.
		if h.hook != nil && alert.Cause.Accuses() {
			h.hook.Offer(now, func(suppressed int) ([]byte, error) {
				return jsonreport.Alert(alert.Finding, now.Add(-alert.Age).Round(time.Millisecond), suppressed)
			})
		}
	}
	if len(news) > 0 && len(h.counted) == 0 {
		h.counted <- struct{}{}
	}
}

func (h *herald) publish(running bool) error {
	if h.metricsPath == "" {
		return nil
	}
	return alerts.Publish(h.metricsPath, h.metrics.Text(running, h.folder.Health(), h.hook))
}

// keepPublishing has a goroutine of its own, so that a slow disk delays no line.
func (h *herald) keepPublishing(warn func(string)) {
	defer close(h.finished)
	failing := false
	for running, pause := true, promptMetrics; running; pause = metricsPeriod {
		select {
		case <-h.stop:
			running = false
		case <-h.counted:
		case <-time.After(pause):
		}
		err := h.publish(running)
		if err != nil && !failing {
			warn(fmt.Sprintf("The metrics cannot be written (%v).", err))
		}
		failing = err != nil
		select {
		case <-h.stop:
		case <-time.After(promptMetrics):
		}
	}
}

func (h *herald) closeHook() {
	if h.hook != nil {
		h.hook.Close()
	}
}

func (h *herald) close() {
	h.closeHook()
	close(h.stop)
	<-h.finished
}
