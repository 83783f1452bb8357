//go:build linux && (amd64 || arm64)

package probes

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// sleepingCalls is how many threads a kretprobe can follow at once. The kernel's default is about
// one for each CPU, which loses most returns from a call that sleeps.
const sleepingCalls = 2048

// Attach tries every row of the table. A row may fail by itself: Outcomes says which did, and why.
func (s *Set) Attach() {
	var previous event.Probe
	for _, row := range table {
		outcome := event.Probe{Hook: row.hook, Group: row.group}
		if row.kind == exit {
			outcome.Hook += " (return)"
		}
		switch {
		case row.flags&kernelClients != 0 && !s.TracesKernel():
			continue
		case row.flags&fallback != 0 && (previous.Method != "" || previous.Unneeded || s.unverified(row) != ""):
			continue
		case row.modules != nil && !slices.ContainsFunc(row.modules, moduleLoaded):
			outcome.Problem, outcome.Unneeded = strings.Join(row.modules, " or ")+" is not loaded", true
		case row.flags&driver != 0 && s.options.NoDriverProbes:
			outcome.Problem, outcome.Unneeded = "left out by --no-driver-probes", true
		case s.unverified(row) != "":
			outcome.Problem = s.unverified(row)
		case row.flags&afterExit != 0 && previous.Method == "":
			outcome.Problem, outcome.Unneeded = previous.Problem, previous.Unneeded
		default:
			var err error
			if outcome.Method, err = s.attach(row); err != nil {
				outcome.Problem, outcome.Unneeded = explainProbe(row, err), row.flags&optional != 0 && errors.Is(err, fs.ErrNotExist)
			}
		}
		if row.flags&fallback != 0 && outcome.Method != "" {
			s.Outcomes = s.Outcomes[:len(s.Outcomes)-1]
		}
		s.Outcomes = append(s.Outcomes, outcome)
		previous = outcome
	}
}

// unverified says why a row cannot trust the offsets that it reads, or gives "".
func (s *Set) unverified(row probe) string {
	if row.modules == nil || row.group == event.SeesVerbs || row.hook == event.ChannelRead {
		// These read nothing of the RDMA stack.
		return ""
	}
	return cmp.Or(s.Layout.Unknown, s.Layout.Unverified[row.group])
}

// attach takes the cheapest way that this kernel allows, and names it.
func (s *Set) attach(row probe) (method string, err error) {
	switch row.kind {
	case typedTracepoint:
		if function := trapsForTracepoints[row.hook]; function != "" && s.preemptible {
			attachTrap := func(program *ebpf.Program) (link.Link, error) { return link.Kprobe(function, program, nil) }
			if method, err := s.link(row, "kprobe", "kprobe_"+row.handler, "", attachTrap); err == nil {
				return method, nil
			}
		}
		return s.link(row, "tp_btf", row.handler, "", attachTracing)
	case rawTracepoint:
		return s.link(row, "raw_tracepoint", row.handler, "", func(program *ebpf.Program) (link.Link, error) {
			return link.AttachRawTracepoint(link.RawTracepointOptions{Name: row.hook, Program: program})
		})
	}
	trampoline, trap := "fentry", "kprobe"
	attachTrap := func(program *ebpf.Program) (link.Link, error) { return link.Kprobe(row.hook, program, nil) }
	if row.kind == exit {
		trampoline, trap = "fexit", "kretprobe"
		attachTrap = func(program *ebpf.Program) (link.Link, error) { return attachReturn(row.hook, program) }
	}
	if s.prefersTrap(row) {
		if method, err := s.link(row, trap, trap+"_"+row.handler, "", attachTrap); err == nil {
			return method, nil
		}
	}
	if slices.ContainsFunc(row.modules, moduleHasTypes) {
		if method, err := s.link(row, trampoline, trampoline+"_"+row.handler, row.hook, attachTracing); err == nil {
			return method, nil
		}
	}
	return s.link(row, trap, trap+"_"+row.handler, "", attachTrap)
}

func (s *Set) link(row probe, method, name, attachTo string, attach func(*ebpf.Program) (link.Link, error)) (string, error) {
	program, err := s.load(programKey{name, row.group, attachTo})
	if err != nil {
		return "", err
	}
	attached, err := attach(program)
	if err != nil {
		return "", err
	}
	loaded := loadedProbe{row, program, attach, attached}
	if s.options.InSpells && event.Detailed(row.group) {
		// It has shown that it can attach.
		s.detailed = append(s.detailed, loaded)
		return method, attached.Close()
	}
	if row.flags&forPrograms != 0 {
		s.forPrograms = append(s.forPrograms, loaded)
	}
	s.links = append(s.links, attached)
	s.countSkipsOf(row, program, attached)
	return method, nil
}

// loadedProbe is a row that can be attached again. attached is its first link.
type loadedProbe struct {
	row      probe
	program  *ebpf.Program
	attach   func(*ebpf.Program) (link.Link, error)
	attached link.Link
}

func attachReturn(hook string, program *ebpf.Program) (link.Link, error) {
	attached, err := link.Kretprobe(hook, program, &link.KprobeOptions{RetprobeMaxActive: sleepingCalls})
	if err == nil {
		return attached, nil
	}
	// That option goes through tracefs, whose errors do not tell a missing function. A plain kprobe's do.
	if plain, missing := link.Kprobe(hook, program, nil); missing == nil {
		_ = plain.Close()
	} else if errors.Is(missing, fs.ErrNotExist) {
		return nil, missing
	}
	return nil, err
}

func attachTracing(program *ebpf.Program) (link.Link, error) {
	return link.AttachTracing(link.TracingOptions{Program: program})
}

func moduleLoaded(name string) bool {
	_, err := os.Stat(filepath.Join("/sys/module", name))
	// A built-in ib_uverbs has no parameters, and so no folder there. Preflight has seen its devices.
	return err == nil || name == "ib_uverbs"
}

// moduleHasTypes reports whether fentry could find a module's functions: in its own BTF, or in vmlinux's.
func moduleHasTypes(name string) bool {
	_, noTypes := os.Stat(filepath.Join("/sys/kernel/btf", name))
	_, builtIn := os.Stat(filepath.Join("/sys/module", name, "initstate"))
	return noTypes == nil || builtIn != nil
}

func explainProbe(row probe, err error) string {
	var refusal *ebpf.VerifierError
	switch {
	case errors.As(err, &refusal):
		return fmt.Sprintf("the kernel's verifier refused it: %v", refusal)
	case errors.Is(err, fs.ErrNotExist) && row.kind == rawTracepoint:
		return "this kernel, or its RDMA modules, were built without the tracepoints for " + row.group
	case errors.Is(err, fs.ErrNotExist):
		return fmt.Sprintf("this kernel has no such hook, or has inlined it (%v)", err)
	case errors.Is(err, unix.E2BIG):
		return "the hook has as many programs as it can take; stop other recorders on this host"
	}
	return err.Error()
}

func explainTables(err error) error {
	var limit unix.Rlimit
	if errors.Is(err, unix.EPERM) && unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit) == nil && limit.Cur != unix.RLIM_INFINITY {
		return fmt.Errorf("the locked-memory limit (%d KiB) is too low for the probes' tables; "+
			"raise it with 'ulimit -l unlimited', or grant CAP_SYS_RESOURCE", limit.Cur>>10)
	}
	return fmt.Errorf("create the probes' tables: %w", err)
}
