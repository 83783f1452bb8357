//go:build linux && (amd64 || arm64)

package calls

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Offsets in the structures of <infiniband/verbs.h>, which inline functions have fixed for good.
// Every object begins with a pointer to its context.
const (
	contextPollCQ      = 96
	contextArm         = 104
	contextPostSRQRecv = 168
	contextPostSend    = 208
	contextPostRecv    = 216
	contextABICompat   = 320

	qpState      = 56
	qpWRStart    = 320
	qpWRComplete = 328
	qpWRAbort    = 336

	cqStartPoll = 144
)

// errNotReady is an object that libibverbs has yet to fill in, or has freed.
var errNotReady = errors.New("the object is not in use")

// span is a range of addresses.
type span struct{ start, end uint64 }

func (s span) holds(address uint64) bool { return s.start <= address && address < s.end }

// memory reads a process as it runs.
type memory struct {
	pid int
	// code is read when it is first needed.
	code []mapping
}

// mapping is executable code that comes from a file.
type mapping struct {
	span
	offset uint64
	path   string
}

// block is a copy of the start of a structure.
type block []byte

func (b block) pointer(offset int) uint64 { return binary.NativeEndian.Uint64(b[offset:]) }
func (b block) number(offset int) int64   { return int64(binary.NativeEndian.Uint32(b[offset:])) }

func (m *memory) read(address uint64, size int) (block, error) {
	data := make(block, size)
	local := []unix.Iovec{{Base: &data[0], Len: uint64(size)}}
	n, err := unix.ProcessVMReadv(m.pid, local, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0)
	if errors.Is(err, unix.EFAULT) || err == nil && n < size {
		return nil, errNotReady
	}
	if err != nil {
		return nil, fmt.Errorf("reading its memory: %w", err)
	}
	return data, nil
}

// readContext follows an object to its ibv_context, which it knows by the mark of the extended ABI.
func (m *memory) readContext(handle uint64) (address uint64, context block, err error) {
	object, err := m.read(handle, 8)
	if err != nil {
		return 0, nil, err
	}
	address = object.pointer(0)
	if context, err = m.read(address, contextABICompat+8); err != nil {
		return 0, nil, err
	}
	if context.pointer(contextABICompat) != math.MaxUint64 {
		return 0, nil, errNotReady
	}
	return address, context, nil
}

// mappingOf looks twice before it gives up: a process that exits cuts a listing short, and empties the next.
func (m *memory) mappingOf(address uint64) (mapping, error) {
	holds := func(each mapping) bool { return each.holds(address) }
	for reads := 0; ; reads++ {
		if i := slices.IndexFunc(m.code, holds); i >= 0 {
			return m.code[i], nil
		}
		if reads == 2 {
			return mapping{}, errors.New("a verbs function lies outside any file")
		}
		if err := m.readCode(); err != nil {
			return mapping{}, err
		}
	}
}

func (m *memory) readCode() error {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", m.pid))
	if err != nil {
		return err
	}
	if m.code = parseCodeMappings(string(text)); len(m.code) == 0 {
		return unix.ESRCH
	}
	return nil
}

// open opens the very file that is mapped, even if it was replaced or is in another mount namespace.
func (m *memory) open(code mapping) (*os.File, error) {
	file, err := os.Open(fmt.Sprintf("/proc/%d/map_files/%x-%x", m.pid, code.start, code.end))
	// That takes CAP_SYS_ADMIN. The name will do unless the file has been replaced.
	if errors.Is(err, os.ErrPermission) && !strings.HasSuffix(code.path, " (deleted)") {
		return os.Open(fmt.Sprintf("/proc/%d/root%s", m.pid, code.path))
	}
	return file, err
}

func parseCodeMappings(maps string) []mapping {
	var code []mapping
	for line := range strings.Lines(maps) {
		head, path, isFile := strings.Cut(strings.TrimSuffix(line, "\n"), " /")
		if !isFile || !strings.Contains(head, "xp ") {
			continue
		}
		each := mapping{path: "/" + path}
		var permissions string
		if _, err := fmt.Sscanf(head, "%x-%x %s %x", &each.start, &each.end, &permissions, &each.offset); err == nil {
			code = append(code, each)
		}
	}
	return code
}
