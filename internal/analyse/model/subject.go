package model

// SubjectKind is what sort of thing stalled. Scripts depend on these names.
type SubjectKind string

// The kinds of subject. KernelClient is a user of RDMA inside the kernel.
const (
	OfThread       SubjectKind = "thread"
	OfQueue        SubjectKind = "queue"
	OfConnection   SubjectKind = "connection"
	OfKernelClient SubjectKind = "kernel"
)

// Subject is what a stall is a property of, and what a recording may or may not have seen.
type Subject struct {
	Kind SubjectKind
	// PID is 0 for a subject that may belong to any process.
	PID, TID int64
	// QP is the queue pair concerned, and Connection the rdma_cm connection. Either may be nil.
	QP         *QP
	Connection *Connection
}

// QueueSubject is a QP as a subject. Its thread is the process's first, until a post shows better.
func QueueSubject(qp *QP) Subject {
	if qp.OfKernel() {
		return Subject{Kind: OfKernelClient, QP: qp}
	}
	return Subject{Kind: OfQueue, PID: qp.PID, TID: qp.PID, QP: qp}
}

// DeviceSubject stands for any QP of any process on a device.
func DeviceSubject(device int64) Subject {
	qp := &QP{}
	qp.Device = device
	return QueueSubject(qp)
}
