package queues

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	pageSize, cacheLine, wordSize = 4096, 64, 4

	// warmTime is how long a queue that has moved is watched in every round, whatever the budget.
	warmTime = int64(10 * time.Second)
	// The others take turns. These many are read in a round: 1,024 doorbell records, and the words of 128 queues.
	coldPages, coldQueues = 16, 128
	// A queue that has not moved for dormantTime counts as so many, since each costs a look-up of its page.
	dormantTime, dormantWeight = int64(time.Minute), 4
)

// A word is four bytes whose change wakes a queue that is at rest.
type word struct {
	address uint64
	queue   *queue
	watch   *watch
	// seen is as the queue last read it, and matchedAt when it was last compared by itself and found so.
	seen      uint32
	matchedAt int64
}

// calm is when the watch last found the word as it was seen.
func (w *word) calm() int64 {
	if w.watch == nil {
		return 0
	}
	return max(w.matchedAt, w.watch.matchedAt)
}

func (w *word) see(value uint32) {
	if value != w.seen {
		w.seen, w.watch.matching = value, w.watch.matching[:0]
	}
}

func (w *word) native() uint32 {
	w.see(w.watch.view.native(w.address))
	return w.seen
}

func (w *word) span() Span { return Span{w.address, wordSize} }

func (w *word) bigEndian() uint32 { return w.takeBigEndian(w.watch.view.peek(w.span())) }

// takeBigEndian is for a word that was read along with others.
func (w *word) takeBigEndian(raw []byte) uint32 {
	w.see(binary.NativeEndian.Uint32(raw))
	return binary.BigEndian.Uint32(raw)
}

// move follows a ring's next entry.
func (w *word) move(address uint64) {
	if address != w.address {
		w.address, w.watch.spans = address, nil
	}
}

// A watch is words that are read together: a page of libmlx5's doorbell records, or those of one queue.
type watch struct {
	process *process
	view    *view
	// page is the address of a page of records, or 0.
	page  uint64
	words []*word
	// spans cover the words, and offsets say where each is in what they yield. They are nil after a change.
	spans   []Span
	offsets []int
	size    int
	// matching is a reading of a page in which every word was as seen, or is empty. matchedAt is when that was last read again.
	matching  []byte
	matchedAt int64

	movedAt int64
	warm    bool
}

// plan joins records that are a cache line or two apart, as libmlx5 packs them. It does not take the whole page,
// since a program's own allocator may keep data beside a record.
func (w *watch) plan() {
	slices.SortFunc(w.words, func(a, b *word) int { return cmp.Compare(a.address, b.address) })
	w.offsets, w.size, w.matching = w.offsets[:0], 0, w.matching[:0]
	for _, each := range w.words {
		if n := len(w.spans); n > 0 && w.joins(w.spans[n-1], each.address) {
			last := &w.spans[n-1]
			grown := int(each.address-last.Address) + wordSize - last.Size
			last.Size, w.size = last.Size+grown, w.size+grown
		} else {
			w.spans, w.size = append(w.spans, Span{each.address, wordSize}), w.size+wordSize
		}
		w.offsets = append(w.offsets, w.size-wordSize)
	}
}

func (w *watch) joins(span Span, address uint64) bool {
	const recordSize = 2 * wordSize
	last := span.Address + uint64(span.Size) - wordSize
	packed := w.page != 0 && last%cacheLine < recordSize && address%cacheLine < recordSize
	return address-last <= wordSize || packed && address/cacheLine-last/cacheLine <= 2
}

func (w *watch) compare(data []byte, at int64) {
	if bytes.Equal(data, w.matching) {
		w.matchedAt = at
		return
	}
	all := true
	for i, each := range w.words {
		if binary.NativeEndian.Uint32(data[w.offsets[i]:]) == each.seen {
			each.matchedAt = at
		} else {
			all = false
			each.queue.wake()
		}
	}
	if all && w.page != 0 {
		w.matching = append(w.matching[:0], data...)
	}
}

// needed is false while every queue of the watch reads its own words anyway.
func (w *watch) needed() bool {
	return slices.ContainsFunc(w.words, func(each *word) bool { return !each.queue.awake })
}

// A rotation takes watches in turn.
type rotation struct {
	watches []*watch
	next    int
	// rounds is how many it takes to come to each, at the latest round's pace.
	rounds int
}

