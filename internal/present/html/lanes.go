package html

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// role is what a lane shows of its object. A host's lanes are in this order.
type role int

const (
	waits role = iota
	calls
	activity
	process
	scheduler
	interrupt
	delivery
	queuePair
	depth
	connection
	counter
	readings
	recorder
)

var roles = [...]struct{ section, crowd string }{
	waits:      {"Threads", "other threads' waits"},
	calls:      {"Threads", "other threads' calls"},
	activity:   {"Threads", ""},
	process:    {"Processes", "other processes"},
	depth:      {},
	scheduler:  {"Scheduler", "other threads"},
	interrupt:  {"Interrupt, driver", "other IRQs"},
	delivery:   {"Interrupt, driver", "other CQs"},
	queuePair:  {"QPs", "other QPs"},
	connection: {"Connections", "other connections"},
	counter:    {"Counters", "other counters"},
	readings:   {"Counters", "other ports"},
	recorder:   {"Recorder", "notes and losses"},
}

// laneKey names a lane. One whose Sort is 0 is shared by all that have no lane of their own.
type laneKey struct {
	scope.Object
	role role
	// port and name tell a device's counters apart. A track has a name too.
	port int64
	name string
}

func keyOf(host *merge.Host, r role, sort scope.Sort, id int64) laneKey {
	return laneKey{Object: scope.Object{Host: host, Sort: sort, ID: id}, role: r}
}

func qpKey(host *merge.Host, device, qpn int64) laneKey {
	return laneKey{Object: scope.Object{Host: host, Sort: scope.QP, Device: device, ID: qpn}, role: queuePair}
}

// lane is a row of the timeline. Its times are from the start of the job.
type lane struct {
	// Machine is an index of data.Machines.
	Machine int    `json:"machine"`
	Section string `json:"section"`
	Name    string `json:"name"`
	// Depths is true for the lane of a queue's states.
	Depths bool `json:"depths,omitempty"`
	// Marks are start, length, label and record, where -1 is no record.
	Marks [][4]int64 `json:"marks"`
	// Blocks are start, end and count: the events that were summarised.
	Blocks [][3]int64 `json:"blocks"`

	key laneKey
	// place orders the lanes of depths, which keep their tracks' order.
	place, index int
	detail
}

// laneSet makes lanes as events call for them, up to a limit.
type laneSet struct {
	byKey map[laneKey]*lane
	all   []*lane
	// taken counts the lanes of each host and role, and quota is the most of those that no finding needs.
	taken map[laneKey]int
	quota int
	plan  *plan
	// devices holds the device of each CQ, which a completion does not name.
	devices map[scope.Object]int64
}

func newLaneSet(job *merge.Job, p *plan, most int) *laneSet {
	const busyRoles = 6
	return &laneSet{
		byKey: map[laneKey]*lane{}, taken: map[laneKey]int{}, devices: map[scope.Object]int64{},
		quota: most / busyRoles / len(job.Hosts), plan: p,
	}
}

func (s *laneSet) get(key laneKey) *lane {
	if l := s.byKey[key]; l != nil {
		return l
	}
	crowd := keyOf(key.Host, key.role, 0, 0)
	needed := len(s.plan.edges[key.Object]) > 0
	if key.role == counter || key.role == readings {
		// A trace may name any number of counters and ports, and each would get a lane.
		const most = 16
		needed = needed && s.taken[crowd] < most
	}
	if key != crowd && !needed && s.taken[crowd] >= s.quota {
		return s.get(crowd)
	}
	l := &lane{key: key, Marks: [][4]int64{}, Blocks: [][3]int64{}, detail: s.plan.detailFor(key.Object)}
	s.taken[crowd]++
	s.byKey[key], s.all = l, append(s.all, l)
	return l
}

// of gives an event's own lane, and the lane of the step that the event also records. Either may be nil.
func (s *laneSet) of(host *merge.Host, catalog fields.Catalog, e *trace.Event) (own, also *lane) {
	if fields.BeginsState(e) {
		return nil, nil
	}
	switch e.Kind {
	case event.KindWait:
		w := event.As[event.Wait](e)
		if w.WakeAge > 0 {
			also = s.get(keyOf(host, scheduler, scope.Thread, w.TID))
		}
		return s.get(keyOf(host, waits, scope.Thread, w.TID)), also
	case event.KindNotify:
		n := event.As[event.Notify](e)
		if n.IRQ != 0 {
			also = s.get(keyOf(host, interrupt, scope.IRQ, n.IRQ))
		}
		return s.get(keyOf(host, delivery, scope.CQ, n.CQ)), also
	case event.KindCall:
		return s.get(keyOf(host, calls, scope.Thread, event.As[event.Call](e).TID)), nil
	case event.KindCompletion:
		c := event.As[event.Completion](e)
		return s.ofEntry(host, c.CQ, c.QPN), nil
	case event.KindErrorEntry:
		entry := event.As[event.ErrorEntry](e)
		return s.ofEntry(host, entry.CQ, entry.QPN), nil
	case event.KindCQ:
		cq := event.As[event.CQ](e)
		s.devices[scope.Object{Host: host, Sort: scope.CQ, ID: cq.CQ}] = cq.Device
	case event.KindWaiting:
		// The wait is drawn from the event that ends it, or from the summary. This only makes its lane.
		s.get(keyOf(host, waits, scope.Thread, event.As[event.Waiting](e).TID))
		return nil, nil
	case event.KindProcess, event.KindThread, event.KindFacts, event.KindDeviceAdded, event.KindHistogram, event.KindConnection, event.KindStack:
		return nil, nil
	}
	return s.get(keyByFields(host, catalog.Of(e), e)), nil
}

