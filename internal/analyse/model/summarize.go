package model

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/base/lookup"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
)

// DefaultThreshold is the shortest stall, unless the user chooses another.
const DefaultThreshold = 10 * time.Millisecond

// Options adjusts what counts as a stall.
type Options struct {
	// Threshold is the shortest stall. If it is 0, the recording's own is used.
	Threshold time.Duration
	// NoLatency leaves the histograms out of the summary. Adding them up is most of the work for a quiet trace.
	NoLatency bool
	// Sieved says that routine events are missing, whatever the header says.
	Sieved bool
	Window Window
	// Budget is about how many waits, retries and states Summarize may hold, or 0 for all.
	Budget int
}

// Events is a *trace.Reader, or several read as one.
type Events interface {
	Header() trace.Header
	Next(*trace.Event) error
	Complete() bool
	Damage() []trace.Damage
}

// Summarize reads a trace to its end.
func Summarize(r Events, opts Options) (*Summary, error) {
	var meta event.Meta
	if err := json.Unmarshal(r.Header().Meta, &meta); err != nil {
		return nil, fmt.Errorf("the trace's header is damaged: %w", err)
	}
	s := NewSummarizer(meta, opts)
	shedder := shedder{budget: opts.Budget}
	var e trace.Event
	for {
		err := r.Next(&e)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if s.Add(&e); opts.Budget > 0 && s.summary.Events >= shedder.due {
			shedder.check(s)
		}
	}
	summary := s.Summary()
	summary.noteFileState(r)
	return summary, nil
}

func (s *Summary) noteFileState(r Events) {
	// A watch's newest segment is still being written, and what follows a killed one is a gap.
	closed := r.Complete() || s.Watched()
	s.Complete = closed && !s.Noted(event.TopicSizeLimitReached)
	if !closed {
		s.Warnings = append(s.Warnings, "the trace was cut short, and is read up to its last whole frame")
	}
	for _, damage := range r.Damage() {
		loss := Loss{Span: Span{damage.From, damage.To}, Count: max(damage.Events, 1), Reason: event.LostDamaged}
		if damage.To <= damage.From {
			loss.Span = Span{s.Start, s.End}
		}
		s.Losses = append(s.Losses, loss)
		s.LostEvents += loss.Count
		s.Warnings = append(s.Warnings, fmt.Sprintf("a damaged frame at byte %d was skipped", damage.Offset))
	}
	s.indexLosses()
}

// KeptStallsOnly reports whether the recorder left routine events out, from its start or from its size limit on.
func (s *Summary) KeptStallsOnly() bool { return s.Meta.StallsOnly || s.Noted(event.TopicSizeLimit) }

// Floor is the lowest threshold at which the trace holds every stall. It is 0 if the trace holds every wait.
func (s *Summary) Floor() time.Duration {
	if !s.KeptStallsOnly() {
		return 0
	}
	return recordedThreshold(s.Meta)
}

func recordedThreshold(meta event.Meta) time.Duration {
	if meta.Stall <= 0 {
		return DefaultThreshold
	}
	return time.Duration(meta.Stall)
}

// Summarizer builds a Summary from events in nearly sorted order.
type Summarizer struct {
	summary   Summary
	threshold int64
	noLatency bool
	// lostUntil is the end of the latest loss.
	lostUntil int64
	threads   map[int64]*thread
	cqs       lookup.Map[int64, CQ]
	channels  lookup.Map[int64, channel]
	qps       map[qpKey]*QP
	ports     map[portKey]*Port
	// bound holds the QPs that have counters of their own, until those are found gone.
	bound        map[qpKey]*QP
	sharedQueues map[int64]*History[event.ReceiveQueue]
	stages       map[stageKey]*stageSet
	stacks       map[string][]event.Frame
	// unposted holds the refusals that no receive has been posted for yet.
	unposted []*Refusal
	sampling sampling

	connections connectionTracker
	// failing holds, by process, the failed verbs that are not Over. unread holds the events that are not, by number.
	failing map[int64][]*FailedVerb
	unread  map[int64]*Unread
}

// NewSummarizer starts a summary of the recording that meta describes.
func NewSummarizer(meta event.Meta, opts Options) *Summarizer {
	threshold := opts.Threshold
	if threshold <= 0 {
		threshold = recordedThreshold(meta)
	}
	meta.StallsOnly = meta.StallsOnly || opts.Sieved
	return &Summarizer{
		summary: Summary{
			Meta: meta, Start: meta.Start, End: meta.Start, Threshold: threshold,
			Processes: map[int64]*Process{}, Window: opts.Window.on(&meta), budget: opts.Budget,
		},
		threshold:    int64(threshold),
		noLatency:    opts.NoLatency,
		threads:      map[int64]*thread{},
		qps:          map[qpKey]*QP{},
		ports:        map[portKey]*Port{},
		bound:        map[qpKey]*QP{},
		sharedQueues: map[int64]*History[event.ReceiveQueue]{},
		stages:       map[stageKey]*stageSet{},
		failing:      map[int64][]*FailedVerb{},
		unread:       map[int64]*Unread{},
		stacks:       map[string][]event.Frame{},
	}
}

