package diagnose

import (
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
)

// Variant is a finding that its group's longest cannot stand for.
type Variant struct {
	*Finding
	// Fix is its advice, unless the longest or an earlier variant has the same.
	Fix string
}

// Variants gives at most so many, in time order, and counts the rest. Those that need another fix are chosen first.
// All failures are variants, since those of one cause may still differ in every detail.
func (g *Group) Variants(most int) (variants []Variant, more int) {
	var alike []Variant
	// The advice for a blameless wait differs only in whom it names.
	mendable := !g.Consequence && (g.Cause.IsFailure() || g.Longest.rule.Class == rules.Fault)
	advised := map[string]bool{g.Longest.Advice: true, "": true}
	for _, f := range g.Findings {
		if !advised[f.Advice] && mendable {
			advised[f.Advice], variants = true, append(variants, Variant{f, f.Advice})
		} else if f != g.Longest && g.Cause.IsFailure() {
			alike = append(alike, Variant{Finding: f})
		}
	}
	variants = append(variants, alike...)
	more = max(len(variants)-most, 0)
	variants = variants[:len(variants)-more]
	if g.Cause.IsFailure() {
		more += g.Count - len(g.Findings)
	}
	slices.SortFunc(variants, func(x, y Variant) int { return x.ID - y.ID })
	return variants, more
}
