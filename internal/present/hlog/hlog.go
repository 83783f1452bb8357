// Package hlog writes a job's latencies as an HdrHistogram interval log.
package hlog

import (
	"errors"
	"io"
	"regexp"
	"time"

	hdrhistogram "github.com/HdrHistogram/hdrhistogram-go"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/trace"
)

const interval = time.Second

// notInTag matches what the log's syntax, or a terminal, would take for something else.
var notInTag = regexp.MustCompile(`[^A-Za-z0-9._#/-]`)

// Write logs a histogram for each second, host, stage and driver, tagged host/stage/driver.
func Write(w io.Writer, job *merge.Job) error {
	l := &logger{
		job:         job,
		out:         hdrhistogram.NewHistogramLogWriter(w),
		summarizers: map[*merge.Host]*model.Summarizer{},
		busy:        map[*merge.Host]bool{},
	}
	for _, host := range job.Hosts {
		l.summarizers[host] = model.NewSummarizer(host.Meta, model.Options{Threshold: host.Threshold})
	}
	l.begin(job.Span().Start)
	base := job.WallTime(l.span.Start).UnixMilli()
	l.out.SetBaseTime(base)
	err := errors.Join(l.out.OutputLogFormatVersion(), l.out.OutputStartTime(base), l.out.OutputBaseTime(base),
		l.out.OutputComment("[Values are in nanoseconds, and Interval_Max is in milliseconds]"), l.out.OutputLegend())
	if err != nil {
		return err
	}
	if err := job.EachShown(l.add); err != nil {
		return err
	}
	return l.flush()
}

type logger struct {
	job         *merge.Job
	out         *hdrhistogram.HistogramLogWriter
	summarizers map[*merge.Host]*model.Summarizer
	// span is the open interval, and busy holds the hosts with events in it.
	span model.Span
	busy map[*merge.Host]bool
}

// begin opens the interval around a time. The log's base time can only be a whole second.
func (l *logger) begin(at int64) {
	l.span.Start = at - int64(l.job.WallTime(at).Nanosecond())
	l.span.End = l.span.Start + int64(interval)
}

func (l *logger) add(host *merge.Host, e *trace.Event) error {
	if e.Time >= l.span.End {
		if err := l.flush(); err != nil {
			return err
		}
		l.begin(e.Time)
	}
	l.summarizers[host].Add(e)
	l.busy[host] = true
	return nil
}

// flush logs the open interval. Traces from one machine are summed.
func (l *logger) flush() error {
	var names []string
	latencies := map[string][]*model.Latency{}
	for _, host := range l.job.Hosts {
		if !l.busy[host] {
			continue
		}
		if _, seen := latencies[host.Name]; !seen {
			names = append(names, host.Name)
		}
		s := l.summarizers[host]
		latencies[host.Name] = append(latencies[host.Name], s.Summary().Latency...)
		if _, err := s.TakeHistograms(l.span); err != nil {
			return err
		}
		s.Forget(l.span.Start)
	}
	clear(l.busy)
	for _, name := range names {
		for _, latency := range model.Sum(latencies[name]) {
			if err := l.log(name, latency); err != nil {
				return err
			}
		}
	}
	return nil
}

func (l *logger) log(host string, latency *model.Latency) error {
	tag := host + "/" + latency.Stage
	if latency.Driver != "" {
		tag += "/" + latency.Driver
	}
	latency.Histogram.SetTag(notInTag.ReplaceAllString(tag, "_"))
	latency.Histogram.SetStartTimeMs(l.job.WallTime(l.span.Start).UnixMilli())
	latency.Histogram.SetEndTimeMs(l.job.WallTime(l.span.End).UnixMilli())
	return l.out.OutputIntervalHistogram(latency.Histogram)
}
