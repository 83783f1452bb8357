package model

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Note is an event.Note with its time and sentence.
type Note struct {
	event.Note
	Time int64
	Text string
}

type noteIndex struct {
	first map[event.Topic]*Note
	// calls holds the notes on --calls, and hiding the latest on hidden QPs, by pid.
	calls  map[int64][]*Note
	hiding map[int64]*Note
}

func (s *Summary) addNote(note Note) {
	if s.notes.first == nil {
		s.notes = noteIndex{map[event.Topic]*Note{}, map[int64][]*Note{}, map[int64]*Note{}}
	}
	if note.Topic == event.TopicQueuesTookTurns {
		s.Notes = slices.DeleteFunc(s.Notes, func(earlier Note) bool { return earlier.Topic == note.Topic })
	}
	s.Notes = append(s.Notes, note)
	switch note.Topic {
	case event.TopicCallsSeen, event.TopicCallsUnseen:
		s.notes.calls[note.PID] = append(s.notes.calls[note.PID], &note)
	case event.TopicDataPathHidden, event.TopicSomeQPsHidden:
		s.notes.hiding[note.PID] = &note
	}
	if !s.Noted(note.Topic) {
		s.notes.first[note.Topic] = &note
	}
}

// forgetNotes drops those about processes that have been forgotten.
func (s *Summary) forgetNotes(time int64) {
	s.Notes = slices.DeleteFunc(s.Notes, func(note Note) bool {
		gone := note.PID != 0 && note.Time < time && s.Processes[note.PID] == nil
		if gone {
			delete(s.notes.calls, note.PID)
			delete(s.notes.hiding, note.PID)
		}
		return gone
	})
}

// Noted reports whether the recorder made a note on a topic.
func (s *Summary) Noted(topic event.Topic) bool { return s.FirstNote(topic) != nil }

// FirstNote finds the first note on a topic, or nil.
func (s *Summary) FirstNote(topic event.Topic) *Note { return s.notes.first[topic] }

// Hiding finds the note that says which of a process's QPs are outside verbs, or nil. One that at first
// had no others may have connected some since.
func (s *Summary) Hiding(pid int64) *Note { return s.notes.hiding[pid] }
