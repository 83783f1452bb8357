package event

import "fmt"

// Linux's errno values, as a trace has them whatever system reads it.
const (
	EPERM           = 1
	EIO             = 5
	EBADF           = 9
	ENOMEM          = 12
	EACCES          = 13
	EFAULT          = 14
	ENODEV          = 19
	EINVAL          = 22
	ENODATA         = 61
	EPROTONOSUPPORT = 93
	ENOTSUP         = 95
	EADDRINUSE      = 98
	EADDRNOTAVAIL   = 99
	ENETUNREACH     = 101
	ETIMEDOUT       = 110
	EHOSTUNREACH    = 113
)

var errnos = map[int64]struct{ name, text string }{
	EPERM:           {"EPERM", "operation not permitted"},
	EIO:             {"EIO", "input/output error"},
	6:               {"ENXIO", "no such device or address"},
	EBADF:           {"EBADF", "bad file descriptor"},
	ENOMEM:          {"ENOMEM", "out of memory"},
	EACCES:          {"EACCES", "permission denied"},
	EFAULT:          {"EFAULT", "bad address"},
	ENODEV:          {"ENODEV", "no such device"},
	EINVAL:          {"EINVAL", "invalid argument"},
	ENODATA:         {"ENODATA", "no data available"},
	EPROTONOSUPPORT: {"EPROTONOSUPPORT", "protocol not supported"},
	ENOTSUP:         {"EOPNOTSUPP", "operation not supported"},
	97:              {"EAFNOSUPPORT", "address family not supported"},
	EADDRINUSE:      {"EADDRINUSE", "address already in use"},
	EADDRNOTAVAIL:   {"EADDRNOTAVAIL", "address not available"},
	100:             {"ENETDOWN", "network is down"},
	ENETUNREACH:     {"ENETUNREACH", "network is unreachable"},
	104:             {"ECONNRESET", "connection reset"},
	ETIMEDOUT:       {"ETIMEDOUT", "timed out"},
	111:             {"ECONNREFUSED", "connection refused"},
	EHOSTUNREACH:    {"EHOSTUNREACH", "no route to host"},
}

// ErrnoText describes an errno.
func ErrnoText(errno int64) string {
	if known, ok := errnos[errno]; ok {
		return known.text
	}
	return fmt.Sprintf("errno %d", errno)
}

// ErrnoName reads like "ENOMEM (out of memory)".
func ErrnoName(errno int64) string {
	if known, ok := errnos[errno]; ok {
		return fmt.Sprintf("%s (%s)", known.name, known.text)
	}
	return ErrnoText(errno)
}
