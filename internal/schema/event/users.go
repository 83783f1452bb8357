package event

// User is a process or a kernel module that has QPs, as doctor finds it. No trace holds one.
type User struct {
	// PID is 0 for a module.
	PID  int
	Comm string
	// LockLimit is what it may lock, in bytes, or -1 for no limit or one that is not known.
	LockLimit int64
	// Routes are those of its connected QPs whose contexts firmware gave. That takes mlx5 and CAP_NET_ADMIN.
	Routes []Route
}

// Route is where a QP leads, and how.
type Route struct {
	QPAttr
	DestGID string
}
