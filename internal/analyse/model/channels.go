package model

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// ChannelLook is an event.ChannelLook with its time, and the name of its Reader.
type ChannelLook struct {
	event.ChannelLook
	Time       int64
	ReaderComm string
}

// Unread is an asynchronous event, or one of rdma_cm, for as long as it was seen to lie in its channel.
type Unread struct {
	event.Unread
	Span
	// SleeperComm names the Sleeper.
	SleeperComm string
}

func (s *Summarizer) addChannelLook(time int64, e *event.ChannelLook) {
	w := s.thread(e.TID).open
	if w == nil {
		return
	}
	look := ChannelLook{ChannelLook: *e, Time: time}
	if reader := s.threads[e.Reader]; reader != nil {
		look.ReaderComm = reader.comm
	}
	w.ChannelLooks = append(slices.DeleteFunc(w.ChannelLooks, func(old ChannelLook) bool { return old.CQ == e.CQ }), look)
}

func (s *Summarizer) addUnread(time int64, e *event.Unread) {
	process := s.summary.Processes[e.PID]
	if process == nil {
		return
	}
	unread := s.unread[e.Number]
	if unread == nil {
		unread = &Unread{}
		s.unread[e.Number], process.Unread = unread, append(process.Unread, unread)
	}
	unread.Unread, unread.Span = *e, Span{time - e.Age, time}
	if sleeper := s.threads[e.Sleeper]; sleeper != nil {
		unread.SleeperComm = sleeper.comm
	}
	if process.Exited != 0 {
		// It went with its channel.
		unread.End, unread.Over = max(unread.Start, process.Exited), 0
	}
	if e.Over != 0 {
		delete(s.unread, e.Number)
	}
}

func (s *Summarizer) extendUnread() {
	for number, unread := range s.unread {
		if process := s.summary.Processes[unread.PID]; process == nil || process.Exited != 0 {
			if delete(s.unread, number); process != nil {
				unread.End = max(unread.Start, process.Exited)
			}
		} else {
			unread.End = s.summary.End
		}
	}
}
