//go:build linux && (amd64 || arm64)

package tracer

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"
	"github.com/rdmatrace/rdmatrace/tracer/internal/decode"
)

// mostObjects ends the walk of a list that changed under it.
const mostObjects = 1 << 20

// takeStock follows the chosen processes, and finds the threads, CQs and QPs that they have already.
func (t *Tracer) takeStock(options Options) error {
	for _, pid := range options.PIDs {
		if err := t.followTree(pid); err != nil {
			return err
		}
	}
	if options.All {
		if err := t.probes.FollowAll(); err != nil {
			return err
		}
		if err := t.adoptKernelQPs(); err != nil {
			return err
		}
	} else if len(options.PIDs) == 0 && options.Cgroup == "" {
		return nil
	}
	return t.adoptProcesses(t.probes.Follows)
}

// adoptKernelQPs lists the QPs only if some module may have one, since on mlx5 each costs a firmware command.
func (t *Tracer) adoptKernelQPs() error {
	modules := host.KernelClients()
	if len(modules) == 0 {
		return nil
	}
	var qps []host.QP
	// A device that fails to answer leaves the others' QPs, and the monitor tells of it.
	err := t.probes.SeekKernelQPs(func() { qps, _ = host.ListQPs() })
	if !t.probes.TracesKernel() && slices.ContainsFunc(qps, host.QP.OfKernelClient) {
		t.Emit(event.NewText(now(), event.Note{}, fmt.Sprintf(
			"the QPs of kernel clients (%s) are not seen: that takes RDMA modules with BTF, from Linux 5.11", strings.Join(modules, ", "))))
	}
	t.drain()
	return err
}

func (t *Tracer) adoptProcesses(wanted func(pid int) bool) error {
	t.decoder.TakingStock = true
	defer func() { t.decoder.TakingStock = false }()
	files, err := t.probes.DeviceFiles()
	if err != nil {
		return err
	}
	var contexts []bpfobj.ProbesDeviceFile
	verbs, bypass := deviceNumbers("infiniband_verbs/uverbs*"), deviceNumbers("hfi1*/hfi1_*")
	connections := deviceNumbers("misc/rdma_cm")
	for _, file := range files {
		if !wanted(int(file.Pid)) {
			continue
		}
		if bypass[file.Rdev] {
			t.notices.process.tell(int(file.Pid))
		}
		if connections[file.Rdev] {
			t.decoder.NewCMChannels = append(t.decoder.NewCMChannels, decode.Owned{PID: int64(file.Pid), Address: file.PrivateData})
		}
		if verbs[file.Rdev] {
			contexts = append(contexts, file)
			if err := t.probes.Enrol(int(file.Pid)); err != nil {
				return err
			}
		}
	}
	if err := t.probes.AdoptThreads(); err != nil {
		return err
	}
	for _, context := range contexts {
		if err := t.adoptObjects(context); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tracer) followTree(pid int) error {
	if err := t.Follow(pid); err != nil {
		return err
	}
	for _, child := range host.Children(pid) {
		if err := t.followTree(child); err != nil {
			return err
		}
	}
	return nil
}

// deviceNumbers gives the numbers of the devices that match a pattern in /sys/class, as the kernel packs them.
func deviceNumbers(pattern string) map[uint32]bool {
	const minorBits = 20
	devices := map[uint32]bool{}
	files, _ := filepath.Glob(filepath.Join("/sys/class", pattern, "dev"))
	for _, file := range files {
		var major, minor uint32
		number, _ := os.ReadFile(file)
		if _, err := fmt.Sscanf(string(number), "%d:%d", &major, &minor); err == nil {
			devices[major<<minorBits|minor] = true
		}
	}
	return devices
}

// adoptObjects walks the objects of one open device. The list's lock cannot be taken from here, so
// each object's type is checked before it is adopted, and an unreadable link ends the walk.
func (t *Tracer) adoptObjects(file bpfobj.ProbesDeviceFile) error {
	layout := t.probes.Layout
	if layout.Unknown != "" {
		return nil
	}
	head := file.PrivateData + uint64(layout.FileObjects)
	link := head
	for range mostObjects {
		next, gone := t.probes.Peek(link, 8)
		if gone != nil {
			break
		}
		previous := link
		if link = binary.NativeEndian.Uint64(next); link == head || link == previous {
			break
		}
		if err := t.probes.AdoptObject(link-uint64(layout.ObjectLink), file.Pid); err != nil {
			return err
		}
		t.drain()
	}
	t.drain()
	return nil
}
