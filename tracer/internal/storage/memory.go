//go:build linux && (amd64 || arm64)

package storage

import (
	"bytes"
	"encoding/binary"

	"github.com/rdmatrace/rdmatrace/tracer/internal/queues"
)

const pointerSize = 8

// memory is the kernel's. What cannot be read is zeros, so a chain of pointers need be checked only at its end.
type memory struct{ queues.Memory }

func (m memory) read(size int, spans ...queues.Span) []byte {
	into := make([]byte, size)
	if m.Read(into, spans) != nil {
		clear(into)
	}
	return into
}

func (m memory) bytes(address uint64, size int) []byte {
	return m.read(size, queues.Span{Address: address, Size: size})
}

// follow reads the word at each offset in turn, from the address that the one before gave.
func (m memory) follow(address uint64, offsets ...uint32) uint64 {
	for _, offset := range offsets {
		if address == 0 {
			break
		}
		address = binary.NativeEndian.Uint64(m.bytes(address+uint64(offset), pointerSize))
	}
	return address
}

func (m memory) number(address uint64, offset uint32) uint32 {
	return binary.NativeEndian.Uint32(m.bytes(address+uint64(offset), 4))
}

func (m memory) text(address uint64, size int) string {
	text, _, _ := bytes.Cut(m.bytes(address, size), []byte{0})
	return string(text)
}
