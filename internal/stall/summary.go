// Package stall reads one trace in one pass, and keeps what diagnosis needs: the stalls, the
// evidence around them, and a histogram of every stage. Times are on the trace's own clock.
package stall

import (
	hdrhistogram "github.com/HdrHistogram/hdrhistogram-go"

	"github.com/rdmatrace/rdmatrace/internal/event"
	"github.com/rdmatrace/rdmatrace/internal/facts"
)

// Summary is what one trace comes to.
type Summary struct {
	Meta event.Meta
	// Closing is nil if the trace was cut short.
	Closing *facts.Closing
	// Start and End bound the recording.
	Start, End int64
	Events     int64
	LostEvents int64
	Complete   bool
	// Warnings are sentences about the file itself: cut short, damaged.
	Warnings []string

	// QPs has one entry for each life of a QP number, in order of creation.
	QPs     []*QP
	Latency []*Latency
}

// Latency is the histogram of one stage on one driver, in nanoseconds.
type Latency struct {
	Stage, Driver string
	Histogram     *hdrhistogram.Histogram
}

// QP is one life of a queue pair.
type QP struct {
	event.QP
	DeviceName string
	// Comm names the thread that uses it, or else its process.
	Comm string
	// Attr holds the last value of each attribute in Attr.Mask.
	Attr    event.QPAttr
	DestGID string
	// Created is when it was first seen. Destroyed is 0 if it outlived the recording.
	Created, Destroyed int64
	// Marks are in time order. A long run is thinned by sequence number, so that both ends keep the same ones.
	Marks []Mark
}

// Mark is an event.Mark with its time.
type Mark struct {
	Time    int64
	Stream  event.Stream
	Seq     int64
	Arrived bool
}