// Add takes the next event, and keeps no reference to it.
func (s *Summarizer) Add(e *trace.Event) {
	s.summary.Events++
	s.summary.End = max(s.summary.End, e.Time)
	switch e.Kind {
	case event.KindWait:
		s.addWait(e.Time, event.As[event.Wait](e))
	case event.KindNotify:
		s.addNotify(e.Time, event.As[event.Notify](e))
	case event.KindCompletion:
		s.addCompletion(e.Time, event.As[event.Completion](e))
	case event.KindCall:
		s.addCall(e.Time, event.As[event.Call](e))
	case event.KindMark:
		s.addMark(e.Time, event.As[event.Mark](e))
	case event.KindTransport:
		s.addTransport(e.Time, event.As[event.Transport](e))
	case event.KindWaiting:
		s.addWaiting(e.Time, event.As[event.Waiting](e))
	case event.KindCQState, event.KindOffCPU, event.KindStack, event.KindUnacked:
		s.addEvidence(e)
	case event.KindChannelLook:
		s.addChannelLook(e.Time, event.As[event.ChannelLook](e))
	case event.KindUnread:
		s.addUnread(e.Time, event.As[event.Unread](e))
	case event.KindQPLimits, event.KindDatagram, event.KindMemoryLimit, event.KindUnmapped:
		s.addSetting(e)
	case event.KindAsync:
		s.addAsync(e.Time, event.As[event.Async](e))
	case event.KindCounter:
		s.addCounter(e.Time, event.As[event.Counter](e), e.Text)
	case event.KindLinkCounter:
		s.addLinkCounter(e.Time, event.As[event.LinkCounter](e), e.Text)
	case event.KindLinkReading:
		s.addLinkReading(e.Time, event.As[event.LinkReading](e))
	case event.KindSample:
		s.addSample(e.Time, event.As[event.Sample](e))
	case event.KindPoster, event.KindCPUUse, event.KindLockWait:
		s.addSampled(e)
	case event.KindConnection, event.KindCMAddress, event.KindCM:
		s.addConnectionEvent(e)
	case event.KindSendQueue, event.KindReceiveQueue, event.KindCompletionQueue, event.KindErrorEntry:
		s.addQueueEvent(e)
	case event.KindKernelQP, event.KindServes, event.KindCommands:
		s.addClientEvent(e)
	case event.KindActivity:
		s.addActivity(e.Time, event.As[event.Activity](e), e.Text)
	case event.KindDetail:
		s.addDetail(e.Time, event.As[event.Detail](e))
	case event.KindDeviceAdded:
		s.addDevice(e.Text)
	case event.KindDeviceRemoved:
		s.addRemoval(e.Time, event.As[event.DeviceRemoved](e))
	case event.KindLost, event.KindAbsence, event.KindNote, event.KindHistogram, event.KindFacts:
		s.addRecorderEvent(e)
	default:
		s.addObjectEvent(e)
	}
}

func (s *Summarizer) addRecorderEvent(e *trace.Event) {
	switch e.Kind {
	case event.KindLost:
		lost := event.As[event.Lost](e)
		s.summary.LostEvents, s.lostUntil = s.summary.LostEvents+lost.Count, max(s.lostUntil, e.Time)
		s.summary.Losses = append(s.summary.Losses, Loss{Span{e.Time - lost.Window, e.Time}, lost.Count, lost.Reason, lossScope{lost.PID, e.Text}})
	case event.KindAbsence:
		s.summary.Absences = append(s.summary.Absences, Span{e.Time - event.As[event.Absence](e).Window, e.Time})
	case event.KindNote:
		note := Note{*event.As[event.Note](e), e.Time, e.Text}
		if s.summary.addNote(note); note.Topic == event.TopicDeviceRemoved {
			s.addNotedRemoval(note)
		}
	case event.KindHistogram:
		if histogram := event.As[event.Histogram](e); s.summary.Window.Touches(Span{e.Time - histogram.Window, e.Time}) {
			s.addHistogram(histogram, e.Text)
		}
	case event.KindFacts:
		var closing facts.Closing
		if json.Unmarshal([]byte(e.Text), &closing) == nil {
			s.summary.Closing = &closing
		}
	}
}

// Advance says that the recording has reached a time, although no event came.
func (s *Summarizer) Advance(time int64) { s.summary.End = max(s.summary.End, time) }

// Summary gives what the events so far come to. It is valid until the next Add.
func (s *Summarizer) Summary() *Summary {
	for _, t := range s.threads {
		if t.open != nil {
			s.describeOngoing(t, s.summary.End)
		}
	}
	for _, qp := range s.qps {
		qp.extendOpenEpisode(s.summary.End)
	}
	s.extendStates()
	s.extendUnread()
	if phases := s.describeConnections(); !s.noLatency {
		s.summary.Latency = append(s.latencies(), phases...)
	}
	s.summary.indexLosses()
	return &s.summary
}

// pause is the shortest silence that is remembered: no cause may explain less than half a stall.
func (s *Summarizer) pause() int64 { return s.threshold / 2 }
