//go:build linux

package ustack

// Trail is the return addresses of a stack, and where they lay, innermost first.
type Trail []savedAddress

type savedAddress struct{ at, address uint64 }

// Left reports whether a thread is known to have come by other calls than these. That costs far less than unwinding.
func (t Trail) Left(pid, tid int) bool {
	if len(t) == 0 || t[len(t)-1].at < t[0].at {
		return false
	}
	now := Snapshot{sp: t[0].at, stack: make([]byte, t[len(t)-1].at-t[0].at+wordSize)}
	if readMemory(taskFolder(pid, tid), now.stack, now.sp) != nil {
		return false
	}
	for _, saved := range t {
		if address, copied := now.word(saved.at); copied && address != saved.address {
			return true
		}
	}
	return false
}
