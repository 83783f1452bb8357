package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Coverage says what a recording could and could not see.
type Coverage struct {
	Host *merge.Host
	// Trace reads like "trace 2", and is empty for a machine's only trace.
	Trace string
	// Seen and Unseen are short sentences.
	Seen, Unseen []string
}

func coverageOf(host *merge.Host, sawAllWaits bool) Coverage {
	c := Coverage{Host: host}
	c.describeProbes()
	for _, device := range devicesUsed(host) {
		c.describeDevice(device)
	}
	c.describeQueues()
	c.describeSpells()
	if host.Meta.StallsOnly {
		c.Seen = append(c.Seen, "Detail was kept only around stalls; the histograms count everything.")
	}
	if sentence := pollingSentence(host); sentence != "" {
		c.Seen = append(c.Seen, sentence)
	}
	c.describeSilentPosters()
	c.describeLosses()
	for _, note := range host.Notes {
		list := &c.Unseen
		if note.Topic == event.TopicCallsSeen {
			list = &c.Seen
		} else if note.Topic == event.TopicDataPathHidden && host.Hiding(note.PID).Topic != note.Topic {
			continue
		}
		if note.Text != "" {
			*list = append(*list, strings.TrimSuffix(note.Text, ".")+".")
		}
	}
	for _, warning := range host.Warnings {
		c.Unseen = append(c.Unseen, strings.ToUpper(warning[:1])+warning[1:]+".")
	}
	// A device that was made again has the same name, and so the same sentences.
	c.Seen, c.Unseen = withoutRepeats(c.Seen), withoutRepeats(c.Unseen)
	if sawAllWaits && len(c.Unseen) == 0 && len(host.QPs) > 0 {
		c.Seen = append(c.Seen, "Nothing is missing, so all causes can be confirmed.")
	}
	return c
}

func withoutRepeats(sentences []string) []string {
	said := map[string]bool{}
	return slices.DeleteFunc(sentences, func(sentence string) (repeat bool) {
		repeat, said[sentence] = said[sentence], true
		return repeat
	})
}

func (c *Coverage) describeProbes() {
	var attached, needed int
	var problems []string
	hooks := map[string][]string{}
	for _, probe := range c.Host.Meta.Probes {
		switch {
		case probe.Method != "":
			attached++
			needed++
		case !probe.Unneeded:
			needed++
			if hooks[probe.Problem] == nil {
				problems = append(problems, probe.Problem)
			}
			hooks[probe.Problem] = append(hooks[probe.Problem], fmt.Sprintf("%s (%s)", probe.Hook, probe.Group))
		}
	}
	for _, problem := range problems {
		which := "The probe on " + hooks[problem][0]
		if others := len(hooks[problem]) - 1; others > 0 {
			which += " and " + units.Count(others, "other")
		}
		c.Unseen = append(c.Unseen, fmt.Sprintf("%s did not attach: %s.", which, problem))
	}
	c.Seen = append(c.Seen, fmt.Sprintf("%d of %d probes attached on kernel %s; %s, %d lost.",
		attached, needed, c.Host.Meta.Host.Kernel, units.Count(c.Host.Events, "event"), c.Host.LostEvents))
}

func (c *Coverage) describeSpells() {
	host := c.Host
	if !host.Meta.HasSpells() {
		return
	}
	attached := "were never attached"
	if whole := (model.Span{Start: host.Start, End: host.End}); len(model.During(host.Spells, whole)) > 0 {
		attached = "were attached for only " + units.Duration(whole.CoveredBy(host.Spells))
	}
	c.Unseen = append(c.Unseen, fmt.Sprintf("Single events and wake-ups, and sleeps that timeouts keep breaking, between spells: the watch's detailed probes %s.", attached))
	for _, device := range devicesUsed(host) {
		if host.DriverOf(device).TransportProbes != "" {
			c.Unseen = append(c.Unseen, host.DeviceName(device)+": between spells, a failed work request that no counter shows, if its QP is destroyed at once.")
		}
	}
}

func devicesUsed(host *merge.Host) (devices []int64) {
	for _, qp := range host.QPs {
		if !slices.Contains(devices, qp.Device) {
			devices = append(devices, qp.Device)
		}
	}
	return devices
}

