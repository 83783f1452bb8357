//go:build linux

package host

import (
	"cmp"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing/fstest"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/record/host/nldev"
)

// tree makes files from lines of "PATH: CONTENT" and "PATH -> TARGET". A line "in FOLDER" sets
// the folder of those that follow.
func tree(texts ...string) fstest.MapFS {
	files := fstest.MapFS{}
	for _, text := range texts {
		folder := ""
		for line := range strings.Lines(text) {
			line = strings.TrimSpace(line)
			if name, found := strings.CutPrefix(line, "in "); found {
				folder = name + "/"
			} else if name, target, found := strings.Cut(line, " -> "); found {
				files[folder+name] = &fstest.MapFile{Data: []byte(target), Mode: fs.ModeSymlink}
			} else if name, content, found := strings.Cut(line, ": "); found {
				files[folder+name] = &fstest.MapFile{Data: []byte(strings.ReplaceAll(content, `\n`, "\n") + "\n")}
			}
		}
	}
	return files
}

// The formats below follow the kernel's sysfs code. The values are made up.
const baseTree = `
	proc/sys/kernel/hostname: node7
	proc/sys/kernel/osrelease: 6.1.0-18-amd64
	proc/sys/kernel/random/boot_id: 2b1f
	proc/cmdline: root=UUID=secret ro iommu=pt ip=192.0.2.9 isolcpus=2-3
	proc/cpuinfo: processor	: 0\nmodel name	: Example CPU
	proc/self/status: Name:	x\nCapEff:	000001ffffffffff
	proc/self/uid_map: 0          0 4294967295
	etc/os-release: NAME="Debian"\nPRETTY_NAME="Debian GNU/Linux 12 (bookworm)"
	usr/lib/x86_64-linux-gnu/libibverbs.so.1 -> libibverbs.so.1.14.44.0
	sys/kernel/btf/vmlinux: btf
	sys/class/infiniband_verbs/abi_version: 6
	sys/devices/system/node/node0/cpulist: 0-3
	sys/devices/system/node/node1/cpulist: 8
	in sys/devices/system/cpu
	online: 0-3,8
	cpufreq/policy0/scaling_governor: powersave
	cpufreq/policy1/scaling_governor: powersave
	cpuidle/current_driver: intel_idle
	cpu0/cpuidle/state0/name: C6
	cpu0/cpuidle/state0/latency: 170
	cpu0/cpuidle/state0/disable: 1
`

const mlx5Tree = `
	usr/bin/ofed_info: #!/bin/bash\nif [ "X$1" == "X-s" ]; then echo MLNX_OFED_LINUX-5.8-3.0.7.0:; exit 0; fi
	sys/module/mlx5_core/version: 5.8-3.0.7
	sys/module/mlx5_core/taint: OE
	sys/module/mlx5_core/parameters/prof_sel: 2
	sys/class/net/ens1/mtu: 1500
	sys/class/infiniband_verbs/uverbs0/ibdev: mlx5_0
	sys/kernel/irq/98/actions: mlx5_async0@pci:0000:3b:00.0
	sys/kernel/irq/100/actions: mlx5_comp1@pci:0000:3b:00.0
	proc/irq/98/smp_affinity_list: 0-3
	proc/irq/100/smp_affinity_list: 0-3
	proc/irq/100/effective_affinity_list: 2
	in sys/devices/0000:3b:00.0
	subsystem -> ../../bus/pci
	driver -> ../../bus/pci/drivers/mlx5_core
	vendor: 0x15b3
	device: 0x101d
	current_link_speed: 8.0 GT/s PCIe
	current_link_width: 8
	max_link_speed: 16.0 GT/s PCIe
	max_link_width: 16
	numa_node: 1
	local_cpulist: 8
	msi_irqs/98: msix
	msi_irqs/100: msix
	msi_irqs/101: msix
	in sys/class/infiniband/mlx5_0
	device -> ../../../devices/0000:3b:00.0
	hca_type: MT4125
	board_id: MT_0000000359
	fw_ver: 22.36.1010
	node_guid: 0002:c903:0000:0001
	in sys/class/infiniband/mlx5_0/ports/1
	state: 4: ACTIVE
	phys_state: 5: LinkUp
	rate: 100 Gb/sec (4X EDR)
	link_layer: Ethernet
	lid: 0x0
	gids/0: fe80:0000:0000:0000:0202:c9ff:fe00:0001
	gids/1: 0000:0000:0000:0000:0000:0000:0000:0000
	gids/3: 0000:0000:0000:0000:0000:ffff:c000:0201
	gid_attrs/types/0: IB/RoCE v1
	gid_attrs/types/3: RoCE v2
	gid_attrs/ndevs/0: ens1
	counters/symbol_error: 2
	counters/port_xmit_data: N/A (no PMA)
`

