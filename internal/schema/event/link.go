package event

import "github.com/rdmatrace/rdmatrace/trace"

// The kinds that tell of a port's pauses, discards, link and PCIe bus.
const (
	KindLinkCounter trace.Kind = 120
	KindLinkReading trace.Kind = 121
)

// LinkCounter is a step of such a counter. Its text is the counter's name.
type LinkCounter struct {
	Device int64 `json:"device"`
	Port   int64 `json:"port"`
	Delta  int64 `json:"delta"`
	// PreviousAge is from the start of the previous reading: the step lies in that window.
	PreviousAge int64 `json:"previous_age_ns"`
}

// LinkReading says that every step up to now has its event. Most readings have none of these.
type LinkReading struct {
	Device int64 `json:"device"`
	Port   int64 `json:"port"`
	// Sees has the bits of driver.LinkMeaning whose counters were all read, and could still rise.
	Sees int64 `json:"sees"`
}

func (LinkCounter) Kind() trace.Kind { return KindLinkCounter }
func (LinkReading) Kind() trace.Kind { return KindLinkReading }
