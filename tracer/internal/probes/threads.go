//go:build linux && (amd64 || arm64)

package probes

import "github.com/rdmatrace/rdmatrace/tracer/internal/bpfobj"

// LookAtThread says where the scheduler has a thread.
func (s *Set) LookAtThread(tid int) (where bpfobj.ProbesWhereabouts, look bpfobj.ProbesThreadLook, err error) {
	s.looking.Lock()
	defer s.looking.Unlock()
	result, err := s.run(bpfobj.ProbesProgLookAtThread, uint64(tid))
	if err != nil {
		return 0, look, err
	}
	return bpfobj.ProbesWhereabouts(result), look, s.tables.Variables["thread_look"].Get(&look)
}

// Regions visits the memory that has been registered through an open device. A list that changes meanwhile is cut short.
// It is for one goroutine.
func (s *Set) Regions(file bpfobj.ProbesDeviceFile, visit func(start, length uint64)) error {
	// mostObjects ends a walk that has strayed into another list.
	const mostObjects = 1 << 17
	if s.Layout.Unknown != "" {
		return nil
	}
	head := file.PrivateData + uint64(s.Layout.FileObjects)
	link := head
	for range mostObjects {
		var region bpfobj.ProbesRegion
		if _, err := s.run(bpfobj.ProbesProgReadRegion, link, link-uint64(s.Layout.ObjectLink)); err != nil {
			return err
		}
		if err := s.tables.Variables["region"].Get(&region); err != nil {
			return err
		}
		if region.Length > 0 {
			visit(region.Start, region.Length)
		}
		if region.Next == 0 || region.Next == head || region.Next == link {
			break
		}
		link = region.Next
	}
	return nil
}
