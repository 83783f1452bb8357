package diagnose

import (
	"cmp"
	"fmt"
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

// rank charges each finding to where its root cause lies.
func (r *Report) rank() {
	hosts, pairs := map[string]*Rank{}, map[string]*Rank{}
	charge := func(ranks map[string]*Rank, name string, f *Finding) {
		if ranks[name] == nil {
			ranks[name] = &Rank{Name: name}
		}
		ranks[name].Stalls++
		ranks[name].Total += f.Duration
		if f.CausedBy != nil {
			ranks[name].Consequent += f.Duration
		}
	}
	for _, f := range r.Findings {
		root := cmp.Or(f.CausedBy, f)
		if root.Culprit != nil {
			charge(hosts, root.Culprit.Name, f)
		}
		if root.QP != nil && (root.rule.OnTheWire || root.rule.Class == rules.Benign) {
			charge(pairs, r.namePair(root), f)
		}
	}
	r.HostRanking, r.PairRanking = sortRanks(hosts), sortRanks(pairs)
}

func (r *Report) namePair(f *Finding) string {
	ours := fmt.Sprint(f.Host.Name, " ", fact.QueueOf(merge.End{Host: f.Host, QP: f.QP}))
	peer, traced := r.Job.Peer(f.QP)
	if !traced {
		return ours + " <-> " + fact.PeerOf(r.Job, f.QP).Address()
	}
	theirs := fmt.Sprint(peer.Host.Name, " ", fact.QueueOf(peer))
	return min(ours, theirs) + " <-> " + max(ours, theirs)
}

func sortRanks(ranks map[string]*Rank) []Rank {
	var sorted []Rank
	for _, rank := range ranks {
		sorted = append(sorted, *rank)
	}
	slices.SortFunc(sorted, func(x, y Rank) int { return cmp.Or(cmp.Compare(y.Total, x.Total), cmp.Compare(x.Name, y.Name)) })
	return sorted
}
