//go:build linux

package host

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/base/clock"
	"github.com/rdmatrace/rdmatrace/internal/record/host/nldev"
)

const (
	deviceClass = "sys/class/infiniband"
	verbsClass  = "sys/class/infiniband_verbs"
)

// rdmaNetlink is what this package asks of nldev.Client.
type rdmaNetlink interface {
	Devices() (map[string]int64, error)
	Driver(device int64) string
	QPs(device int64) ([]nldev.QP, error)
	QP(device, port, qpn int64) (nldev.QP, error)
	PDCreators(device int64) (map[int64]int64, error)
	RawQP(device, port, qpn int64) ([]byte, error)
	PortCounters(device, port int64) (nldev.Counters, error)
	CounterSets(device, port int64) ([]nldev.Set, error)
	CounterSet(device, port, id int64) (nldev.Set, error)
	Bind(device, port, qpn int64) (int64, error)
	Unbind(device, port, qpn, set int64) error
	Close() error
}

// system is a machine's files and its RDMA netlink. Its readers give a zero value for a file that
// cannot be read: most of sysfs is optional.
type system struct {
	files fs.FS
	dial  func() (rdmaNetlink, error)
	// ledgerFolders are where a recorder may keep its ledger, best first. A reboot empties them.
	ledgerFolders []string
	ethernet      ethernet
}

var local = system{os.DirFS("/"), func() (rdmaNetlink, error) { return nldev.Dial() }, []string{"/run", "/dev/shm"}, kernelEthernet{}}

var errNoRDMA = errors.New("the kernel's RDMA core is not loaded")

// netlink opens a socket only if ib_core is loaded, since opening one would load it.
func (s system) netlink() (rdmaNetlink, error) {
	if !s.exists(deviceClass) {
		return nil, errNoRDMA
	}
	return s.dial()
}

func (s system) exists(name ...string) bool {
	_, err := fs.Stat(s.files, path.Join(name...))
	return err == nil
}

func (s system) text(name ...string) string {
	data, _ := fs.ReadFile(s.files, path.Join(name...))
	return strings.TrimSpace(string(data))
}

// number reads a decimal or 0x-prefixed integer.
func (s system) number(name ...string) int64 {
	n, _ := strconv.ParseInt(s.text(name...), 0, 64)
	return n
}

// linkName gives the last element of a symbolic link's target.
func (s system) linkName(name ...string) string {
	target, err := fs.ReadLink(s.files, path.Join(name...))
	if err != nil {
		return ""
	}
	return path.Base(target)
}

func (s system) list(name ...string) []string {
	entries, _ := fs.ReadDir(s.files, path.Join(name...))
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names
}

// numbered gives, in order, the N of each entry of a folder whose name is prefix followed by N.
func (s system) numbered(folder, prefix string) []int64 {
	var numbers []int64
	for _, name := range s.list(folder) {
		digits, found := strings.CutPrefix(name, prefix)
		if n, err := strconv.ParseInt(digits, 10, 64); found && err == nil {
			numbers = append(numbers, n)
		}
	}
	slices.Sort(numbers)
	return numbers
}

// valueOf finds a key in lines of keys and values.
func valueOf(text, key, separator string) string {
	for line := range strings.Lines(text) {
		if k, value, _ := strings.Cut(line, separator); strings.TrimSpace(k) == key {
			return strings.TrimSpace(value)
		}
	}
	return ""
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

func monotonic() int64 { return clock.Now() }
