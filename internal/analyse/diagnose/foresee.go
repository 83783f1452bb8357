package diagnose

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Foresee gives the most confidence that a recording with this header could have in a cause on a device.
// It gives None where the cause would go unseen.
func Foresee(meta event.Meta, device int64, rule *rules.Rule) Confidence {
	return bestOn(model.Foresee(meta), device, rule, model.Span{})
}

// Sees is Foresee for the recordings of a report, on the device where they saw least.
func (r *Report) Sees(rule *rules.Rule) Confidence {
	least := Confirmed
	for _, host := range r.Job.Hosts {
		for _, device := range devicesUsed(host) {
			if best := bestOn(host.Summary, device, rule, model.Instant(host.Start)); best == None || least == Confirmed {
				least = best
			}
		}
	}
	return least
}

func bestOn(recording *model.Summary, device int64, rule *rules.Rule, span model.Span) Confidence {
	worst := func(signals []model.Signal) model.Level {
		level := model.Exact
		for _, signal := range signals {
			level = min(level, recording.Sight(model.DeviceSubject(device), signal, span).Level)
		}
		return level
	}
	switch level := worst(rule.Needs); {
	case level == model.Exact || level == model.Counted && rule.Confirms != nil && worst(rule.Confirms) == model.Exact:
		return Confirmed
	case level > model.Unseen || rule.Infers != nil && worst(rule.Infers) > model.Unseen:
		return Likely
	}
	return None
}
