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
	// Recordings has one for each trace, and QPs the attributes of those that findings refer to.
	Recordings []recording     `json:"recordings"`
	QPs        []facts.Section `json:"qps"`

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
}

type listedFinding struct {
	story
	Confidence string `json:"confidence"`
	Tone       string `json:"tone"`
	// CausedBy is an id, or 0.
	CausedBy   int    `json:"causedBy"`
	Machine    int    `json:"machine"`
	Where      string `json:"where"`
	Start      int64  `json:"start"`
	Duration   int64  `json:"duration"`
	Recording  int    `json:"recording"`
	Call       string `json:"call"`
	Estimated  bool   `json:"estimated"`
	Unfinished bool   `json:"unfinished"`
	// QPs are its own and its peer, or else a few of its process's with theirs.
	QPs []int `json:"qps"`
	// Lanes are those that have a part in it.
	Lanes []int `json:"lanes"`
	// Own is the first lane of its own thread, QP or connection, or -1.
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

	d := &data{Span: max(int64(span.Duration()), 1), Summarised: s.selection.summarised, AllFindings: len(r.Findings) + r.Folded, OverTime: s.meter.chart()}
	d.OmittedTracks, d.Graphs = omittedTracks, graphs
	machines := d.addMachines(job)
	d.Lanes = s.lanes.finish(machines, s.names, r.Coverage)
	d.Connections, d.AllConnections = p.connectionRows(job, most.connections)
	d.Labels, d.Kinds, d.Records = p.labels.values, p.kinds, p.records
	for _, a := range p.arrows {
		d.Arrows = append(d.Arrows,
			[5]int64{int64(a.from.lane.index), a.from.time - span.Start, int64(a.to.lane.index), a.to.time - span.Start, int64(a.style)})
	}
	d.addFindings(r, findings, scopes, machines, seats, most)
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
	err = job.EachShown(func(host *merge.Host, e *trace.Event) error {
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

// addMachines numbers the machines by name.
func (d *data) addMachines(job *merge.Job) map[string]int {
	numbers := map[string]int{}
	for _, host := range job.Hosts {
		if _, known := numbers[host.Name]; !known {
			numbers[host.Name] = len(d.Machines)
			d.Machines = append(d.Machines, machine{Name: clip(host.Name), Clock: describeClock(host.Clock)})
		}
	}
	return numbers
}

func (d *data) addFindings(r *diagnose.Report, findings []*diagnose.Finding, scopes []scope.Set, machines map[string]int, seats map[*diagnose.Finding]seat, most limits) {
	lanes := map[scope.Object][]int{}
	for _, l := range d.Lanes {
		lanes[l.key.Object] = append(lanes[l.key.Object], l.index)
	}
	involved, qps := d.addQPs(r.Job, findings)
	recordings := d.addRecordings(r, findings, involved, most)
	several, origin := r.Job.SeveralMachines(), r.Job.Span().Start
	for i, f := range findings {
		listed := listedFinding{
			story: newStory(r.Job, f, several), Confidence: string(f.Confidence), Tone: toneOf(f), Machine: machines[f.Host.Name],
			Recording: recordings[f.Host], Start: f.Start - origin, Duration: int64(f.Duration), QPs: qps[i],
			Estimated: f.Estimated, Unfinished: f.Ongoing, Call: clip(f.Call),
		}
		listed.Where = describePlace(f, listed.Who, several)
		if f.CausedBy != nil {
			listed.CausedBy = f.CausedBy.ID
		}
		if at, drawn := seats[f]; drawn {
			listed.Seat = &at
		}
		listed.Lanes, listed.Own = lanesOfFinding(f, scopes[i], lanes)
		d.Findings = append(d.Findings, listed)
	}
}

// lanesOfFinding gives the lanes that have a part in a finding, and the first of its own, or -1.
func lanesOfFinding(f *diagnose.Finding, objects scope.Set, lanes map[scope.Object][]int) (all []int, first int) {
	const mostLanes = 200
	all = []int{}
	for object := range objects {
		all = append(all, lanes[object]...)
	}
	own := lanes[scope.Object{Host: f.Host, Sort: scope.Thread, ID: f.TID}]
	if f.Connection != nil {
		own = lanes[scope.Object{Host: f.Host, Sort: scope.Connection, ID: f.Connection.Conn}]
	} else if f.QP != nil {
		own = slices.Concat(own, lanes[qpKey(f.Host, f.QP.Device, f.QP.QPN).Object])
	}
	if slices.Sort(all); len(all) > mostLanes {
		all = slices.Compact(slices.Sorted(slices.Values(slices.Concat(own, all[:mostLanes]))))
	}
	if len(own) == 0 {
		return all, -1
	}
	return all, slices.Min(own)
}

// encode compresses the data into text that is inert in a page.
func (d *data) encode() (string, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(d), zip.Close())
	return base64.URLEncoding.EncodeToString(packed.Bytes()), err
}
