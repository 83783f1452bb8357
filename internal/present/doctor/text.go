package doctor

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/rules"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

const (
	lineWidth  = 100
	labelWidth = 14
)

// page is a list of labelled rows, wrapped to the line's width.
type page struct{ strings.Builder }

func (p *page) heading(title string) {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
	fmt.Fprintln(p, title)
}

// row joins the parts that are not empty. It writes nothing if they all are.
func (p *page) row(label string, parts ...string) {
	words := strings.Fields(strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ", "))
	for len(words) > 0 {
		line := fmt.Sprintf("  %-*s %s", labelWidth, label, words[0])
		for words = words[1:]; len(words) > 0 && len(line)+1+len(words[0]) <= lineWidth; words = words[1:] {
			line += " " + words[0]
		}
		fmt.Fprintln(p, line)
		label = ""
	}
}

// WriteText prints the report for a person, ending with what needs doing.
func (r *Report) WriteText(w io.Writer) error {
	var p page
	p.heading("Host " + r.Host.Name)
	p.row("kernel", r.Host.Kernel, r.Host.Architecture, r.Host.Distribution)
	p.row("rdma-core", r.Host.RDMACore)
	p.row("vendor stack", r.Host.VendorStack)
	for _, check := range r.Checks {
		if check.Status == OK {
			p.row(check.Name, check.Detail)
		}
	}
	r.writeProbes(&p)
	for i := range r.Host.Devices {
		writeDevice(&p, &r.Host.Devices[i], r.Coverage[i])
	}
	r.writeChecks(&p, Warning, "Warnings")
	r.writeChecks(&p, Problem, "Problems")
	if r.Ready {
		p.heading("Ready to record.")
	}
	_, err := io.WriteString(w, p.String())
	return err
}

func (r *Report) writeProbes(p *page) {
	if len(r.Probes) == 0 {
		p.row("probes", "not tried, so the causes below are what would be seen if they all attached")
		return
	}
	p.heading("Probes")
	var groups []string
	for _, probe := range r.Probes {
		if !slices.Contains(groups, probe.Group) {
			groups = append(groups, probe.Group)
		}
	}
	for _, group := range groups {
		p.row(group, r.describeGroup(group))
	}
}

func (r *Report) describeGroup(group string) string {
	var methods, reasons []string
	attached, needed := 0, 0
	for _, probe := range r.Probes {
		switch {
		case probe.Group != group:
		case probe.Unneeded:
			reasons = append(reasons, probe.Problem)
		case probe.Method == "":
			needed++
		default:
			attached, needed = attached+1, needed+1
			methods = append(methods, probe.Method)
		}
	}
	switch {
	case needed == 0:
		return "not needed: " + distinct(reasons)
	case attached == 0:
		return fmt.Sprintf("none of %d attached", needed)
	default:
		return fmt.Sprintf("%d of %d attached (%s)", attached, needed, distinct(methods))
	}
}

func distinct(words []string) string {
	return strings.Join(slices.Compact(slices.Sorted(slices.Values(words))), ", ")
}

func writeDevice(p *page, device *facts.Device, coverage Coverage) {
	p.heading("Device " + device.Name)
	p.row("driver", device.Driver)
	p.row("adapter", device.Adapter, device.Board)
	p.row("firmware", device.Firmware)
	if pci := device.PCI; pci != nil {
		p.row("PCI", pci.Address, pci.ID, pci.Link)
		p.row("local CPUs", pci.LocalCPUs)
	}
	var placement []string
	for _, irq := range device.IRQs {
		placement = append(placement, fmt.Sprintf("%d>%s", irq.Number, irq.CPUs))
	}
	p.row("IRQ>CPU", strings.Join(placement, " "))
	for _, port := range device.Ports {
		p.row(fmt.Sprintf("port %d", port.Number), port.State, port.LinkLayer, port.Rate, port.Interface,
			unlessZero("LID", port.LID), unlessZero("MTU", port.MTU))
		p.row("flow control", port.DescribeFlowControl())
	}
	p.row("can confirm", names(coverage.Confirmed)...)
	p.row("likely at best", names(coverage.Likely)...)
	p.row("with --calls", names(coverage.WithCalls)...)
	p.row("cannot see", names(coverage.Unseen)...)
}

func unlessZero(label string, value int64) string {
	if value == 0 {
		return ""
	}
	return fmt.Sprintf("%s %d", label, value)
}

func names(causes []rules.Cause) []string {
	var words []string
	for _, cause := range causes {
		words = append(words, string(cause))
	}
	return words
}

func (r *Report) writeChecks(p *page, status Status, title string) {
	for _, check := range r.Checks {
		if check.Status != status {
			continue
		}
		if title != "" {
			p.heading(title)
			title = ""
		}
		p.row(check.Name, check.Detail)
		p.row("", "Fix: "+check.Remedy)
	}
}
