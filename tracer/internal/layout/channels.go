//go:build linux && (amd64 || arm64)

package layout

// Channels says where events wait to be read. These follow from the order of the structures' members,
// which is the same from 5.10 to 6.12. Whoever follows them checks each list's links.
type Channels struct {
	// CMFile, CMEvents and CMWaiters are in a ucma_file, and CMCode is from the link of a ucma_event.
	CMFile, CMEvents, CMWaiters, CMCode uint32
	// PrivateData is in a struct file.
	PrivateData uint32
	// AsyncEvents is from the wait queue of an ib_uverbs_event_queue, and AsyncCode back from the link of an event.
	AsyncEvents, AsyncCode uint32
}

func (l *Layout) findChannels(r *resolver) {
	// An event's user handle and id come before its code.
	const codeInResponse = 12
	c := &l.Channels
	c.CMFile = r.size("mutex")
	c.CMEvents = c.CMFile + pointerSize + listHeadSize
	c.CMWaiters, c.CMCode = c.CMEvents+listHeadSize, listHeadSize+codeInResponse
	c.PrivateData = r.or("file.private_data", 0)
	c.AsyncEvents, c.AsyncCode = r.size("wait_queue_head")+pointerSize, pointerSize
}

// AsyncFile is the place of the asynchronous channel in a CQ's uobject, before the list and the count of its events.
func (l *Layout) AsyncFile() uint32 { return l.Probes.UeventReported - listHeadSize - pointerSize }

// AsyncWaiters is the place of the wait queue in that channel, which begins as a completion channel does.
func (l *Layout) AsyncWaiters() uint32 { return l.Probes.ChannelFileQueue + l.Probes.QueuePollWait }
