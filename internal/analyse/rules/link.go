package rules

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
)

// This file says what a connection's ports counted beside a stall. That names no cause.

// PortName is a port of a traced host.
type PortName struct {
	Host   string `json:"host"`
	Device string `json:"device"`
	Port   int64  `json:"port"`
}

func portOf(end merge.End) PortName {
	return PortName{end.Host.Name, end.QP.DeviceName, cmp.Or(end.QP.Attr.Port, 1)}
}

func (p PortName) name(t *fact.Text) string {
	return fmt.Sprintf("%s port %d%s", p.Device, p.Port, t.On(p.Host))
}

// linkSigns are in the order in which they explain a loss. Each has what to do about it at a port.
var linkSigns = []struct {
	meanings driver.LinkMeaning
	sign     fact.Phrase
	advice   string
}{
	{driver.Flaps, fact.NewPhrase("link-flaps", "link flaps"), "Start with the link of %s, which went down or retrained: its cable, transceivers and switch port."},
	{driver.Damage, fact.NewPhrase("crc-errors", "CRC or symbol errors"), "Start with the cable and transceivers of %s, and its FEC mode."},
	{driver.Discards, fact.NewPhrase("discards", "discards"), "Start with %s, which dropped packets itself."},
	{driver.PCIe, fact.NewPhrase("pcie", "PCIe stalls or errors"), "Start with the PCIe slot of %s."},
	{driver.PausedFor | driver.PausingFor | driver.Pauses, fact.NewPhrase("pauses", "pauses"), ""},
}

// LinkCounted is what a port's counters did in the readings around a stall.
type LinkCounted struct {
	PortName
	Rose []LinkRise `json:"rose"`
	// Flat is what would have been seen, and was not.
	Flat []fact.Phrase `json:"flat"`
	// Window is from the reading before the first rise to the one after the last.
	Window time.Duration `json:"window_ns,omitempty"`

	rose driver.LinkMeaning
}

// LinkRise is one counter's. The pause times are in microseconds.
type LinkRise struct {
	Sign    fact.Phrase `json:"sign"`
	Counter string      `json:"counter"`
	Delta   int64       `json:"delta"`
}

// besideIt has a fact for each end's port that has such counters. It leaves some meanings out.
func besideIt(job *evidence.Job, sender merge.End, span model.Span, without driver.LinkMeaning) (facts Facts) {
	for _, end := range job.Ends(sender) {
		local := evidence.OnClockOf(end.Host, sender.Host, span)
		if sight := evidence.SightOf(end, model.LinkCounters, local); sight.Level > model.Unseen {
			facts = append(facts, linkCounted(end, local, sight.Whole(), without))
		}
	}
	return facts
}

func linkCounted(end merge.End, span model.Span, whole bool, without driver.LinkMeaning) LinkCounted {
	// A packet is lost just before its sender is seen to stop.
	const lead = 5 * time.Millisecond
	f, class := LinkCounted{PortName: portOf(end), Rose: []LinkRise{}, Flat: []fact.Phrase{}}, end.Host.ClassOf(end.QP)
	steps := end.Host.LinkSteps(end.QP, model.Span{Start: span.Start - int64(lead), End: span.End})
	sees, _ := end.Host.LinkSees(end.QP, span)
	var window model.Span
	for _, kind := range linkSigns {
		meanings := kind.meanings &^ without
		for _, step := range steps {
			if step.Meaning&meanings == 0 || class != nil && step.Priority != driver.AllPriorities && step.Priority != class.Priority {
				continue
			}
			if f.rose == 0 {
				window = step.Span
			}
			f.rose, window = f.rose|step.Meaning, model.Span{Start: min(window.Start, step.Start), End: max(window.End, step.End)}
			if i := slices.IndexFunc(f.Rose, func(r LinkRise) bool { return r.Counter == step.Name }); i >= 0 {
				f.Rose[i].Delta += step.Delta
			} else {
				f.Rose = append(f.Rose, LinkRise{kind.sign, step.Name, step.Delta})
			}
		}
		if whole && sees&meanings != 0 && f.rose&meanings == 0 {
			f.Flat = append(f.Flat, kind.sign)
		}
	}
	f.Window = window.Duration()
	return f
}

func (f LinkCounted) Tell(t *fact.Text) {
	var rose, flat []string
	advice := ""
	for _, kind := range linkSigns {
		var rises []string
		for _, rise := range f.Rose {
			if rise.Sign == kind.sign {
				rises = append(rises, rise.String())
			}
		}
		if rises != nil {
			rose, advice = append(rose, fmt.Sprintf("%v (%s)", kind.sign, strings.Join(rises, ", "))), cmp.Or(advice, kind.advice)
		} else if slices.Contains(f.Flat, kind.sign) {
			flat = append(flat, "no "+kind.sign.String())
		}
	}
	switch {
	case rose == nil && flat == nil:
		t.Show("The discard and link counters of %s were not read throughout.", f.name(t))
	case rose == nil:
		t.Show("Nothing moved beside it at %s: %s.", f.name(t), strings.Join(flat, ", "))
	default:
		t.Show("In the %s around it, %s counted %s.", units.Duration(f.Window), f.name(t), strings.Join(append(rose, flat...), ", "))
	}
	if advice != "" {
		t.Advice = strings.TrimSpace(fmt.Sprintf(advice, f.name(t)) + " " + t.Advice)
	}
}

func (r LinkRise) String() string {
	if driver.LinkCounters()[r.Counter].Meaning&(driver.PausedFor|driver.PausingFor) != 0 {
		return r.Counter + " +" + units.Duration(time.Duration(r.Delta)*time.Microsecond)
	}
	return fmt.Sprintf("%s %+d", r.Counter, r.Delta)
}

// whereLost is what the ports and their settings say of packets that got no answer, although nothing was wrong with the peer.
func whereLost(job *evidence.Job, sender merge.End, span model.Span) Facts {
	facts := besideIt(job, sender, span, 0)
	for _, end := range job.Ends(sender) {
		overrun := func(f fact.Fact) bool {
			counted, is := f.(LinkCounted)
			return is && counted.PortName == portOf(end) && counted.rose&(driver.Discards|driver.PCIe|driver.PausingFor) != 0
		}
		if slices.ContainsFunc(facts, overrun) {
			facts = append(facts, slowBusOf(end)...)
		}
		facts = append(facts, lossyClassOf(end)...)
	}
	return facts
}

// sawNoPauses reports whether pause time on a QP's own port would have been seen throughout a span, and none was at either end.
func sawNoPauses(job *evidence.Job, sender merge.End, span model.Span) bool {
	return evidence.SightOf(sender, model.PauseTime, span).Whole() && job.PausesOf(sender, span) == nil &&
		(sender.Host.ClassOf(sender.QP) != nil || !slices.ContainsFunc(sender.Host.LinkSteps(sender.QP, span), (*model.LinkStep).IsPauseTime))
}
