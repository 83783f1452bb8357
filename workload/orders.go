package workload

import "github.com/rdmatrace/rdmatrace/verbs"

// Order is the order in which one end of a ping-pong posts and waits.
type Order string

// The orders. In the first two a message can arrive before its receive is posted.
const (
	// Overlap posts the send, posts the receive, and waits for both.
	Overlap Order = "overlap"
	// Lockstep posts the receive, waits, posts the send, and waits.
	Lockstep Order = "lockstep"
	// Prepost posts the receive before the send that invites the reply.
	Prepost Order = "prepost"
)

// A client's round begins with no receive posted for it.
var clientRounds = map[Order][]verbs.Step{
	Overlap:  {verbs.PostSend, verbs.PostRecv, verbs.AwaitBoth},
	Lockstep: {verbs.PostSend, verbs.AwaitSend, verbs.PostRecv, verbs.AwaitRecv},
	Prepost:  {verbs.PostRecv, verbs.PostSend, verbs.AwaitBoth},
}

// A server's round begins at its wait for the message, whose receive the round before has posted.
var serverRounds = map[Order][]verbs.Step{
	Overlap:  {verbs.AwaitBoth, verbs.PostSend, verbs.PostRecv},
	Lockstep: {verbs.AwaitRecv, verbs.PostSend, verbs.AwaitSend, verbs.PostRecv},
	Prepost:  {verbs.AwaitBoth, verbs.PostRecv, verbs.PostSend},
}

// The server takes no part in a read or a write, so there is nothing to put in order.
var oneSidedRounds = map[Op][]verbs.Step{
	Write: {verbs.PostWrite, verbs.AwaitSend},
	Read:  {verbs.PostRead, verbs.AwaitSend},
}
