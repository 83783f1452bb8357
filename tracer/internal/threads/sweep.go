//go:build linux && (amd64 || arm64)

package threads

import (
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/ustack"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// watchpoints is how many debug registers x86 has, and most of arm64.
	watchpoints = 4
	// A poller reads its word denseReads times before the timer has fired timerSamples times: once in 3 ms of CPU time.
	denseReads   = 4
	timerSamples = 24
	timerPeriod  = 500 * time.Microsecond
	// periodPerCQ allows for a thread that polls many CQs in turn.
	periodPerCQ = time.Microsecond
	// cacheLine is how far from a spinner's word the word lies that a pass over the buffer would read too.
	cacheLine = 64
	// patientWatches is how long a sweep may go on before the thread is said to be running.
	patientWatches = 8
)

// polledWord is where a thread that polls a CQ must read.
type polledWord struct {
	cq      int64
	address uint64
}

// queues is what is known of a quiet process's memory.
type queues struct {
	words []polledWord
	// blind is set if it has CQs besides.
	blind      bool
	registered func(address uint64) bool
	// read gives nil if it cannot.
	read func(address uint64, size int) []byte
}

// outcome is what one watch of a thread saw.
type outcome struct {
	// reads has an entry for each word that could be watched.
	reads map[uint64]int
	// dense holds those that were read denseReads times before the timer's last sample.
	dense map[uint64]bool
	timed []ustack.Registers
}

func outcomeOf(watched []uint64, samples []sample) outcome {
	o := outcome{reads: map[uint64]int{}, dense: map[uint64]bool{}}
	for _, word := range watched {
		o.reads[word] = 0
	}
	for _, s := range samples {
		if s.word == 0 {
			o.timed = append(o.timed, s.registers)
		} else if o.reads[s.word]++; o.reads[s.word] == denseReads && !o.busy() {
			o.dense[s.word] = true
		}
	}
	return o
}

func (o outcome) busy() bool { return len(o.timed) >= timerSamples }

// sweep finds out what a thread that runs is at. It watches the process's CQs, a few at a time,
// and then the registered memory that the thread's registers point to.
type sweep struct {
	// favourite is the CQ that it was last seen to poll, and spunOn the word that it spun on. Either is watched alone.
	favourite int64
	spunOn    uint64

	// next is the first CQ that has not been watched, and suspect the word that comes after the last.
	next    int
	suspect uint64
	watches int
	timed   []ustack.Registers
	// blind is set if a watchpoint was refused, and rarely is a CQ that it polled now and then.
	blind  bool
	rarely int64
}

// plan gives the words to watch next.
func (s *sweep) plan(q *queues) (words []uint64) {
	if word, found := q.wordOf(s.favourite); found {
		return []uint64{word}
	}
	s.favourite = 0
	if word := max(s.spunOn, s.suspect); word != 0 {
		return []uint64{word, word + cacheLine}
	}
	for _, word := range s.turn(q) {
		words = append(words, word.address)
	}
	return words
}

func (s *sweep) turn(q *queues) []polledWord {
	return q.words[min(s.next, len(q.words)):min(s.next+watchpoints, len(q.words))]
}

func (q *queues) wordOf(cq int64) (uint64, bool) {
	i, found := slices.BinarySearchFunc(q.words, cq, func(w polledWord, cq int64) int { return int(w.cq - cq) })
	if !found {
		return 0, false
	}
	return q.words[i].address, true
}

// polls gives a planned CQ whose word passes a test, or 0.
func (s *sweep) polls(q *queues, read func(word uint64) bool) int64 {
	if word, found := q.wordOf(s.favourite); found && read(word) {
		return s.favourite
	}
	for _, word := range s.turn(q) {
		if read(word.address) {
			return word.cq
		}
	}
	return 0
}

func (s *sweep) foundPolling(cq int64) state {
	*s = sweep{favourite: cq}
	return state{doing: event.Polling, cq: cq}
}

// pass moves on after a watch of a thread that mostly slept, and read nothing.
func (s *sweep) pass(q *queues) {
	next := s.next + watchpoints
	if s.favourite != 0 || next >= len(q.words) {
		next = 0
	}
	*s = sweep{next: next}
}

// judge takes a watch in which the thread was busy and polled no CQ densely. It may need more of them.
func (s *sweep) judge(q *queues, o outcome) (verdict state, reached bool) {
	s.watches++
	s.timed = append(s.timed[max(0, len(s.timed)-scattered):], o.timed...)
	if cq := s.polls(q, func(word uint64) bool { return o.reads[word] > 0 }); cq != 0 {
		s.rarely = cq
	}
	switch word := max(s.spunOn, s.suspect); {
	case s.favourite != 0:
		s.favourite = 0
		return state{}, false
	case word != 0:
		return s.judgeSuspect(q, word, o)
	}
	s.blind = s.blind || len(o.reads) < len(s.turn(q))
	if s.next += watchpoints; s.next < len(q.words) {
		return state{doing: event.Running}, s.watches >= patientWatches
	}
	made := headwayOf(s.timed)
	if made == unseen {
		return state{}, false
	}
	suspects := q.suspects(s.timed)
	switch {
	case len(suspects) > 0 && made == none:
		return s.conclude(event.Spinning), true
	case len(suspects) > 0:
		s.suspect = suspects[0]
		return state{}, false
	}
	return s.concludeBusy(q, made == none), true
}

// judgeSuspect tells a loop that counts its turns or reads a clock while it waits, from one that works on the buffer.
func (s *sweep) judgeSuspect(q *queues, word uint64, o outcome) (state, bool) {
	neighbour, watched := o.reads[word+cacheLine]
	switch {
	case o.dense[word] && watched && neighbour == 0:
		*s = sweep{spunOn: word}
		return state{doing: event.Spinning}, true
	case s.spunOn != 0:
		s.spunOn = 0
		return state{}, false
	}
	// A counting loop that reads neither word may be waiting on one at some offset.
	made := headwayOf(s.timed)
	return s.concludeBusy(q, !watched || made == none || made == counting && neighbour == 0), true
}

func (s *sweep) concludeBusy(q *queues, mayWait bool) state {
	if mayWait || s.blind || q.blind || s.rarely != 0 {
		return s.conclude(event.Running)
	}
	return s.conclude(event.Computing)
}

func (s *sweep) conclude(doing event.Doing) state {
	verdict := state{doing: doing, cq: s.rarely}
	*s = sweep{}
	return verdict
}
