package rules

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// StaleRegistration is a registered buffer whose address holds other memory now. That alone is no fault: a registration
// cache keeps such a region until it next looks, and hands its key to nobody.
type StaleRegistration struct {
	Bytes int64 `json:"bytes"`
	// Spins is true if the thread was spinning on memory, as it does for a peer's write.
	Spins bool `json:"spins"`
}

// spinsBesideUnmapped leaves out a wait that the program got past: that write went to the right pages.
func spinsBesideUnmapped(s *evidence.Stall) bool {
	return s.PolledToTheEnd() && s.Poll.Doing == event.Spinning && s.UnmappedBy() != nil
}

func remarkOnUnmapped(s *evidence.Stall) Facts {
	if region := s.UnmappedBy(); region != nil && !spinsBesideUnmapped(s) {
		return Facts{StaleRegistration{Bytes: region.Bytes}}
	}
	return nil
}

func (f StaleRegistration) Tell(t *fact.Text) {
	if !f.Spins {
		t.LeaveOpen("that data went to the old pages of a registered buffer of %s, which the process has unmapped", units.Bytes(f.Bytes))
		return
	}
	t.Say("%s spun on memory, and its process has unmapped a buffer of %s that is still registered. "+
		"What a peer writes to that buffer lands in the old pages, where the process cannot see it.", t.Waiter(), units.Bytes(f.Bytes))
	t.Show("The region's pages are still pinned, and other memory is mapped at its address.")
	t.LeaveOpen("that the region is only left over in a registration cache, and the peer had not yet written")
	t.Advice = "Deregister a buffer before it is freed or unmapped. If a library caches registrations, check that its hooks on munmap work, or turn the cache off."
}
