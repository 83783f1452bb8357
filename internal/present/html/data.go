package html

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"errors"
	"math"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/present/scope"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
	"github.com/rdmatrace/rdmatrace/trace"
)

// data is what the scripts draw. model.js describes the same. Times are nanoseconds from the start of the job.
type data struct {
	Span     int64     `json:"span"`
	Machines []machine `json:"machines"`

	Lanes   []*lane      `json:"lanes"`
	Labels  []label      `json:"labels"`
	Kinds   []recordKind `json:"kinds"`
	Records [][]any      `json:"records"`
	// Arrows are the lane and time of the tail, those of the head, and a style.
	Arrows [][5]int64 `json:"arrows"`
	// Summarised counts the events that are in blocks and not in Records.
	Summarised int64 `json:"summarised"`
	// OmittedTracks counts the queues and threads whose readings have no lane.
	OmittedTracks int `json:"omittedTracks"`

	// Findings are the most important of AllFindings, the worst first.
	Findings    []listedFinding `json:"findings"`
	AllFindings int             `json:"allFindings"`
	Graphs      []graph         `json:"graphs"`

	OverTime       overTime        `json:"overTime"`
	Distributions  []distribution  `json:"distributions"`
	Connections    []connectionRow `json:"connections"`
	AllConnections int             `json:"allConnections"`
}

type machine struct {
	Name  string `json:"name"`
	Clock string `json:"clock"`
	// Facts is nil for the machines past the limit.
	Facts []facts.Section `json:"facts"`
}

type listedFinding struct {
	story
	Confidence string `json:"confidence"`
	Tone       string `json:"tone"`
	// CausedBy is an id, or 0.
	CausedBy int    `json:"causedBy"`
	Machine  int    `json:"machine"`
	Where    string `json:"where"`
	Start    int64  `json:"start"`
	Duration int64  `json:"duration"`
	// Lanes are those that have a part in it.
	Lanes []int `json:"lanes"`
	// Own is the first lane of its own thread or QP, or -1.
	Own int `json:"own"`
	// Seat is nil for a finding that is in no graph.
	Seat *seat `json:"seat,omitempty"`
}

// newData reads the job's traces once.
func newData(r *diagnose.Report, most limits) (*data, error) {
	job, span := r.Job, r.Job.Span()
	findings, graphs, seats := chooseFindings(r, most.findings)
	scopes := make([]scope.Set, len(findings))
	for i, f := range findings {
		scopes[i] = scope.Of(job, f)
	}
	s := &survey{
		lanes:     newLaneSet(job, newPlan(job, findings, scopes, most.events), most.lanes),
		selection: newSelection(job, most),
		meter:     &latencyMeter{span: span},
		catalogs:  map[*merge.Host]fields.Catalog{},
		names:     map[scope.Object]string{},
	}
	if err := s.read(job); err != nil {
		return nil, err
	}
	p := s.paint(job, most)
	omittedTracks := p.drawTracks(job, findings, scopes, most)

	d := &data{Span: max(int64(span.Duration()), 1), Summarised: s.selection.summarised, AllFindings: len(r.Findings), OverTime: s.meter.chart()}
	d.OmittedTracks, d.Graphs = omittedTracks, graphs
	machines := d.addMachines(job, findings, most.hosts)
	d.Lanes = s.lanes.finish(machines, s.names)
	d.Connections, d.AllConnections = p.connectionRows(job, most.connections)
	d.Labels, d.Kinds, d.Records = p.labels.values, p.kinds, p.records
	for _, a := range p.arrows {
		d.Arrows = append(d.Arrows,
			[5]int64{int64(a.from.lane.index), a.from.time - span.Start, int64(a.to.lane.index), a.to.time - span.Start, int64(a.style)})
	}
	d.addFindings(job, findings, scopes, machines, seats)
	for _, l := range r.Latency {
		d.Distributions = append(d.Distributions, newDistribution(l))
	}
	return d, nil
}

// survey is one pass over every event.
type survey struct {
	lanes     *laneSet
	selection *selection
	meter     *latencyMeter
	catalogs  map[*merge.Host]fields.Catalog
	names     map[scope.Object]string
}

