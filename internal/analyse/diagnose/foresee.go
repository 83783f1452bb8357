package diagnose

import (
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Foresee gives the most confidence that a recording with this header could have in a cause on a device.
// It gives None where the cause would go unseen.
func Foresee(meta event.Meta, device int64, rule *rules.Rule) Confidence {
	recording := model.Foresee(meta)
	worst := func(signals []model.Signal) model.Level {
		level := model.Exact
		for _, signal := range signals {
			level = min(level, recording.Sight(model.DeviceSubject(device), signal, model.Span{}).Level)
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
