//go:build linux

package ustack

import (
	"bytes"
	"slices"
	"sync"
)

// vdsoPath is the kernel's code for reading clocks, in which a busy thread is often found. It has no file.
const vdsoPath = "[vdso]"

// vdso reads the recorder's own copy, which is the same in every 64-bit process. It may give nil.
var vdso = sync.OnceValue(func() *object {
	const self = "/proc/self/"
	mappings, _ := readMappings(self + "maps")
	i := slices.IndexFunc(mappings, func(m *mapping) bool { return m.path == vdsoPath })
	if i < 0 {
		return nil
	}
	image := make([]byte, mappings[i].end-mappings[i].start)
	if readMemory(self, image, mappings[i].start) != nil {
		return nil
	}
	return readObject(bytes.NewReader(image))
})
