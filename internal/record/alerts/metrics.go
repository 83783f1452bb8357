package alerts

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/record/segments"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// mostDevices bounds the values of the label, on a host that keeps making devices. Later ones are "other".
const mostDevices = 32

// Metrics counts a watch's findings and its own troubles. Its methods may be called from any goroutine.
type Metrics struct {
	mutex   sync.Mutex
	causes  []string
	devices map[string]bool
	stalls  map[labels]tally

	started, heard time.Time
	lost, spells   int64
	absent         time.Duration
	inSpell        bool
}

type labels struct{ cause, device string }

type tally struct {
	findings int64
	length   time.Duration
}

// NewMetrics is given the causes that there may be.
func NewMetrics(causes []string) *Metrics {
	m := &Metrics{causes: causes, devices: map[string]bool{}, stalls: map[labels]tally{}, started: time.Now()}
	m.AddDevice("")
	return m
}

// AddDevice gives a device its zeros, without which Prometheus would see no increase at its first finding.
func (m *Metrics) AddDevice(name string) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.label(name)
}

func (m *Metrics) label(device string) string {
	if device = cmp.Or(device, "unknown"); !m.devices[device] && len(m.devices) > mostDevices {
		device = "other"
	}
	if !m.devices[device] {
		m.devices[device] = true
		for _, cause := range m.causes {
			m.stalls[labels{cause, device}] = tally{}
		}
	}
	return device
}

// Count adds to the time lost to a cause, and to its findings if this one is new. The device may be empty.
func (m *Metrics) Count(cause, device string, isNew bool, length time.Duration) {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	key := labels{cause, m.label(device)}
	sum := m.stalls[key]
	if sum.length += length; isNew {
		sum.findings++
	}
	m.stalls[key] = sum
}

// Observe takes what an event says of the recorder itself.
func (m *Metrics) Observe(e *trace.Event) {
	if e.Kind != event.KindLost && e.Kind != event.KindAbsence && e.Kind != event.KindDetail {
		return
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	switch e.Kind {
	case event.KindLost:
		m.lost += event.As[event.Lost](e).Count
	case event.KindAbsence:
		m.absent += time.Duration(event.As[event.Absence](e).Window)
	case event.KindDetail:
		if m.inSpell = event.As[event.Detail](e).Attached != 0; m.inSpell {
			m.spells++
		}
	}
}

// Beat says that the recorder's loop has just made a round.
func (m *Metrics) Beat() {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	m.heard = time.Now()
}

// Text is in Prometheus's text format. hook may be nil.
func (m *Metrics) Text(running bool, folder segments.Health, hook *Hook) []byte {
	m.mutex.Lock()
	defer m.mutex.Unlock()
	var out page
	keys := slices.SortedFunc(maps.Keys(m.stalls), func(x, y labels) int { return cmp.Or(cmp.Compare(x.cause, y.cause), cmp.Compare(x.device, y.device)) })
	out.family("findings_total", "Findings that have been told.")
	for _, key := range keys {
		out.sample(m.stalls[key].findings, "cause", key.cause, "device", key.device)
	}
	out.family("stall_seconds_total", "Time that those stalls have lasted.")
	for _, key := range keys {
		out.sample(m.stalls[key].length.Seconds(), "cause", key.cause, "device", key.device)
	}
	out.single("up", "1 until the watch is stopped. A killed one leaves it at 1.", oneIf(running))
	out.single("start_time_seconds", "When the watch began.", m.started.Unix())
	out.single("heartbeat_time_seconds", "When the recorder last made a round.", max(m.heard.Unix(), m.started.Unix()))
	out.single("lost_events_total", "Events that the recorder lost.", m.lost)
	out.single("absent_seconds_total", "Time in which the recorder did not run.", m.absent.Seconds())
	out.single("detail_attached", "1 while the detailed probes are attached.", oneIf(running && m.inSpell))
	out.single("detail_spells_total", "Times that the detailed probes were attached.", m.spells)
	out.single("folder_bytes", "Size of the segments.", folder.Bytes)
	out.single("folder_writable", "0 while writing fails.", oneIf(folder.Writable))
	out.single("unwritten_bytes", "What waits in memory for the disk.", folder.Unwritten)
	out.family("segments_removed_total", "Segments that made room for newer ones, or never reached the disk whole.")
	out.sample(folder.RemovedQuiet, "sort", "quiet")
	out.sample(folder.RemovedFindings, "sort", "finding")
	out.sample(folder.Dropped, "sort", "unwritten")
	if hook != nil {
		out.family("hooks_total", "Findings that were due to go to --on-finding.")
		out.sample(hook.succeeded.Load(), "result", "ok")
		out.sample(hook.failed.Load(), "result", "failed")
		out.sample(hook.timedOut.Load(), "result", "timeout")
		out.sample(hook.suppressed.Load(), "result", "suppressed")
	}
	return out.Bytes()
}

func oneIf(condition bool) int {
	if condition {
		return 1
	}
	return 0
}

type page struct {
	bytes.Buffer
	name string
}

var escapeLabel = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`)

func (p *page) family(name, help string) {
	sort := "gauge"
	if p.name = "rdmatrace_" + name; strings.HasSuffix(name, "_total") {
		sort = "counter"
	}
	fmt.Fprintf(p, "# HELP %s %s\n# TYPE %[1]s %[3]s\n", p.name, help, sort)
}

// sample takes the labels' names and values in turn.
func (p *page) sample(value any, labels ...string) {
	var pairs []string
	for pair := range slices.Chunk(labels, 2) {
		pairs = append(pairs, pair[0]+`="`+escapeLabel.Replace(strings.ToValidUTF8(pair[1], "?"))+`"`)
	}
	fmt.Fprintf(p, "%s{%s} %v\n", p.name, strings.Join(pairs, ","), value)
}

func (p *page) single(name, help string, value any) {
	p.family(name, help)
	fmt.Fprintf(p, "%s %v\n", p.name, value)
}

// Publish replaces a file all at once, with one that any user can read. The collector ignores the temporary name.
func Publish(path string, text []byte) error {
	if existing, err := os.Lstat(path); err == nil && !existing.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", path)
	}
	temp, err := os.CreateTemp(filepath.Dir(path), ".rdmatrace-*.part")
	if err != nil {
		return err
	}
	_, err = temp.Write(text)
	if err = errors.Join(err, temp.Chmod(0o644), temp.Close()); err == nil {
		err = os.Rename(temp.Name(), path)
	}
	if err != nil {
		_ = os.Remove(temp.Name())
	}
	return err
}