// take gives up to so many that are not warm, and forgets those that have ended.
func (r *rotation) take(most int, at int64, into []*watch) []*watch {
	all := len(r.watches)
	left := all
	for ; left > 0 && most > 0; left-- {
		r.next %= len(r.watches)
		switch w := r.watches[r.next]; {
		case len(w.words) == 0:
			last := len(r.watches) - 1
			r.watches[r.next] = r.watches[last]
			r.watches = slices.Delete(r.watches, last, last+1)
			continue
		case !w.warm && w.page == 0 && at-w.movedAt >= dormantTime:
			into, most = append(into, w), most-dormantWeight
		case !w.warm:
			into, most = append(into, w), most-1
		}
		r.next++
	}
	r.rounds = (all-1)/max(all-left, 1) + 1
	return into
}

// turn is how long an idle queue goes unread.
func (s *Sampler) turn() time.Duration {
	return time.Duration(max(s.pages.rounds, s.others.rounds)) * Period
}

// noteTurns says that idle queues take turns, and again whenever those have grown by a quarter.
func (s *Sampler) noteTurns(at int64) {
	if turn := s.turn(); turn > max(Period, s.notedTurn*5/4) {
		s.notedTurn = turn
		s.Emit(event.NewText(at, event.Note{Topic: event.TopicQueuesTookTurns}, fmt.Sprintf(
			"A brief stop of a queue that had been idle for %s: those were so many that they took turns, about %s apart",
			time.Duration(warmTime), turn)))
	}
}

// watchRecord adds a word of a doorbell record.
func (q *queue) watchRecord(place Place, offset uint64) *word {
	p, page := q.process, place.Record&^(pageSize-1)
	if place.DEVX {
		return q.watchWord(&p.view, place.Record+offset)
	}
	if p.pages[page] == nil {
		p.pages[page] = &watch{process: p, view: &p.view, page: page}
		p.sampler.pages.watches = append(p.sampler.pages.watches, p.pages[page])
	}
	return q.addWord(p.pages[page], place.Record+offset)
}

// watchWord adds a word to the queue's own watch on that memory.
func (q *queue) watchWord(memory *view, address uint64) *word {
	for _, each := range q.words {
		if each.watch.view == memory && each.watch.page == 0 {
			return q.addWord(each.watch, address)
		}
	}
	own, s := &watch{process: q.process, view: memory, movedAt: q.process.sampler.Now()}, q.process.sampler
	s.others.watches = append(s.others.watches, own)
	return q.addWord(own, address)
}

func (q *queue) addWord(to *watch, address uint64) *word {
	added := &word{address: address, queue: q, watch: to}
	to.words, to.spans, q.words = append(to.words, added), nil, append(q.words, added)
	return added
}

func (q *queue) unwatch() {
	for _, each := range q.words {
		w := each.watch
		w.words, w.spans = slices.DeleteFunc(w.words, func(other *word) bool { return other == each }), nil
		if len(w.words) == 0 {
			delete(q.process.pages, w.page)
		}
	}
	q.words = nil
}

func (q *queue) warmUp(at int64) {
	if q.answeredIn != nil {
		q.answeredIn.warmUp(at)
	}
	for _, each := range q.words {
		w, s := each.watch, q.process.sampler
		if w.movedAt = at; !w.warm {
			w.warm, s.warm = true, append(s.warm, w)
		}
	}
}

func (q *queue) takesTurns() bool {
	return !q.awake && !slices.ContainsFunc(q.words, func(each *word) bool { return each.watch.warm })
}

// readWatches wakes the queues whose words have changed. It takes one call for each memory, and spoils the list.
func (s *Sampler) readWatches(watches []*watch) {
	watches = slices.DeleteFunc(watches, func(w *watch) bool { return !w.needed() })
	slices.SortFunc(watches, func(a, b *watch) int { return cmp.Compare(a.view.pid, b.view.pid) })
	for len(watches) > 0 {
		memory, count := watches[0].view, 1
		for count < len(watches) && watches[count].view == memory {
			count++
		}
		s.readBatch(memory, watches[:count])
		watches = watches[count:]
	}
}

func (s *Sampler) readBatch(memory *view, batch []*watch) {
	size := 0
	s.spans = s.spans[:0]
	for _, w := range batch {
		if w.spans == nil {
			w.plan()
		}
		s.spans, size = append(s.spans, w.spans...), size+w.size
	}
	s.scratch = slices.Grow(s.scratch[:0], size)
	data, at := s.scratch[:size], s.Now()
	switch err := memory.readInto(data, s.spans); {
	case err == nil:
		for _, w := range batch {
			w.compare(data[:w.size], at)
			data = data[w.size:]
		}
	case len(batch) > 1:
		s.readBatch(memory, batch[:len(batch)/2])
		s.readBatch(memory, batch[len(batch)/2:])
	default:
		// Each will meet the failure for itself.
		for _, each := range batch[0].words {
			each.queue.wake()
		}
	}
}
