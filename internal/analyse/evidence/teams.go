package evidence

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// This file finds the processes that are one parallel job. A client that thinks and a server that is late look the same
// from their queues, but the ranks of a job go in step: one that keeps the others waiting holds the job up.

type team struct {
	// members are in order of rank.
	members []*Party
	onHost  map[string][]*Party
	ranks   map[int64]bool
	life    model.Span
}

// numbered is false of a team that no launcher vouches for.
func (t *team) numbered() bool { return len(t.ranks) > 0 }

// hasHoles reports whether some rank below the highest was not traced.
func (t *team) hasHoles() bool {
	return t.numbered() && *t.members[len(t.members)-1].Rank != int64(len(t.members)-1)
}

func formTeams(all []*Party) {
	// So many jobs of one program may run at once, and still have their unconnected parts joined.
	const concurrentJobs = 8
	byProgram, seen := map[string][]*team{}, map[*Party]bool{}
	var teams []*team
	for _, p := range all {
		if seen[p] {
			continue
		}
		t := newTeam(connectedTo(p, seen))
		if t == nil {
			continue
		}
		// Ranks connect lazily, or through shared memory, or by QPs that are hidden.
		same := byProgram[p.Comm]
		same = same[max(0, len(same)-concurrentJobs):]
		if i := slices.IndexFunc(same, t.complements); i >= 0 {
			same[i].absorb(t)
		} else {
			byProgram[p.Comm], teams = append(same, t), append(teams, t)
		}
	}
	for _, t := range teams {
		slices.SortStableFunc(t.members, byRank)
		for _, p := range t.members {
			p.team, t.onHost[p.Host.Name] = t, append(t.onHost[p.Host.Name], p)
		}
	}
}

// connectedTo gathers the ranks that QPs lead to from a rank, or the processes of one program from one that has none.
func connectedTo(first *Party, seen map[*Party]bool) []*Party {
	found := []*Party{first}
	seen[first] = true
	for i := 0; i < len(found); i++ {
		for _, l := range found[i].links {
			if p := l.peer; p != nil && !seen[p] && (p.Rank != nil) == (first.Rank != nil) && (p.Rank != nil || p.Comm == first.Comm) {
				found, seen[p] = append(found, p), true
			}
		}
	}
	return found
}

// newTeam gives nil for processes that are no team. With no ranks, it takes copies of a program that form a ring or a mesh.
func newTeam(members []*Party) *team {
	t := &team{members: members, onHost: map[string][]*Party{}, ranks: map[int64]bool{}, life: members[0].life()}
	for _, p := range members {
		t.life = hull(t.life, p.life())
		if p.Rank == nil {
			if len(filter(p.links, func(l *link) bool { return l.peer != nil && l.peer.Comm == p.Comm })) < 2 {
				return nil
			}
		} else if t.ranks[*p.Rank] {
			// A client and a server that were each launched as a job.
			return nil
		} else {
			t.ranks[*p.Rank] = true
		}
	}
	return t
}

func hull(x, y model.Span) model.Span {
	return model.Span{Start: min(x.Start, y.Start), End: max(x.End, y.End)}
}

func (t *team) complements(other *team) bool {
	slack := int64(merge.ErrorBetween(t.members[0].Host, other.members[0].Host))
	return t.numbered() && other.numbered() && t.life.Start-slack <= other.life.End && other.life.Start-slack <= t.life.End &&
		!slices.ContainsFunc(t.members, func(p *Party) bool { return other.ranks[*p.Rank] })
}

func (t *team) absorb(other *team) {
	t.members, t.life = append(t.members, other.members...), hull(t.life, other.life)
	for rank := range other.ranks {
		t.ranks[rank] = true
	}
}