// ofEntry gives the lane of a CQ's entry: its QP's, or the CQ's own if the device is not known.
func (s *laneSet) ofEntry(host *merge.Host, cq, qpn int64) *lane {
	key := keyOf(host, delivery, scope.CQ, cq)
	if device, known := s.devices[key.Object]; known {
		key = qpKey(host, device, qpn)
	}
	return s.get(key)
}

// keyByFields places the less frequent events, so that new kinds need no code here.
func keyByFields(host *merge.Host, kind *fields.Kind, e *trace.Event) laneKey {
	value := func(field string) int64 { return kind.Value(e, field) }
	switch {
	case e.Kind == event.KindCounter || e.Kind == event.KindLinkCounter:
		key := keyOf(host, counter, scope.Device, value("device"))
		if key.port = value("port"); value("qpn") != 0 {
			key = qpKey(host, value("device"), value("qpn"))
		}
		key.role, key.name = counter, e.Text
		return key
	case e.Kind == event.KindSample || e.Kind == event.KindLinkReading:
		key := keyOf(host, readings, scope.Device, value("device"))
		key.port = value("port")
		return key
	case e.Kind == event.KindOffCPU:
		return keyOf(host, scheduler, scope.Thread, value("tid"))
	case fields.OfProcess(e):
		return keyOf(host, process, scope.Process, value("pid"))
	case value("conn") != 0:
		return keyOf(host, connection, scope.Connection, value("conn"))
	case value("cq") != 0:
		return keyOf(host, delivery, scope.CQ, value("cq"))
	case value("tid") != 0:
		return keyOf(host, waits, scope.Thread, value("tid"))
	case value("qpn") != 0:
		return qpKey(host, value("device"), value("qpn"))
	}
	return keyOf(host, recorder, 0, 0)
}

// finish orders the lanes, names them and numbers them. names holds those of threads and connections.
func (s *laneSet) finish(machines map[string]int, names map[scope.Object]string, coverage []diagnose.Coverage) []*lane {
	traces := map[*merge.Host]string{}
	for _, c := range coverage {
		traces[c.Host] = c.Trace
	}
	// A thread's activity and calls go next to its waits.
	rank := func(l *lane) role { return max(l.key.role, activity) }
	slices.SortStableFunc(s.all, func(a, b *lane) int {
		return cmp.Or(cmp.Compare(machines[a.key.Host.Name], machines[b.key.Host.Name]), cmp.Compare(rank(a), rank(b)),
			cmp.Compare(a.place, b.place), cmp.Compare(b.key.Sort, a.key.Sort), cmp.Compare(a.key.ID, b.key.ID), cmp.Compare(b.key.role, a.key.role))
	})
	for i, l := range s.all {
		l.index, l.Machine, l.Section = i, machines[l.key.Host.Name], cmp.Or(l.Section, roles[l.key.role].section)
		l.Name = clip(l.key.title(names[l.key.Object]))
		if trace := traces[l.key.Host]; trace != "" && l.key.inEveryTrace() {
			l.Name = trace + ": " + l.Name
		}
		// A mark that lies inside another is drawn after it.
		slices.SortStableFunc(l.Marks, func(a, b [4]int64) int { return cmp.Or(cmp.Compare(a[0], b[0]), cmp.Compare(b[1], a[1])) })
	}
	return s.all
}

// inEveryTrace reports whether another trace of the same machine may have a lane with the same title.
func (k laneKey) inEveryTrace() bool {
	return k.Sort == 0 || k.Sort == scope.Device || k.role == delivery || k.role == interrupt
}

func (k laneKey) title(name string) string {
	switch {
	case k.Sort == 0:
		return roles[k.role].crowd
	case k.role == activity || k.role == depth:
		return k.name
	case k.role == calls:
		return fmt.Sprintf("%s %d calls", cmp.Or(name, "thread"), k.ID)
	case k.role == waits:
		return fmt.Sprintf("%s %d waits", cmp.Or(name, "thread"), k.ID)
	case k.role == scheduler:
		return fmt.Sprintf("%s %d", cmp.Or(name, "thread"), k.ID)
	case k.role == process:
		return fmt.Sprintf("pid %d", k.ID)
	case k.role == delivery:
		return fmt.Sprintf("CQ %d", k.ID)
	case k.role == interrupt:
		return fmt.Sprintf("IRQ %d", k.ID)
	case k.role == connection:
		return fmt.Sprintf("%s conn %d", cmp.Or(name, "listener"), k.ID)
	case k.role == queuePair:
		return fmt.Sprintf("%s QP %d", k.Host.DeviceName(k.Device), k.ID)
	case k.role == readings:
		return fmt.Sprintf("%s port %d", k.Host.DeviceName(k.ID), k.port)
	case k.Sort == scope.QP:
		return fmt.Sprintf("%s, QP %d", k.name, k.ID)
	}
	return fmt.Sprintf("%s, %s/%d", k.name, k.Host.DeviceName(k.ID), k.port)
}
