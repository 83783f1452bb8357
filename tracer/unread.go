//go:build linux && (amd64 || arm64)

package tracer

import (
	"encoding/binary"
	"maps"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const (
	// channelPeriod is how often channels are looked at, unless there are so many that tickPerChannel asks for longer.
	channelPeriod  = int64(100 * time.Millisecond)
	tickPerChannel = int64(200 * time.Microsecond)
	// looksAfterEvent is two, since the probes see an event just before it is queued.
	looksAfterEvent = 2
	// longestChannelLook is how rare the looks become at an event that is never read, as most programs leave a port's.
	longestChannelLook = int64(time.Second)
)

// eventChannel is an asynchronous channel, or one of rdma_cm.
type eventChannel struct {
	pid int64
	cm  bool
	// cqs counts the CQs that keep an asynchronous channel alive.
	cqs int
	// first is the event at its head, or nil.
	first *queuedEvent
}

type queuedEvent struct {
	// Unread has no Number until it has been told.
	event.Unread
	link            uint64
	since, nextLook int64
	// suspect slept on the channel at the last look.
	suspect int64
}

// unreadSource finds the events that lie unread. It looks only after one has been raised, and while one lies there.
type unreadSource struct {
	sourceDefaults
	tracer *Tracer
	// channels are filed by the address of their wait queue, and asyncOf gives that for each CQ.
	channels map[uint64]*eventChannel
	asyncOf  map[uint64]uint64
	// waits are those for a QP to drain, by thread.
	waits map[int64]*drainWait

	raised, looksLeft, nextLook, lastNumber int64
}

func openUnread(t *Tracer) (source, error) {
	return &unreadSource{tracer: t, channels: map[uint64]*eventChannel{}, asyncOf: map[uint64]uint64{}, looksLeft: looksAfterEvent}, nil
}

func (u *unreadSource) poll(round) time.Duration {
	at := now()
	if at < u.nextLook {
		return idleTick
	}
	u.takeLeads(at)
	u.nextLook = at + max(channelPeriod, int64(len(u.channels))*tickPerChannel)
	if u.raised != u.tracer.decoder.Raised {
		u.raised, u.looksLeft = u.tracer.decoder.Raised, looksAfterEvent
	}
	maps.DeleteFunc(u.channels, func(waiters uint64, c *eventChannel) bool {
		due := u.looksLeft > 0 || c.first != nil && at >= c.first.nextLook
		return due && !u.look(waiters, c, at)
	})
	u.looksLeft = max(u.looksLeft-1, 0)
	u.watchDrains(at)
	return idleTick
}

func (u *unreadSource) takeLeads(at int64) {
	leads, layout := &u.tracer.decoder.Leads, u.tracer.probes.Layout
	for _, address := range leads.GoneCQs {
		waiters := u.asyncOf[address]
		delete(u.asyncOf, address)
		if c := u.channels[waiters]; c != nil {
			if c.cqs--; c.cqs == 0 {
				u.release(c, at)
				delete(u.channels, waiters)
			}
		}
	}
	for _, cq := range leads.NewCQs {
		if file := u.word(cq.Address + uint64(layout.AsyncFile())); file != 0 && u.tracer.decoder.HasCQ(cq.Address) && u.asyncOf[cq.Address] == 0 {
			waiters := file + uint64(layout.AsyncWaiters())
			u.asyncOf[cq.Address] = waiters
			u.admit(waiters, cq.PID, false, at).cqs++
		}
	}
	for _, file := range leads.NewCMChannels {
		u.admit(file.Address+uint64(layout.Channels.CMWaiters), file.PID, true, at)
	}
	leads.GoneCQs, leads.NewCQs, leads.NewCMChannels = nil, nil, nil
}

func (u *unreadSource) admit(waiters uint64, pid int64, cm bool, at int64) *eventChannel {
	c := u.channels[waiters]
	if c != nil && c.pid == pid && c.cm == cm {
		return c
	}
	if c != nil {
		u.release(c, at)
	}
	u.channels[waiters] = &eventChannel{pid: pid, cm: cm}
	return u.channels[waiters]
}

// word reads kernel memory, and gives 0 where it cannot.
func (u *unreadSource) word(address uint64) uint64 {
	raw, err := u.tracer.probes.Peek(address, 8)
	if err != nil {
		return 0
	}
	return binary.NativeEndian.Uint64(raw)
}

// head gives the link and the code of a channel's first event. The link is 0 if there is none.
func (u *unreadSource) head(waiters uint64, c *eventChannel) (link uint64, code int64, open bool) {
	layout := u.tracer.probes.Layout.Channels
	list, toCode := waiters+uint64(layout.AsyncEvents), -uint64(layout.AsyncCode)
	if c.cm {
		// No probe sees such a channel closed. An open one and its file point at each other.
		channel := waiters - uint64(layout.CMWaiters)
		if !u.tracer.decoder.HasProcess(c.pid) || u.word(u.word(channel+uint64(layout.CMFile))+uint64(layout.PrivateData)) != channel {
			return 0, 0, false
		}
		list, toCode = channel+uint64(layout.CMEvents), uint64(layout.CMCode)
	}
	if link = u.word(list); link == list || u.word(link+8) != list {
		return 0, 0, true
	}
	return link, int64(uint32(u.word(link + toCode))), true
}

// look reports whether the channel is still open.
func (u *unreadSource) look(waiters uint64, c *eventChannel, at int64) bool {
	link, code, open := u.head(waiters, c)
	first := c.first
	if first == nil || first.link != link || first.Code != code {
		if u.release(c, at); link != 0 {
			c.first = &queuedEvent{Unread: event.Unread{PID: c.pid, Code: code}, link: link, since: at}
			c.first.suspect, _ = u.sleeperOn(waiters, c.pid)
		}
		return open
	}
	first.nextLook = at + min((at-first.since)/8, longestChannelLook)
	news := first.Number == 0
	if news {
		u.lastNumber++
		first.Number = u.lastNumber
	}
	if first.Sleeper == 0 {
		sleeper, verb := u.sleeperOn(waiters, c.pid)
		if sleeper != 0 && sleeper == first.suspect {
			first.Sleeper, first.Verb, news = sleeper, verb, true
		}
		first.suspect = sleeper
	}
	if news {
		u.tell(c, at)
	}
	return true
}

// sleeperOn gives the lowest thread that sleeps on a wait queue, or 0.
func (u *unreadSource) sleeperOn(waiters uint64, pid int64) (sleeper int64, verb event.Verb) {
	for tid, thread := range u.tracer.decoder.Threads {
		if thread.PID != pid || sleeper != 0 && tid > sleeper {
			continue
		}
		how, err := u.tracer.probes.SleepsOn(tid, waiters)
		if u.tracer.fail(err); how != 0 {
			sleeper, verb = tid, how
		}
	}
	return sleeper, verb
}

func (u *unreadSource) release(c *eventChannel, at int64) {
	if c.first != nil && c.first.Number != 0 {
		c.first.Over = 1
		u.tell(c, at)
	}
	c.first = nil
}

func (u *unreadSource) tell(c *eventChannel, at int64) {
	body := c.first.Unread
	if body.Age = at - c.first.since; c.cm {
		body.CM = 1
	}
	u.tracer.Emit(event.New(at, body))
}
