package model

import (
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// Signal is one sort of evidence, which a recording may or may not have seen. Scripts depend on these names.
type Signal string

// The signals.
const (
	// Sleeps is a thread going to sleep on a channel, its event, and its return.
	Sleeps     Signal = "sleeps"
	Scheduling Signal = "scheduling"
	// CPUHolders are the tasks that have the CPU which a thread is waiting for.
	CPUHolders Signal = "cpu-holders"
	// DeliveryPath is the way of a completion event through the driver.
	DeliveryPath Signal = "delivery"
	// Completions are the entries as they are written, and CQContents is what a look at a CQ finds.
	Completions Signal = "completions"
	CQContents  Signal = "cq-contents"
	// SendQueues and ReceiveQueues are what readings found in a QP's memory, and CQEntries in its CQs'.
	SendQueues    Signal = "send-queues"
	ReceiveQueues Signal = "receive-queues"
	CQEntries     Signal = "cq-entries"
	// Activities are the samples of a quiet process's threads.
	Activities Signal = "activities"
	RNRWaits   Signal = "rnr-waits"
	Resends    Signal = "resends"
	// PauseTime is how long a port was paused or pausing, and LinkCounters its discards, damaged packets and flaps.
	PauseTime    Signal = "pause-time"
	LinkCounters Signal = "link-counters"
	// GivingUp is a QP running out of retries, and WorkErrors any other failure of a work request.
	GivingUp   Signal = "giving-up"
	WorkErrors Signal = "work-errors"
	// Calls are posts and arming in user space, and LockWaits the samples of threads at a QP's lock.
	Calls        Signal = "calls"
	LockWaits    Signal = "lock-waits"
	ControlVerbs Signal = "control-verbs"
	AsyncEvents  Signal = "async-events"
	// Channels is what a look at a channel finds: an unread event, or the thread that read the last.
	Channels Signal = "channels"
	// Handshakes are the steps of rdma_cm, and CMMessages the messages that InfiniBand's handshake sends.
	Handshakes Signal = "handshakes"
	CMMessages Signal = "cm-messages"
)

// origin says where a signal comes from.
type origin struct {
	// probes is the group that shows it on any device. driverProbes gives the group where that depends on the driver.
	probes       string
	driverProbes func(*driver.Driver) string
	// counters stand in for the driver's probes. Any one of them will do.
	counters []driver.Meaning
	// link is the counters of the port's link that show it. Any one of them will do.
	link driver.LinkMeaning
	// needsCalls is for what only --calls records.
	needsCalls bool
	// dataPath is for what a process hides by bypassing verbs.
	dataPath bool
	// sampled is for what the recorder has to go and look at, and so misses while it does not run.
	sampled bool
	// part is the readings that show it. They stand in for the driver's probes, if it has those too.
	part sampledPart
	// kinds are the events that carry it.
	kinds []trace.Kind
}

// sampledPart is what the recorder reads periodically.
type sampledPart int

const (
	sendsPart sampledPart = iota + 1
	receivesPart
	entriesPart
	threadsPart
)

func transportProbes(d *driver.Driver) string { return d.TransportProbes }
func deliveryProbes(d *driver.Driver) string  { return d.DeliveryProbes }

var (
	retryKinds   = []trace.Kind{event.KindTransport, event.KindCounter}
	failureKinds = []trace.Kind{event.KindCompletion, event.KindErrorEntry, event.KindCounter}
	linkKinds    = []trace.Kind{event.KindLinkCounter, event.KindLinkReading}
	cmKinds      = []trace.Kind{event.KindCM}
)

var origins = map[Signal]*origin{
	Sleeps:        {probes: event.SeesWaits, kinds: []trace.Kind{event.KindWait, event.KindWaiting, event.KindNotify}},
	Scheduling:    {probes: event.SeesScheduler, kinds: []trace.Kind{event.KindOffCPU}},
	CPUHolders:    {probes: event.SeesScheduler, sampled: true, kinds: []trace.Kind{event.KindOffCPU}},
	DeliveryPath:  {driverProbes: deliveryProbes, kinds: []trace.Kind{event.KindNotify}},
	Completions:   {driverProbes: transportProbes, dataPath: true, kinds: []trace.Kind{event.KindCompletion}},
	CQContents:    {driverProbes: transportProbes, dataPath: true, sampled: true, part: entriesPart, kinds: []trace.Kind{event.KindCQState, event.KindCompletionQueue}},
	SendQueues:    {part: sendsPart, dataPath: true, sampled: true, kinds: []trace.Kind{event.KindSendQueue}},
	ReceiveQueues: {part: receivesPart, dataPath: true, sampled: true, kinds: []trace.Kind{event.KindReceiveQueue}},
	CQEntries:     {part: entriesPart, dataPath: true, sampled: true, kinds: []trace.Kind{event.KindCompletionQueue}},
	Activities:    {part: threadsPart, sampled: true, kinds: []trace.Kind{event.KindActivity}},
	RNRWaits:      {driverProbes: transportProbes, dataPath: true, kinds: retryKinds, counters: []driver.Meaning{driver.RNRReceived}},
	Resends: {driverProbes: transportProbes, dataPath: true, kinds: retryKinds,
		counters: []driver.Meaning{driver.ACKTimeout, driver.AdaptiveResend}},
	GivingUp: {driverProbes: transportProbes, dataPath: true, part: entriesPart, kinds: failureKinds,
		counters: []driver.Meaning{driver.RetryExceeded, driver.RNRExceeded, driver.RequestFailed}},
	WorkErrors: {driverProbes: transportProbes, dataPath: true, part: entriesPart, kinds: failureKinds,
		counters: []driver.Meaning{driver.RequestFailed, driver.ReceiveFailed}},
	PauseTime:    {link: driver.PausedFor, kinds: linkKinds},
	LinkCounters: {link: driver.Discards | driver.Damage | driver.Flaps, kinds: linkKinds},
	Calls:        {needsCalls: true, kinds: []trace.Kind{event.KindCall, event.KindPoster}},
	LockWaits:    {needsCalls: true, kinds: []trace.Kind{event.KindLockWait, event.KindPoster}},
	ControlVerbs: {probes: event.SeesVerbs, kinds: []trace.Kind{event.KindWait, event.KindWaiting, event.KindUnacked}},
	AsyncEvents:  {probes: event.SeesAsync, kinds: []trace.Kind{event.KindAsync}},
	Channels:     {probes: event.SeesWaits, sampled: true, kinds: []trace.Kind{event.KindChannelLook, event.KindUnread}},
	Handshakes:   {probes: event.SeesConnections, kinds: cmKinds},
	CMMessages:   {probes: event.SeesConnections, kinds: cmKinds},
}

// PerDevice reports whether sight of the signal depends on the device.
func (s Signal) PerDevice() bool {
	from := origins[s]
	return from.driverProbes != nil || from.link != 0 || from.part != 0 && from.part != threadsPart
}

// UnneededKinds gives the kinds of event that carry some signal, and none of those needed.
func UnneededKinds(needed []Signal) map[trace.Kind]bool {
	unneeded := map[trace.Kind]bool{}
	for _, from := range origins {
		for _, kind := range from.kinds {
			unneeded[kind] = true
		}
	}
	for _, signal := range needed {
		for _, kind := range origins[signal].kinds {
			delete(unneeded, kind)
		}
	}
	return unneeded
}
