//go:build linux

package host

import (
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

const maxKernelMessages = 500

// logMark is /dev/kmsg, held open at what was its end when Facts first ran. Messages are stamped
// by a clock that NTP does not steer, so after weeks their times alone would miss a short run.
var logMark struct {
	sync.Mutex
	fd   int
	open bool
}

func openKernelLog() (int, error) {
	return unix.Open("/dev/kmsg", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
}

func markKernelLog() {
	logMark.Lock()
	defer logMark.Unlock()
	if logMark.open {
		return
	}
	fd, err := openKernelLog()
	if err != nil {
		return
	}
	if _, err := unix.Seek(fd, 0, io.SeekEnd); err != nil {
		_ = unix.Close(fd)
		return
	}
	logMark.fd, logMark.open = fd, true
}

func kernelMessages(start int64) []string {
	logMark.Lock()
	defer logMark.Unlock()
	fd := logMark.fd
	if logMark.open {
		logMark.open, start = false, 0
	} else {
		var err error
		if fd, err = openKernelLog(); err != nil {
			return []string{fmt.Sprintf("(the kernel's log could not be read: %v)", err)}
		}
	}
	defer unix.Close(fd)
	return driverMessages(logRecords(fd), start)
}

func logRecords(fd int) iter.Seq[string] {
	return func(yield func(string) bool) {
		buffer := make([]byte, 8192)
		for {
			n, err := unix.Read(fd, buffer)
			if errors.Is(err, unix.EPIPE) { // Records were overwritten. The next read goes on after them.
				continue
			}
			if n <= 0 || !yield(string(buffer[:n])) {
				return
			}
		}
	}
}

// driverMessages picks from records of the form "priority,sequence,microseconds,flags;text".
func driverMessages(records iter.Seq[string], start int64) []string {
	driver := regexp.MustCompile(`^(infiniband|mlx[45]|hfi1|rdmavt|rdma_|RDMA|rxe|siw|irdma|bnxt_|efa|erdma|i[bw]_|ib[0-9ps]|` +
		`nvme|block nvme|I/O error, dev nvme|nfs|NFS|RPC|rpcrdma|svcrdma|xprtrdma|iser|Lustre|LNet|beegfs)`)
	// A pointer is printed either whole, or hashed with its upper half zero.
	address := regexp.MustCompile(`(?i)\b(0x)?(ff[0-9a-f]{14}|0{8}[0-9a-f]{8})\b`)
	var messages []string
	omitted := 0
	for record := range records {
		prefix, text, _ := strings.Cut(record, ";")
		text, _, _ = strings.Cut(text, "\n")
		fields := strings.Split(prefix, ",")
		if len(fields) < 3 || !driver.MatchString(text) {
			continue
		}
		micros, _ := strconv.ParseInt(fields[2], 10, 64)
		switch at := time.Duration(micros) * time.Microsecond; {
		case int64(at) < start:
		case len(messages) == maxKernelMessages:
			omitted++
		default:
			messages = append(messages, fmt.Sprintf("[%.6f] %s", at.Seconds(), address.ReplaceAllString(text, "(address)")))
		}
	}
	if omitted > 0 {
		messages = append(messages, fmt.Sprintf("(%d more messages left out)", omitted))
	}
	return messages
}
