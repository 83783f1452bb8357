package doctor

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// Coverage sorts the causes by the best that a recording on one device can say of them.
type Coverage struct {
	Device    string        `json:"device"`
	Confirmed []rules.Cause `json:"confirmed"`
	Likely    []rules.Cause `json:"likely"`
	// WithCalls needs record --calls.
	WithCalls []rules.Cause `json:"with_calls"`
	Unseen    []rules.Cause `json:"unseen"`
}

func (r *Report) coverageOf(device *facts.Device) Coverage {
	none := []rules.Cause{}
	c := Coverage{device.Name, none, none, none, none}
	// Any period says that queues, threads and links are sampled.
	plain := event.Meta{Host: r.Host, Probes: r.Probes, QueuePeriod: 1, ThreadPeriod: 1, LinkPeriod: 1}
	if len(r.Probes) == 0 {
		for _, group := range event.ProbeGroups {
			plain.Probes = append(plain.Probes, event.Probe{Group: group, Method: "assumed"})
		}
	}
	withCalls := plain
	withCalls.Calls = true
	for _, rule := range rules.All {
		list := &c.Unseen
		switch best := diagnose.Foresee(plain, device.Index, rule); {
		case rule.Class == rules.Unknown:
			continue
		case best == diagnose.Confirmed:
			list = &c.Confirmed
		case best == diagnose.Likely:
			list = &c.Likely
		case diagnose.Foresee(withCalls, device.Index, rule) != diagnose.None:
			list = &c.WithCalls
		}
		*list = append(*list, rule.Cause)
	}
	return c
}