func (s *survey) read(job *merge.Job) (err error) {
	for _, host := range job.Hosts {
		if s.catalogs[host], err = fields.Read(host); err != nil {
			return err
		}
		s.meter.addConnections(host)
		for _, c := range host.Connections {
			s.names[scope.Object{Host: host, Sort: scope.Connection, ID: c.Conn}] = c.Comm
		}
	}
	var p placed
	err = job.Each(math.MinInt64, math.MaxInt64, func(host *merge.Host, e *trace.Event) error {
		if e.Kind == event.KindThread {
			s.names[scope.Object{Host: host, Sort: scope.Thread, ID: event.As[event.Thread](e).TID}] = e.Text
		}
		s.meter.add(e)
		if p.own, p.also = s.lanes.of(host, s.catalogs[host], e); p.own != nil {
			p.Event, p.host = *e, host
			s.selection.offer(&p)
		}
		return nil
	})
	for _, l := range s.lanes.all {
		s.selection.passEdges(l, math.MaxInt64)
	}
	return err
}

func (s *survey) paint(job *merge.Job, most limits) *painter {
	p := &painter{origin: job.Span().Start, lanes: s.lanes, catalogs: s.catalogs, kindOf: map[*fields.Kind]int{}}
	kept := s.selection.kept
	slices.SortStableFunc(kept, func(a, b placed) int { return cmp.Compare(a.Time, b.Time) })
	for i := range kept {
		p.draw(&kept[i])
	}
	p.drawMessages(job, kept)
	for _, host := range job.Hosts {
		p.drawSummary(host, most.events/8/len(job.Hosts)+1)
	}
	return p
}

// addMachines numbers the machines by name. Those with the worst findings are the first to get their facts.
func (d *data) addMachines(job *merge.Job, findings []*diagnose.Finding, most int) map[string]int {
	numbers := map[string]int{}
	for _, host := range job.Hosts {
		if _, known := numbers[host.Name]; !known {
			numbers[host.Name] = len(d.Machines)
			d.Machines = append(d.Machines, machine{Name: clip(host.Name), Clock: describeClock(host.Clock)})
		}
	}
	var wanted []*merge.Host
	for _, f := range findings {
		wanted = append(wanted, f.Host, cmp.Or(f.Culprit, f.Host))
	}
	for _, host := range append(wanted, job.Hosts...) {
		if m := &d.Machines[numbers[host.Name]]; m.Facts == nil && most > 0 {
			m.Facts, most = safeFacts(host), most-1
		}
	}
	return numbers
}

func safeFacts(host *merge.Host) []facts.Section {
	const mostSections, mostRows = 200, 1000
	sections := head(host.Meta.Host.Sections(host.Closing), mostSections)
	for i, section := range sections {
		sections[i] = facts.Section{Title: clip(section.Title), Rows: head(section.Rows, mostRows)}
		for j, row := range sections[i].Rows {
			sections[i].Rows[j] = facts.Row{Label: clip(row.Label), Value: clip(row.Value)}
		}
	}
	return sections
}

func (d *data) addFindings(job *merge.Job, findings []*diagnose.Finding, scopes []scope.Set, machines map[string]int, seats map[*diagnose.Finding]seat) {
	const mostLanes = 200
	lanes := map[scope.Object][]int{}
	for _, l := range d.Lanes {
		lanes[l.key.Object] = append(lanes[l.key.Object], l.index)
	}
	several, origin := job.SeveralMachines(), job.Span().Start
	for i, f := range findings {
		listed := listedFinding{
			story: newStory(f, several), Confidence: string(f.Confidence), Tone: toneOf(f), Machine: machines[f.Host.Name],
			Where: describePlace(f, several), Start: f.Start - origin, Duration: int64(f.Duration), Lanes: []int{},
		}
		if f.CausedBy != nil {
			listed.CausedBy = f.CausedBy.ID
		}
		if at, drawn := seats[f]; drawn {
			listed.Seat = &at
		}
		for object := range scopes[i] {
			listed.Lanes = append(listed.Lanes, lanes[object]...)
		}
		own := lanes[scope.Object{Host: f.Host, Sort: scope.Thread, ID: f.TID}]
		if f.QP != nil {
			own = slices.Concat(own, lanes[qpKey(f.Host, f.QP.Device, f.QP.QPN).Object])
		}
		if listed.Own = -1; len(own) > 0 {
			listed.Own = slices.Min(own)
		}
		slices.Sort(listed.Lanes)
		if len(listed.Lanes) > mostLanes {
			listed.Lanes = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own, listed.Lanes[:mostLanes]))))
		}
		d.Findings = append(d.Findings, listed)
	}
}

// encode compresses the data into text that is inert in a page.
func (d *data) encode() (string, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(d), zip.Close())
	return base64.URLEncoding.EncodeToString(packed.Bytes()), err
}
