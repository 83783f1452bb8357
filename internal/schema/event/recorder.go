package event

import "github.com/rdmatrace/rdmatrace/trace"

// Lost counts events that are missing from the window that ends at this one. Its text is the group of
// the probes concerned, a Sees... constant, or empty if they may be any.
type Lost struct {
	Count  int64      `json:"count"`
	Reason LossReason `json:"reason"`
	Window int64      `json:"window_ns"`
	// PID is the process whose events they were, or 0 if they may be anyone's.
	PID int64 `json:"pid"`
}

// Absence says that the recorder itself did not run in the window that ends at this event. The probes
// did, but nobody looked at overdue waits or their CQs.
type Absence struct {
	Window int64 `json:"window_ns"`
}

// DeviceRemoved says that a device went away in the window that ends at this event.
type DeviceRemoved struct {
	Device int64 `json:"device"`
	Window int64 `json:"window_ns"`
}

// DeviceAdded is a device that was not there when the recording began. Its text is a facts.Device, in JSON.
type DeviceAdded struct {
	Device int64 `json:"device"`
}

// Note is something that the recorder learnt about its own sight. Its text is a sentence for the user.
type Note struct {
	Topic Topic `json:"topic"`
	// PID is the process concerned, or 0 for all.
	PID int64 `json:"pid"`
}

// Histogram stands for routine events that were left out. Its text is an HdrHistogram of
// nanoseconds, in the compressed base64 form of HdrHistogram logs.
type Histogram struct {
	Stage  Stage `json:"stage"`
	Path   Path  `json:"path"`
	Device int64 `json:"device"`
	Window int64 `json:"window_ns"`
	Max    int64 `json:"max_ns"`
}

// Facts closes a recording. Its text is a facts.Closing, in JSON.
type Facts struct{}

func (Lost) Kind() trace.Kind          { return KindLost }
func (Absence) Kind() trace.Kind       { return KindAbsence }
func (DeviceRemoved) Kind() trace.Kind { return KindDeviceRemoved }
func (DeviceAdded) Kind() trace.Kind   { return KindDeviceAdded }
func (Note) Kind() trace.Kind          { return KindNote }
func (Histogram) Kind() trace.Kind     { return KindHistogram }
func (Facts) Kind() trace.Kind         { return KindFacts }