const hfi1Tree = `
	sys/class/net/ib0/mtu: 2044
	sys/kernel/irq/40/actions: hfi1_0 kctxt2
	proc/irq/40/smp_affinity_list: 3
	in sys/devices/0000:81:00.0
	subsystem -> ../../bus/pci
	driver -> ../../bus/pci/drivers/hfi1
	vendor: 0x8086
	device: 0x24f0
	numa_node: -1
	msi_irqs/40: msix
	net/ib0/dev_port: 0
	in sys/class/infiniband/hfi1_0
	device -> ../../../devices/0000:81:00.0
	board_id: Omni-Path Host Fabric Interface Adapter 100 Series
	fw_ver: 1.27.0
	in sys/class/infiniband/hfi1_0/ports/1
	state: 2: INIT
	link_layer: InfiniBand
	lid: 0x1c001
	lid_mask_count: 2
	gids/0: fe80:0000:0000:0000:0011:7501:0100:0001
	gids/1: fe80:0000:0000:0000:0000:0000:0000:0000
	hw_counters/lifespan: 12
	hw_counters/RnrNak: 4
	hw_counters/TxPkt: 900
`

const irdmaTree = `
	in sys/devices/0000:17:00.1
	subsystem -> ../../bus/pci
	driver -> ../../bus/pci/drivers/ice
	vendor: 0x8086
	device: 0x1889
	current_link_speed: Unknown
	current_link_width: 0
	in sys/class/infiniband/irdma0
	device -> ../../../devices/0000:17:00.1
	fw_ver: 1.57
	ports/1/state: 1: DOWN
	ports/1/link_layer: Ethernet
	ports/1/hw_counters/tcpRetransSegs: 1
`

// fakeKernel answers netlink for one device, whose index is 3.
type fakeKernel struct {
	sync.Mutex
	name string
	// counters is nil if they do not fit a reply.
	counters   map[string]uint64
	qps        []nldev.QP
	pdCreators map[int64]int64
	raw        []byte
	// sets holds the bound counters by id, and history what those that are gone had counted.
	sets    map[int64]*fakeSet
	history map[string]uint64
	// duringPortRead runs once the port's counters have been summed, and duringBind once a QP is bound.
	duringPortRead, duringBind func()
	portReads                  int
	ledgers                    []string
	// A device that is leaving is no longer listed, and still answers.
	leaving, removed, failing bool
	bindError                 error
	rawAsked                  int
}

type fakeSet struct {
	qpns   []int64
	values map[string]uint64
}

const fakeIndex = 3

func (k *fakeKernel) on(files fs.FS) system {
	return system{files, func() (rdmaNetlink, error) { return k, nil }, k.ledgers, fakeEthernet{}}
}

func (k *fakeKernel) Close() error        { return nil }
func (k *fakeKernel) Driver(int64) string { return "" }

func (k *fakeKernel) Devices() (map[string]int64, error) {
	if k.removed || k.leaving {
		return nil, nil
	}
	return map[string]int64{k.name: fakeIndex}, nil
}

func (k *fakeKernel) QPs(int64) ([]nldev.QP, error) {
	k.Lock()
	defer k.Unlock()
	if k.removed || k.failing {
		return nil, unix.EINVAL
	}
	return slices.Clone(k.qps), nil
}

func (k *fakeKernel) PDCreators(int64) (map[int64]int64, error) { return k.pdCreators, nil }

