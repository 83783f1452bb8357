//go:build linux && (amd64 || arm64)

package calls

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// samplePeriod is not a round number, so that sampling does not fall into step with a program's timers.
const samplePeriod = time.Second / 499

// sampler runs a program on a timer on every CPU. It needs no hardware counter.
type sampler struct{ timers []int }

func startSampler(program *ebpf.Program) (*sampler, error) {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return nil, err
	}
	s := &sampler{}
	for cpu := range cpus {
		// An offline CPU gives ENODEV.
		if err := s.add(cpu, program); err != nil && !errors.Is(err, unix.ENODEV) {
			return nil, errors.Join(fmt.Errorf("sampling CPU %d: %w", cpu, err), s.close())
		}
	}
	return s, nil
}

func (s *sampler) add(cpu int, program *ebpf.Program) error {
	attr := unix.PerfEventAttr{
		Type:   unix.PERF_TYPE_SOFTWARE,
		Config: unix.PERF_COUNT_SW_CPU_CLOCK,
		Size:   uint32(unsafe.Sizeof(unix.PerfEventAttr{})),
		Sample: uint64(samplePeriod),
		Bits:   unix.PerfBitExcludeIdle,
	}
	timer, err := unix.PerfEventOpen(&attr, -1, cpu, -1, unix.PERF_FLAG_FD_CLOEXEC)
	if err != nil {
		return err
	}
	s.timers = append(s.timers, timer)
	return unix.IoctlSetInt(timer, unix.PERF_EVENT_IOC_SET_BPF, program.FD())
}

func (s *sampler) close() error {
	if s == nil {
		return nil
	}
	var errs []error
	for _, timer := range s.timers {
		errs = append(errs, unix.Close(timer))
	}
	return errors.Join(errs...)
}
