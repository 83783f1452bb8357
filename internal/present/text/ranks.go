package text

import "github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"

// Of more places than mostFolds, the rarest are shown, and the commonest.
const mostFolds = 6

// folds shows each place in the program once, with the ranks that were there.
func (p printer) folds(folds []diagnose.Fold) {
	p.blank()
	for i, fold := range folds {
		switch {
		case i >= mostFolds-1 && i < len(folds)-1:
			if i == mostFolds-1 {
				p.line(plain, "  Ranks were at %d more places: --json has every stack.", len(folds)-mostFolds)
			}
			continue
		case fold.Count == 1:
			p.line(plain, "  Rank %s:", fold.Ranks)
		default:
			p.line(plain, "  Ranks %s (%d):", fold.Ranks, fold.Count)
		}
		for _, frame := range fold.Stack[:min(len(fold.Stack), mostFrames)] {
			p.line(faint, "         %v", frame)
		}
	}
}