func (k *fakeKernel) RawQP(_, _, _ int64) ([]byte, error) {
	if k.rawAsked++; k.raw == nil {
		return nil, unix.EOPNOTSUPP
	}
	return k.raw, nil
}

func (k *fakeKernel) PortCounters(_, _ int64) (nldev.Counters, error) {
	if k.duringPortRead != nil {
		defer k.duringPortRead()
	}
	k.Lock()
	defer k.Unlock()
	switch {
	case k.removed || k.failing:
		return nil, unix.EINVAL
	case k.counters == nil:
		return nil, unix.EMSGSIZE
	}
	k.portReads++
	sums := maps.Clone(k.counters)
	for name := range sums {
		sums[name] += k.history[name]
		for _, set := range k.sets {
			sums[name] += set.values[name]
		}
	}
	return countersOf(sums), nil
}

func (k *fakeKernel) QP(_, _, qpn int64) (nldev.QP, error) {
	qps, err := k.QPs(fakeIndex)
	if at := slices.IndexFunc(qps, func(qp nldev.QP) bool { return qp.QPN == qpn }); at >= 0 {
		return qps[at], nil
	}
	return nldev.QP{}, cmp.Or[error](err, unix.ENOENT)
}

func (k *fakeKernel) CounterSets(_, _ int64) (sets []nldev.Set, _ error) {
	k.Lock()
	defer k.Unlock()
	for id, set := range k.sets {
		sets = append(sets, nldev.Set{ID: id, QPNs: set.qpns, Counters: countersOf(maps.Clone(set.values))})
	}
	return sets, nil
}

func (k *fakeKernel) CounterSet(device, port, id int64) (nldev.Set, error) {
	sets, _ := k.CounterSets(device, port)
	if at := slices.IndexFunc(sets, func(set nldev.Set) bool { return set.ID == id }); at >= 0 {
		return sets[at], nil
	}
	return nldev.Set{}, unix.ENOENT
}

// Bind gives out the lowest free id, so a set's id soon belongs to another.
func (k *fakeKernel) Bind(_, _, qpn int64) (int64, error) {
	if k.duringBind != nil {
		defer k.duringBind()
	}
	k.Lock()
	defer k.Unlock()
	if k.bindError != nil || k.setOf(qpn) != 0 {
		return 0, cmp.Or[error](k.bindError, unix.ENOMEM)
	}
	id := int64(1)
	for k.sets[id] != nil {
		id++
	}
	k.sets[id] = &fakeSet{[]int64{qpn}, map[string]uint64{}}
	return id, nil
}

func (k *fakeKernel) Unbind(_, _, qpn, id int64) error {
	k.Lock()
	defer k.Unlock()
	if k.bindError != nil || id == 0 || k.setOf(qpn) != id {
		return cmp.Or[error](k.bindError, unix.EINVAL)
	}
	set := k.sets[id]
	if set.qpns = slices.DeleteFunc(slices.Clone(set.qpns), func(n int64) bool { return n == qpn }); len(set.qpns) == 0 {
		delete(k.sets, id)
		for name, value := range set.values {
			k.history[name] += value
		}
	}
	return nil
}

// setOf gives 0 for a QP that is not bound.
func (k *fakeKernel) setOf(qpn int64) int64 {
	for id, set := range k.sets {
		if slices.Contains(set.qpns, qpn) {
			return id
		}
	}
	return 0
}

// step counts for a QP, in its set or else in the port's.
func (k *fakeKernel) step(qpn int64, name string, delta uint64) {
	k.Lock()
	defer k.Unlock()
	if set := k.sets[k.setOf(qpn)]; set != nil {
		set.values[name] += delta
	} else {
		k.counters[name] += delta
	}
}

func (k *fakeKernel) destroy(qpn int64) {
	_ = k.Unbind(fakeIndex, 1, qpn, k.setOf(qpn))
	k.qps = slices.DeleteFunc(k.qps, func(qp nldev.QP) bool { return qp.QPN == qpn })
}

func (k *fakeKernel) boundQPs() (qpns []int64) {
	for _, set := range k.sets {
		qpns = append(qpns, set.qpns...)
	}
	slices.Sort(qpns)
	return qpns
}
