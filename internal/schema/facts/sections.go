package facts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"
)

// Section is a titled list of facts. Its text comes from a trace: escape it before showing it.
type Section struct {
	Title string `json:"title"`
	Rows  []Row  `json:"rows"`
}

// Row is one fact. A kernel message has no label.
type Row struct {
	Label string `json:"label"`
	Value string `json:"value"`
}

// Sections lays the host out for reading, leaving out what is unknown. closing may be nil.
func (h *Host) Sections(closing *Closing) []Section {
	sections := []Section{h.systemSection(), h.processorSection()}
	for i := range h.Devices {
		device := &h.Devices[i]
		sections = append(sections, device.section())
		for j := range device.Ports {
			port := &device.Ports[j]
			title := fmt.Sprintf("%s port %d", device.Name, port.Number)
			after := closing.port(device.Index, port.Number)
			sections = append(sections, port.section(title, after), port.counterSection(title, after))
		}
		sections = append(sections, device.irqSection())
	}
	sections = append(sections, h.moduleSection(), closing.messageSection())
	return slices.DeleteFunc(sections, func(s Section) bool { return len(s.Rows) == 0 })
}

func (s *Section) add(label, value string) {
	if value != "" {
		s.Rows = append(s.Rows, Row{label, value})
	}
}

func (s *Section) addNumber(label string, value int64) {
	if value != 0 {
		s.add(label, strconv.FormatInt(value, 10))
	}
}

func (h *Host) systemSection() Section {
	s := Section{Title: "System"}
	s.add("Host", h.Name)
	s.add("Distribution", h.Distribution)
	s.add("Kernel", h.Kernel)
	s.add("Architecture", h.Architecture)
	s.add("Boot options", strings.Join(h.KernelOptions, " "))
	s.add("rdma-core", h.RDMACore)
	s.add("Vendor stack", h.VendorStack)
	return s
}

func (h *Host) processorSection() Section {
	s := Section{Title: "Processors"}
	s.add("Model", h.CPUModel)
	s.addNumber("CPUs", int64(h.CPUs))
	for _, node := range h.NUMANodes {
		s.add(fmt.Sprintf("NUMA node %d", node.Number), "CPUs "+cmp.Or(node.CPUs, "none"))
	}
	s.add("Governor", strings.Join(h.Governors, ", "))
	s.add("Idle driver", h.IdleDriver)
	for _, state := range h.IdleStates {
		value := "exit takes " + time.Duration(state.ExitLatency).String()
		if state.Disabled {
			value += ", disabled"
		}
		s.add("Idle state "+state.Name, value)
	}
	return s
}

func (h *Host) moduleSection() Section {
	s := Section{Title: "Kernel modules"}
	for _, module := range h.Modules {
		origin := "came with the kernel"
		if module.OutOfTree {
			origin = "out of tree"
		}
		if module.Version != "" {
			origin = module.Version + ", " + origin
		}
		s.add(module.Name, origin)
		for _, name := range slices.Sorted(maps.Keys(module.Parameters)) {
			s.add(module.Name+"."+name, module.Parameters[name])
		}
	}
	return s
}

func (d *Device) section() Section {
	s := Section{Title: d.Name}
	s.add("Driver", d.Driver)
	s.add("Adapter", d.Adapter)
	s.add("Board", d.Board)
	s.add("Firmware", d.Firmware)
	s.add("Node GUID", d.NodeGUID)
	if d.PCI == nil {
		return s
	}
	s.add("PCI address", d.PCI.Address)
	s.add("PCI ID", d.PCI.ID)
	s.add("PCIe link", d.PCI.Link)
	if d.PCI.MaxLink != d.PCI.Link {
		s.add("PCIe link at best", d.PCI.MaxLink)
	}
	s.add("PCIe link of bridge "+d.PCI.Bridge, d.PCI.BridgeLink)
	if d.PCI.NUMANode >= 0 {
		s.add("NUMA node", strconv.FormatInt(d.PCI.NUMANode, 10))
	}
	s.add("Local CPUs", d.PCI.LocalCPUs)
	return s
}

func (d *Device) irqSection() Section {
	s := Section{Title: d.Name + " interrupts"}
	for _, irq := range d.IRQs {
		s.add(fmt.Sprintf("IRQ %d", irq.Number), fmt.Sprintf("%s on CPU %s", irq.Name, irq.CPUs))
	}
	return s
}

func (p *Port) section(title string, after *Port) Section {
	s := Section{Title: title}
	s.add("State", p.State)
	if after != nil && after.State != p.State {
		s.add("State at the end", after.State)
	}
	s.add("Physical state", p.PhysicalState)
	s.add("Link layer", p.LinkLayer)
	s.add("Rate", p.Rate)
	s.addNumber("MTU", p.MTU)
	s.add("Interface", p.Interface)
	s.addNumber("Interface MTU", p.InterfaceMTU)
	s.add("Flow control", p.DescribeFlowControl())
	s.addNumber("LID", p.LID)
	s.addNumber("LMC", p.LMC)
	for _, gid := range p.GIDs {
		value := gid.Address
		if gid.Type != "" {
			value += " (" + gid.Type + ")"
		}
		s.add(fmt.Sprintf("GID %d", gid.Index), value)
	}
	return s
}

// counterSection lists the counters that changed, then the others. A flat counter is evidence too.
func (p *Port) counterSection(title string, after *Port) Section {
	if after == nil {
		after = &Port{}
	}
	changed := Section{Title: title + " counters"}
	var flat Section
	for _, name := range slices.Sorted(maps.Keys(p.Counters)) {
		first := p.Counters[name]
		switch last, known := after.Counters[name]; {
		case !known:
			flat.add(name, fmt.Sprintf("%d at the start", first))
		case last == first:
			flat.add(name, fmt.Sprintf("%d, unchanged", first))
		case last > first:
			changed.add(name, fmt.Sprintf("%d -> %d (+%d)", first, last, last-first))
		default:
			changed.add(name, fmt.Sprintf("%d -> %d", first, last))
		}
	}
	changed.Rows = append(changed.Rows, flat.Rows...)
	return changed
}

func (c *Closing) messageSection() Section {
	s := Section{Title: "Kernel messages"}
	if c != nil {
		for _, message := range c.KernelMessages {
			s.add("", message)
		}
	}
	return s
}

func (c *Closing) port(index, number int64) *Port {
	if c == nil {
		return nil
	}
	for _, device := range c.Devices {
		for i, port := range device.Ports {
			if device.Index == index && port.Number == number {
				return &device.Ports[i]
			}
		}
	}
	return nil
}
