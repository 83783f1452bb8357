//go:build linux

package host

import (
	"cmp"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/schema/driver"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// rdmaDrivers names the RDMA driver that sits on a PCI driver of another name.
var rdmaDrivers = map[string]string{
	"mlx5_core": "mlx5", "mlx5_core.sf": "mlx5", "mlx4_core": "mlx4",
	"ice": "irdma", "i40e": "irdma", "bnxt_en": "bnxt_re",
}

// devices lists the RDMA devices, and has each of details fill in its part.
func (s system) devices(details ...func(rdmaNetlink, *facts.Device)) ([]facts.Device, error) {
	link, err := s.netlink()
	if errors.Is(err, errNoRDMA) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer link.Close()
	indexes, err := link.Devices()
	if err != nil {
		return nil, err
	}
	var devices []facts.Device
	for _, name := range slices.Sorted(maps.Keys(indexes)) {
		device := facts.Device{Index: indexes[name], Name: name}
		device.Driver = s.driver(link, &device)
		for _, fill := range details {
			fill(link, &device)
		}
		devices = append(devices, device)
	}
	return devices, nil
}

func (s system) driver(link rdmaNetlink, device *facts.Device) string {
	if s.exists(verbsClass) { // Otherwise the question would load ib_uverbs.
		if name := link.Driver(device.Index); name != "" {
			return name
		}
	}
	if s.exists(deviceClass, device.Name, "parent") {
		return "rxe"
	}
	name := s.linkName(deviceClass, device.Name, "device/driver")
	return cmp.Or(rdmaDrivers[name], name)
}

func (s system) adapter(_ rdmaNetlink, device *facts.Device) {
	folder := path.Join(deviceClass, device.Name)
	device.Adapter = s.text(folder, "hca_type")
	device.Board = s.text(folder, "board_id")
	device.Firmware = s.text(folder, "fw_ver")
	device.NodeGUID = s.text(folder, "node_guid")

	parent := path.Join(folder, "device")
	if s.linkName(parent, "subsystem") != "pci" {
		return
	}
	device.PCI = &facts.PCI{
		Address:   s.linkName(parent),
		ID:        strings.ReplaceAll(s.text(parent, "vendor")+":"+s.text(parent, "device"), "0x", ""),
		Link:      s.pcieLink(parent, "current"),
		MaxLink:   s.pcieLink(parent, "max"),
		NUMANode:  -1,
		LocalCPUs: s.text(parent, "local_cpulist"),
	}
	if s.exists(parent, "numa_node") {
		device.PCI.NUMANode = s.number(parent, "numa_node")
	}
	s.findNarrowBridge(device.PCI)
	device.IRQs = s.irqs(parent)
}

// findNarrowBridge leaves a virtual machine's bridges alone, since their links are made up.
func (s system) findNarrowBridge(pci *facts.PCI) {
	const folder = "sys/bus/pci/devices"
	if slices.Contains(strings.Fields(valueOf(s.firstCPU(), "flags", ":")), "hypervisor") {
		return
	}
	way, _ := fs.ReadLink(s.files, path.Join(folder, pci.Address))
	for bridge := range strings.SplitSeq(path.Dir(way), "/") {
		if link := s.pcieLink(path.Join(folder, bridge), "current"); link != "" && facts.Gigabits(link) < facts.Gigabits(pci.Narrowest()) {
			pci.Bridge, pci.BridgeLink = bridge, link
		}
	}
}

// pcieLink gives "" for a virtual function, which has no link of its own.
func (s system) pcieLink(parent, which string) string {
	speed, width := s.text(parent, which+"_link_speed"), s.number(parent, which+"_link_width")
	if !strings.Contains(speed, "GT/s") || width == 0 {
		return ""
	}
	return strings.TrimSuffix(speed, " PCIe") + " x" + decimal(width)
}

// irqs leaves out vectors with no handler. It avoids /proc/interrupts, which is huge on a large host.
func (s system) irqs(parent string) []facts.IRQ {
	var irqs []facts.IRQ
	for _, number := range s.numbered(path.Join(parent, "msi_irqs"), "") {
		n := decimal(number)
		irq := facts.IRQ{Number: number, Name: s.text("sys/kernel/irq", n, "actions")}
		if irq.Name == "" {
			continue
		}
		if irq.CPUs = s.text("proc/irq", n, "effective_affinity_list"); irq.CPUs == "" {
			irq.CPUs = s.text("proc/irq", n, "smp_affinity_list")
		}
		irqs = append(irqs, irq)
	}
	return irqs
}

func portFolder(device string, port int64) string {
	return path.Join(deviceClass, device, "ports", decimal(port))
}

func (s system) ports(link rdmaNetlink, device *facts.Device) {
	for _, number := range s.numbered(path.Join(deviceClass, device.Name, "ports"), "") {
		folder := portFolder(device.Name, number)
		port := facts.Port{
			Number:        number,
			LID:           s.number(folder, "lid"),
			LMC:           s.number(folder, "lid_mask_count"),
			GIDs:          s.gids(folder),
			Counters:      s.allCounters(link, device, number),
			State:         stateName(s.text(folder, "state")),
			PhysicalState: stateName(s.text(folder, "phys_state")),
			Rate:          s.text(folder, "rate"),
			LinkLayer:     s.text(folder, "link_layer"),
			Interface:     s.networkInterface(device.Name, number),
		}
		if len(device.Ports) == 0 && driver.Named(device.Driver).Switchdev {
			s.addDeviceCounters(device, port.Counters)
		}
		if port.Interface != "" {
			port.InterfaceMTU = s.number("sys/class/net", port.Interface, "mtu")
		}
		if port.LinkLayer == "Ethernet" && slices.ContainsFunc(port.GIDs, isRoCEv2) {
			port.MTU = roceMTU(port.InterfaceMTU)
		}
		if port.LinkLayer == "Ethernet" {
			s.addEthernet(device, &port)
		}
		device.Ports = append(device.Ports, port)
	}
}

func (s system) addEthernet(device *facts.Device, port *facts.Port) {
	maps.Copy(port.Counters, s.linkCounters(device, port))
	if driver.Named(device.Driver).CountsPauses && port.Interface != "" {
		port.FlowControl = s.ethernet.flowControl(port.Interface)
	}
	if port.FlowControl != nil {
		_, port.FlowControl.Global = port.Counters["rx_global_pause"]
	}
	// A VLAN's GIDs have an interface of their own.
	addresses := map[string][]netip.Prefix{}
	for i := range port.GIDs {
		gid := &port.GIDs[i]
		if gid.LinkLocal() {
			continue
		}
		name := s.text(portFolder(device.Name, port.Number), "gid_attrs/ndevs", decimal(gid.Index))
		if _, asked := addresses[name]; !asked {
			addresses[name] = s.ethernet.addresses(name)
		}
		for _, address := range addresses[name] {
			if address.Addr() == gid.IP() {
				gid.PrefixLength = int64(address.Bits())
			}
		}
	}
}

// stateName takes the name from "4: ACTIVE".
func stateName(text string) string {
	_, name, _ := strings.Cut(text, ": ")
	return name
}

func isRoCEv2(gid facts.GID) bool { return gid.Type == facts.RoCEv2 }

// roceMTU is the largest path MTU that fits an Ethernet frame, as the kernel's iboe_get_mtu has it.
func roceMTU(ethernet int64) int64 {
	const headers = 96
	for mtu := int64(4096); mtu >= 256; mtu /= 2 {
		if mtu+headers <= ethernet {
			return mtu
		}
	}
	return 0
}

// gids gives up after a run of unused entries: a table has up to 1024, and fills from the start.
func (s system) gids(port string) []facts.GID {
	const longestGap = 16
	var gids []facts.GID
	for index, gap := int64(0), 0; gap < longestGap; index++ {
		address, err := netip.ParseAddr(s.text(port, "gids", decimal(index)))
		// On InfiniBand an unused entry still has the subnet's prefix.
		if bytes := address.As16(); err != nil || [8]byte(bytes[8:]) == [8]byte{} {
			gap++
			continue
		}
		gap = 0
		gids = append(gids, facts.GID{Index: index, Address: address.String(), Type: s.text(port, "gid_attrs/types", decimal(index))})
	}
	return gids
}

func (s system) networkInterface(device string, port int64) string {
	if name := s.text(portFolder(device, port), "gid_attrs/ndevs/0"); name != "" {
		return name
	}
	folder := path.Join(deviceClass, device, "device/net")
	for _, name := range s.list(folder) {
		if s.number(folder, name, "dev_port") == port-1 {
			return name
		}
	}
	return ""
}

// allCounters reads the driver's own counters, and the standard ones that tell of a bad link.
func (s system) allCounters(link rdmaNetlink, device *facts.Device, port int64) map[string]uint64 {
	values := map[string]uint64{}
	s.readCounters(path.Join(portFolder(device.Name, port), "counters"), values)
	counters, err := link.PortCounters(device.Index, port)
	if err != nil {
		s.readCounters(path.Join(portFolder(device.Name, port), "hw_counters"), values)
		return values
	}
	for name, value := range counters {
		values[string(name)] = value
	}
	return values
}

// addDeviceCounters gives the first port, the uplink, the counters of a device in switchdev mode.
func (s system) addDeviceCounters(device *facts.Device, port map[string]uint64) {
	d := driver.Named(device.Driver)
	if d.Counts(port, driver.NoReceivePosted) {
		return
	}
	values := map[string]uint64{}
	s.readCounters(path.Join(deviceClass, device.Name, "hw_counters"), values)
	// Where the ports have counters, Linux 7.3 points QPs at a set that nobody can read. So there the
	// device's are believed only if a QP has ever stepped one.
	_, doubtful := port["vport_out_of_buffer"]
	for name, value := range values {
		byQP := strings.HasSuffix(name, "_requests") || d.Counters[name] != driver.None && d.Counters[name] != driver.Congestion
		doubtful = doubtful && (value == 0 || !byQP)
	}
	if !doubtful {
		maps.Copy(port, values)
	}
}

func (s system) readCounters(folder string, values map[string]uint64) {
	for _, name := range s.list(folder) {
		if value, err := strconv.ParseUint(s.text(folder, name), 10, 64); err == nil && name != "lifespan" {
			values[name] = value
		}
	}
}
