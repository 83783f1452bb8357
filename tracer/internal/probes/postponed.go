//go:build linux && (amd64 || arm64)

package probes

import (
	"fmt"
	"slices"

	"github.com/cilium/ebpf/link"
)

// Postpone detaches the probes that tell only of programs' CQs, and reports whether there were any.
func (s *Set) Postpone() bool {
	var links []link.Link
	for _, p := range s.forPrograms {
		links = append(links, p.attached)
		delete(s.skips, p.attached)
	}
	s.links = slices.DeleteFunc(s.links, func(attached link.Link) bool { return slices.Contains(links, attached) })
	closeAll(links)
	return len(links) > 0
}

// AttachPostponed attaches them again, in the table's order, up to one that fails. It waits for the kernel, and may be
// called from any goroutine. Its result must then be called, as the other methods are.
func (s *Set) AttachPostponed() (adopt func() error) {
	var links []link.Link
	var failure error
	for _, p := range s.forPrograms {
		attached, err := p.attach(p.program)
		if err != nil {
			failure = fmt.Errorf("%s: %s", p.row.hook, explainProbe(p.row, err))
			break
		}
		links = append(links, attached)
	}
	return func() error {
		for i, attached := range links {
			s.countSkipsOf(s.forPrograms[i].row, s.forPrograms[i].program, attached)
		}
		s.links = append(s.links, links...)
		return failure
	}
}
