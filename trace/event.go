// Package trace reads and writes rdmatrace's .rdt files.
//
// A file is a header and a stream of events. The header names every kind of event and every
// field, so a program can read kinds that are newer than it is. docs/format.md gives the layout.
package trace

import "encoding/json"

// MaxArgs is the number of integer fields that an event can have.
const MaxArgs = 20

// Kind says what an event is. A kind's number is never reused, and its fields are only appended to.
type Kind uint16

// Event is one record of a trace.
type Event struct {
	// Time is the recording host's CLOCK_MONOTONIC, in nanoseconds.
	Time int64
	Kind Kind
	// Args holds the fields that the header lists for Kind, in that order. The rest are zero.
	Args [MaxArgs]int64
	// Text may come from the traced program: escape it before showing it.
	Text string
}

// Schema describes one kind of event.
type Schema struct {
	Kind   Kind     `json:"kind"`
	Name   string   `json:"name"`
	Fields []string `json:"fields"`
	// Text names what Event.Text holds. It is empty for kinds that have no text.
	Text string `json:"text,omitempty"`
}

// Header is what a trace says about itself.
type Header struct {
	// Version is the version of the file format. A Writer sets it.
	Version int      `json:"version"`
	Kinds   []Schema `json:"kinds"`
	// Meta is a JSON object that describes the host and the recording.
	Meta json.RawMessage `json:"meta"`
}
