package diagnose

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// docket gathers the findings of a job's views, each stall once, and only those of the window.
type docket struct {
	folder
	job *merge.Job
	// hanging holds the stalls that outlasted a stretch of a watch, and may go on in the next.
	hanging map[subjectKey]*Finding
	parties map[programKey]*evidence.Party
}

type programKey struct {
	host, boot, comm string
	pid              int64
}

// subjectKey is the same for a subject in every view.
type subjectKey struct {
	host             string
	kind             model.SubjectKind
	pid, tid         int64
	device, qpn, cID int64
}

func subjectOf(f *Finding) subjectKey {
	s := f.stall
	key := subjectKey{host: f.Host.Name, kind: s.Kind, pid: s.PID}
	switch {
	case s.Kind == model.OfThread:
		key.tid = s.TID
	case s.Connection != nil:
		key.cID = s.Connection.Conn
	case s.QP != nil:
		key.device, key.qpn = s.QP.Device, s.QP.QPN
	}
	return key
}

func newDocket(job *merge.Job) *docket {
	return &docket{
		folder: folder{folded: map[kind]*Repeats{}, charges: newCharges()},
		job:    job, hanging: map[subjectKey]*Finding{}, parties: map[programKey]*evidence.Party{},
	}
}

// hear judges one view.
func (d *docket) hear(view merge.View) (needs merge.Needs) {
	gathered := evidence.Gather(view.Job)
	findings := findingsOf(gathered)
	hung := map[subjectKey]*Finding{}
	for _, f := range findings {
		f.party = d.partyOf(f)
		switch place := view.Place(f.Host, f.stall.End); {
		case place > 0:
			needs.Unfinished = append(needs.Unfinished, f.Start)
		case place == 0 && f.inWindow() && d.isNew(f):
			if f.outlasts = f.Ongoing && f.Host.End-f.stall.End < int64(model.Margin); f.outlasts && f.Host.Watched() {
				hung[subjectOf(f)] = f
			}
			d.listed = append(d.listed, f)
		}
	}
	for key, f := range hung {
		d.hanging[key] = f
	}
	if d.listed = slices.DeleteFunc(d.listed, func(f *Finding) bool { return f.unlisted }); !d.job.InMemory {
		d.trim()
	}
	// Words cost more than verdicts do, so only what may be shown gets them.
	for _, f := range d.listed {
		for _, shown := range []*Finding{f, f.CausedBy} {
			if shown != nil && !shown.explained {
				shown.explain(d.job.SeveralMachines())
			}
		}
	}
	if view.Only {
		return needs
	}
	for _, f := range d.listed {
		needs.Moments = append(needs.Moments, f.Start, f.span().Middle(), f.End())
	}
	slices.Sort(needs.Moments)
	gathered.Release()
	return needs
}

func (f *Finding) inWindow() bool { return f.stall.Touches(f.Host.Window) }

// partyOf gives a process the same party in every view.
func (d *docket) partyOf(f *Finding) *evidence.Party {
	p := f.party
	if p == nil {
		return nil
	}
	key := programKey{f.Host.Name, f.Host.Meta.Host.BootID, p.Comm, p.PID}
	if known := d.parties[key]; known == nil || !known.InTeam() && p.InTeam() {
		d.parties[key] = p
	}
	return d.parties[key]
}

// isNew is false of a stall that an earlier stretch has told of as well. Of two accounts the later has the
// whole length, and takes the other's place unless it knows less of the cause.
func (d *docket) isNew(f *Finding) bool {
	earlier := d.hanging[subjectOf(f)]
	switch {
	case !f.Host.Resumes() || f.stall.Start >= f.Host.Start:
		return true
	case f.stall.End < f.Host.Start:
		// It is only restated, without its evidence.
		return false
	case earlier == nil || earlier.unlisted || earlier.Host == f.Host || !f.Host.Continues(earlier.Host) || f.stall.Start > earlier.stall.End:
		return true
	case f.rule.Class < earlier.rule.Class || f.CausedBy == nil && earlier.CausedBy != nil:
		return false
	}
	earlier.unlisted, earlier.successor = true, f
	return true
}

// close gives the findings, with links that lead only to each other. A root is listed for the sake of its
// consequences, even if it was folded or lies outside the window.
func (d *docket) close() []*Finding {
	type stallKey struct {
		subjectKey
		start int64
	}
	listed, twins := map[*Finding]bool{}, map[stallKey]*Finding{}
	for _, f := range d.listed {
		if listed[f] = true; f.CausedBy == nil || twins[stallKey{subjectOf(f), f.Start}] == nil {
			twins[stallKey{subjectOf(f), f.Start}] = f
		}
	}
	// Another view may have made the finding that is listed for the same stall.
	find := func(f *Finding) *Finding {
		for f.successor != nil {
			f = f.successor
		}
		if listed[f] {
			return f
		}
		return twins[stallKey{subjectOf(f), f.Start}]
	}
	for _, f := range d.listed {
		root := f.CausedBy
		if root == nil {
			continue
		}
		if twin := find(root); twin != nil && twin.CausedBy == nil {
			f.CausedBy = twin
			continue
		}
		if repeats := d.folded[kindOf(root)]; root.inWindow() && repeats != nil && repeats.Count > 0 {
			d.count(root, -1)
		}
		d.listed, listed[root], twins[stallKey{subjectOf(root), root.Start}], root.successor = append(d.listed, root), true, root, nil
	}
	for _, f := range d.listed {
		var kept []*Finding
		for _, other := range f.WaitsOn {
			if other = find(other); other != nil {
				kept = append(kept, other)
			}
		}
		if f.WaitsOn = kept; kept == nil && f.CausedBy != nil {
			f.WaitsOn = []*Finding{f.CausedBy}
		}
	}
	d.assign()
	return d.listed
}
