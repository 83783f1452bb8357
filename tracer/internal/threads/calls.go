//go:build linux && (amd64 || arm64)

package threads

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is a system call, with two of its arguments. Its number is negative outside one.
type call struct {
	number        int64
	first, second uint64
}

// sleepingCalls names the system calls in which threads are commonly found asleep.
var sleepingCalls = map[int64]string{
	unix.SYS_READ: "read", unix.SYS_READV: "readv", unix.SYS_PREAD64: "pread", unix.SYS_PREADV: "preadv", unix.SYS_PREADV2: "preadv2",
	unix.SYS_WRITE: "write", unix.SYS_WRITEV: "writev", unix.SYS_PWRITE64: "pwrite", unix.SYS_PWRITEV: "pwritev", unix.SYS_PWRITEV2: "pwritev2",
	unix.SYS_OPENAT: "openat", unix.SYS_OPENAT2: "openat2", unix.SYS_CLOSE: "close", unix.SYS_IOCTL: "ioctl",
	unix.SYS_FCNTL: "fcntl", unix.SYS_FLOCK: "flock", unix.SYS_FSYNC: "fsync", unix.SYS_FDATASYNC: "fdatasync", unix.SYS_SYNC: "sync",
	unix.SYS_SYNCFS: "syncfs", unix.SYS_FSTAT: "fstat", unix.SYS_NEWFSTATAT: "fstatat", unix.SYS_STATX: "statx", unix.SYS_STATFS: "statfs",
	unix.SYS_GETDENTS64: "getdents", unix.SYS_FTRUNCATE: "ftruncate", unix.SYS_FALLOCATE: "fallocate", unix.SYS_UNLINKAT: "unlinkat",
	unix.SYS_MKDIRAT: "mkdirat", unix.SYS_RENAMEAT: "renameat", unix.SYS_RENAMEAT2: "renameat2", unix.SYS_FACCESSAT: "faccessat",
	unix.SYS_SENDFILE: "sendfile", unix.SYS_SPLICE: "splice", unix.SYS_COPY_FILE_RANGE: "copy_file_range",
	unix.SYS_PPOLL: "ppoll", unix.SYS_PSELECT6: "pselect", unix.SYS_EPOLL_PWAIT: "epoll_pwait", unix.SYS_EPOLL_PWAIT2: "epoll_pwait2",
	unix.SYS_IO_URING_ENTER: "io_uring_enter", unix.SYS_IO_GETEVENTS: "io_getevents", unix.SYS_IO_SUBMIT: "io_submit",
	unix.SYS_ACCEPT: "accept", unix.SYS_ACCEPT4: "accept4", unix.SYS_CONNECT: "connect",
	unix.SYS_RECVFROM: "recvfrom", unix.SYS_RECVMSG: "recvmsg", unix.SYS_RECVMMSG: "recvmmsg",
	unix.SYS_SENDTO: "sendto", unix.SYS_SENDMSG: "sendmsg", unix.SYS_SENDMMSG: "sendmmsg",
	unix.SYS_FUTEX: "futex", unix.SYS_FUTEX_WAITV: "futex_waitv", unix.SYS_SEMOP: "semop", unix.SYS_SEMTIMEDOP: "semtimedop",
	unix.SYS_MSGRCV: "msgrcv", unix.SYS_MSGSND: "msgsnd", unix.SYS_MQ_TIMEDRECEIVE: "mq_timedreceive", unix.SYS_MQ_TIMEDSEND: "mq_timedsend",
	unix.SYS_NANOSLEEP: "nanosleep", unix.SYS_CLOCK_NANOSLEEP: "clock_nanosleep", unix.SYS_RESTART_SYSCALL: "restart_syscall",
	unix.SYS_WAIT4: "wait4", unix.SYS_WAITID: "waitid", unix.SYS_RT_SIGTIMEDWAIT: "sigtimedwait", unix.SYS_RT_SIGSUSPEND: "sigsuspend",
	unix.SYS_CLONE: "clone", unix.SYS_CLONE3: "clone3", unix.SYS_EXECVE: "execve", unix.SYS_GETRANDOM: "getrandom",
	unix.SYS_MMAP: "mmap", unix.SYS_MUNMAP: "munmap", unix.SYS_MPROTECT: "mprotect", unix.SYS_MADVISE: "madvise",
	unix.SYS_MSYNC: "msync", unix.SYS_MLOCK: "mlock", unix.SYS_BRK: "brk", unix.SYS_PROCESS_VM_READV: "process_vm_readv",
}

func (c call) name() string {
	if c.number < 0 {
		return "a page fault"
	}
	return cmp.Or(sleepingCalls[c.number], olderCalls[c.number], fmt.Sprintf("system call %d", c.number))
}

// mostDescriptors bounds the search of one poll or epoll.
const mostDescriptors = 256

// awaitsRDMA reports whether a thread in this call would be woken by a completion, asynchronous or CM channel.
func (c call) awaitsRDMA(tid int) bool {
	descriptors := []int32{int32(c.first)}
	switch c.name() {
	case "poll", "ppoll":
		descriptors = polledDescriptors(tid, c.first, c.second)
	case "read", "write", "epoll_wait", "epoll_pwait", "epoll_pwait2": // librdmacm waits for an event in write.
	default:
		return false
	}
	// Each epoll instance among them adds its own.
	for i := 0; i < min(len(descriptors), mostDescriptors); i++ {
		switch file, _ := os.Readlink(fmt.Sprintf("/proc/%d/fd/%d", tid, descriptors[i])); file {
		case "anon_inode:[infinibandevent]", "anon_inode:[devx_async_event]", "/dev/infiniband/rdma_cm":
			return true
		case "anon_inode:[eventpoll]":
			descriptors = append(descriptors, epollMembers(tid, descriptors[i])...)
		}
	}
	return false
}

func polledDescriptors(tid int, address, count uint64) (descriptors []int32) {
	const entrySize = 8
	entries := readMemory(tid, address, entrySize*int(min(uint32(count), mostDescriptors)))
	for entry := range slices.Chunk(entries, entrySize) {
		descriptors = append(descriptors, int32(binary.NativeEndian.Uint32(entry)))
	}
	return descriptors
}

func epollMembers(tid int, epoll int32) (descriptors []int32) {
	info, _ := os.ReadFile(fmt.Sprintf("/proc/%d/fdinfo/%d", tid, epoll))
	for line := range strings.Lines(string(info)) {
		var member int32
		if _, err := fmt.Sscanf(line, "tfd: %d", &member); err == nil {
			descriptors = append(descriptors, member)
		}
	}
	return descriptors
}

// readMemory gives all that was asked for, or nil.
func readMemory(tid int, address uint64, size int) []byte {
	data := make([]byte, size)
	local := []unix.Iovec{{Base: unsafe.SliceData(data), Len: uint64(size)}}
	if n, _ := unix.ProcessVMReadv(tid, local, []unix.RemoteIovec{{Base: uintptr(address), Len: size}}, 0); n < size {
		return nil
	}
	return data
}
