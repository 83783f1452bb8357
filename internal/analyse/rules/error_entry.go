package rules

import (
	"fmt"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// ErrorEntry is what a vendor asks first about a failed work request.
type ErrorEntry struct {
	// Status is an enum ibv_wc_status, and VendorSyndrome is ibv_wc's vendor_err.
	Status         int64  `json:"status"`
	VendorSyndrome int64  `json:"vendor_syndrome"`
	Request        string `json:"request"`
	// From is the QP's own address, and To the one that it points at.
	From fact.Peer `json:"from"`
	To   fact.Peer `json:"to"`
	// Older is true if it lay in the CQ before the recording began.
	Older bool `json:"older"`
}

func errorEntry(job *evidence.Job, end merge.End, entry *event.ErrorEntry) ErrorEntry {
	return ErrorEntry{int64(entry.Status), entry.Vendor, entry.Request.String(), fact.AddressOf(end), fact.PeerOf(job.Job, end.QP), entry.Existing != 0}
}

func (f ErrorEntry) Tell(t *fact.Text) {
	ends := "on " + f.From.Address()
	if f.To.QPN != 0 {
		ends = fmt.Sprintf("between %s and %s", f.From.Address(), f.To.Address())
	}
	t.Show("Its entry in the CQ has status %d and vendor syndrome %d (%#x), for the %s %s.", f.Status, f.VendorSyndrome, f.VendorSyndrome, f.Request, ends)
	if f.Older {
		t.Show("The entry was there when the recording began, so the failure is older than shown.")
	}
}
