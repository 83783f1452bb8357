package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
)

// Rank is a host or a pair of QPs, and the stalls that it caused.
type Rank struct {
	Name   string
	Stalls int
	Total  time.Duration
	// Consequent is the part of Total that others spent waiting on those stalls.
	Consequent time.Duration
}

// charges sums findings up by where their root causes lie.
type charges struct{ hosts, pairs map[string]Rank }

func newCharges() charges { return charges{map[string]Rank{}, map[string]Rank{}} }

// add charges a finding, or with -1 takes that back.
func (c charges) add(f *Finding, sign int) {
	charge := func(ranks map[string]Rank, name string) {
		rank, length := ranks[name], time.Duration(sign)*f.Duration
		if f.CausedBy != nil {
			rank.Consequent += length
		}
		ranks[name] = Rank{name, rank.Stalls + sign, rank.Total + length, rank.Consequent}
	}
	root := cmp.Or(f.CausedBy, f)
	if root.Culprit != nil {
		charge(c.hosts, root.Culprit.Name)
	}
	if root.QP != nil && (root.rule.OnTheWire || root.rule.Class == rules.Benign) {
		charge(c.pairs, namePair(root.stall.Job.Job, root))
	}
}

func (r *Report) rank() {
	all := newCharges()
	maps.Copy(all.hosts, r.foldedCharges.hosts)
	maps.Copy(all.pairs, r.foldedCharges.pairs)
	for _, f := range r.Findings {
		all.add(f, 1)
	}
	r.HostRanking, r.PairRanking = sortRanks(all.hosts), sortRanks(all.pairs)
}

func namePair(job *merge.Job, f *Finding) string {
	ours := fmt.Sprint(f.Host.Name, " ", fact.QueueOf(merge.End{Host: f.Host, QP: f.QP}))
	peer, traced := job.Peer(f.QP)
	if !traced {
		return ours + " <-> " + fact.PeerOf(job, f.QP).Address()
	}
	theirs := fmt.Sprint(peer.Host.Name, " ", fact.QueueOf(peer))
	return min(ours, theirs) + " <-> " + max(ours, theirs)
}

func sortRanks(ranks map[string]Rank) []Rank {
	sorted := slices.Collect(maps.Values(ranks))
	slices.SortFunc(sorted, func(x, y Rank) int { return cmp.Or(cmp.Compare(y.Total, x.Total), cmp.Compare(x.Name, y.Name)) })
	return sorted
}
