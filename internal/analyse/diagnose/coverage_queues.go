package diagnose

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// This file says what the readings of queue memory could and could not show.

// shortestStop is the shortest stop of a queue that two readings are sure to see. It is 0 if none were made.
func shortestStop(host *merge.Host) time.Duration { return 2 * time.Duration(host.Meta.QueuePeriod) }

// readsQueuesOf reports whether a recording could read a device's queues at all.
func readsQueuesOf(host *merge.Host, device int64) bool {
	return levelOn(host, device, model.SendQueues) > model.Unseen
}

// wasRead is false for a QP whose sends or CQs were out of sight, in a life that was long enough to hold a stop.
func wasRead(host *merge.Host, qp *model.QP) bool {
	life := model.Span{Start: qp.Created, End: host.End}
	if qp.Destroyed != 0 {
		life.End = qp.Destroyed
	}
	unseen := func(signal model.Signal) bool {
		return host.Sight(model.QueueSubject(qp), signal, life).Level == model.Unseen
	}
	return readsQueuesOf(host, qp.Device) && (life.Duration() < shortestStop(host) || !unseen(model.SendQueues) && !unseen(model.CQEntries))
}

func obstacleOf(qp *model.QP) event.Obstacle {
	for _, sends := range qp.Sends {
		if sends.Is.Motion == event.Unreadable {
			return sends.Is.Why
		}
	}
	for _, cq := range []*model.CQ{qp.Send, qp.Recv} {
		if cq == nil {
			continue
		}
		for _, entries := range cq.Entries {
			if entries.Is.Motion == event.Unreadable {
				return entries.Is.Why
			}
		}
	}
	return event.Unlocated
}

func (c *Coverage) describeQueues() {
	host := c.Host
	var read, unsettled, uncounted int
	unread := map[event.Obstacle]int{}
	for _, qp := range host.QPs {
		switch {
		case !readsQueuesOf(host, qp.Device):
			continue
		case !wasRead(host, qp):
			unread[obstacleOf(qp)]++
			continue
		}
		read++
		if qp.Retries() && stoodWith(host, qp.Sends, func(q *event.SendQueue) bool { return q.Motion == event.Still && q.Work == event.WorkUnknown }) {
			unsettled++
		}
		if qp.Recv != nil && stoodWith(host, qp.Recv.Entries, func(q *model.Entries) bool { return q.Motion == event.Still && q.Unpolled == event.Unknown }) {
			uncounted++
		}
	}
	if read > 0 {
		while := ""
		if host.Noted(event.TopicQueuesTookTurns) {
			while = " while in use"
		}
		c.Seen = append(c.Seen, fmt.Sprintf("The queues of %s were read every %s%s, which shows error entries, and any stop of %s or more.",
			units.Count(read, "QP"), units.Duration(time.Duration(host.Meta.QueuePeriod)), while, units.Duration(shortestStop(host))))
	}
	for _, why := range slices.Sorted(maps.Keys(unread)) {
		c.Unseen = append(c.Unseen, fmt.Sprintf("The stops and error entries of %s: %s.", units.Count(unread[why], "QP"), fact.ObstacleWords(why)))
	}
	if unsettled > 0 {
		c.Unseen = append(c.Unseen, fmt.Sprintf("Whether unsignalled sends had finished, while %s stood still.", units.Count(unsettled, "QP")))
	}
	if uncounted > 0 {
		c.Unseen = append(c.Unseen, fmt.Sprintf("Whether the completions of %s had been collected, which the program had not recorded.", units.Count(uncounted, "QP")))
	}
}

func stoodWith[T any](host *merge.Host, history model.History[T], test func(*T) bool) bool {
	return slices.ContainsFunc(history, func(state *model.State[T]) bool { return state.Duration() >= shortestStop(host) && test(&state.Is) })
}