// levelOn is the most that a recording could see of a signal on a device.
func levelOn(host *merge.Host, device int64, signal model.Signal) model.Level {
	return host.Sight(model.DeviceSubject(device), signal, model.Instant(host.Start)).Level
}

func seesRetries(host *merge.Host, device int64) bool {
	return min(levelOn(host, device, model.RNRWaits), levelOn(host, device, model.Resends)) > model.Unseen
}

func (c *Coverage) describeDevice(device int64) {
	host := c.Host
	name := host.DeviceName(device)
	switch title := fmt.Sprintf("%s (%s)", name, host.DriverName(device)); {
	case host.Sight(model.DeviceSubject(device), model.Resends, model.Instant(host.Start)).Gap == model.GapNewDevice:
		c.Unseen = append(c.Unseen, name+": its retries and completions, since it was not listed when the recording began.")
		return
	case !host.Meta.HasSpells() && levelOn(host, device, model.Completions) > model.Unseen:
		c.Seen = append(c.Seen, title+": every completion and retry, for each QP.")
		return
	case seesRetries(host, device):
		c.describeCounters(title, device)
	default:
		c.Unseen = append(c.Unseen, title+": retries, since none of its counters is known to show them.")
	}
	unseen, read := "completions and their status", readsQueuesOf(host, device)
	if read {
		unseen = "single completions, and pauses that fall between two readings"
	} else if levelOn(host, device, model.Calls) == model.Unseen {
		unseen += ", and arming (--calls shows it)"
	}
	if levelOn(host, device, model.DeliveryPath) == model.Exact {
		unseen += "; delivery is timed from the interrupt"
	}
	c.Unseen = append(c.Unseen, fmt.Sprintf("%s: %s.", name, unseen))
	if levelOn(host, device, model.WorkErrors) == model.Unseen {
		c.Unseen = append(c.Unseen, name+": a failed work request whose QP is destroyed at once, since no counter shows it.")
	} else if host.DriverOf(device).FirstFlushIsError && !read {
		c.Unseen = append(c.Unseen, name+": a failure with no counter of its own, if the program at once disconnects: it counts as a flush would.")
	}
}

func (c *Coverage) describeCounters(title string, device int64) {
	host := c.Host
	var own int
	for _, qp := range host.QPs {
		if qp.Device == device && qp.EverCounted() {
			own++
		}
	}
	counted, limit := "retries and failures", "those causes are at most likely"
	if readsQueuesOf(host, device) {
		counted, limit = "retries", "a retry is at most likely unless the queues bear it out"
	}
	sentence := fmt.Sprintf("%s: %s only by counters, read every %s. ", title, counted, units.Duration(time.Duration(host.Meta.CounterPeriod)))
	if own > 0 {
		sentence += fmt.Sprintf("%s had counters of their own, which can confirm those causes. For other QPs, %s.", units.Count(own, "QP"), limit)
	} else {
		sentence += "They are the port's, so " + limit + "."
	}
	c.Seen = append(c.Seen, sentence)
	for _, port := range host.Ports {
		if port.Device == device && host.IsLate(int64(port.LongestGap())) {
			c.Unseen = append(c.Unseen, fmt.Sprintf("%s: when exactly the counters of port %d rose, since readings came up to %s apart.",
				host.DeviceName(device), port.Number, units.Duration(port.LongestGap())))
		}
	}
}

func (c *Coverage) describeLosses() {
	var totals []model.Loss
	for _, loss := range c.Host.Losses {
		if i := slices.IndexFunc(totals, func(total model.Loss) bool { return total.Reason == loss.Reason }); i >= 0 {
			totals[i].Count += loss.Count
		} else {
			totals = append(totals, loss)
		}
	}
	for _, total := range totals {
		c.Unseen = append(c.Unseen, fmt.Sprintf("%s lost (%v). Nothing that they touch is confirmed or ruled out.", units.Count(total.Count, "event"), total.Reason))
	}
	if long := slices.DeleteFunc(slices.Clone(c.Host.Absences), func(s model.Span) bool { return s.Duration() < notableAbsence }); len(long) > 0 {
		c.Unseen = append(c.Unseen, fmt.Sprintf("CQs and stacks for %s, while the recorder itself did not run.",
			units.Duration(model.Span{Start: c.Host.Start, End: c.Host.End}.CoveredBy(long))))
	}
}
