// Package fields names the kinds and fields of a trace's events, including those newer than this program.
package fields

import (
	"fmt"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// maxCachedLabels is more than any real enumeration has.
const maxCachedLabels = 256

// Catalog describes the events of one trace.
type Catalog map[trace.Kind]*Kind

// Kind describes one kind of event.
type Kind struct {
	trace.Schema
	// labels has a cache for each enumerated field, since event.Label is slow.
	labels []map[int64]string
}

// Read makes a host's catalog from the header of its trace.
func Read(host *merge.Host) (Catalog, error) {
	schemas, err := host.Kinds()
	catalog := Catalog{}
	for _, schema := range schemas {
		catalog[schema.Kind] = newKind(schema)
	}
	return catalog, err
}

// Of describes an event. It makes up names for a kind that the header does not list.
func (c Catalog) Of(e *trace.Event) *Kind {
	kind := c[e.Kind]
	if kind == nil {
		schema := trace.Schema{Kind: e.Kind, Name: fmt.Sprintf("kind_%d", e.Kind), Text: "text"}
		for i := range trace.MaxArgs {
			schema.Fields = append(schema.Fields, fmt.Sprintf("field_%d", i))
		}
		kind = newKind(schema)
		c[e.Kind] = kind
	}
	return kind
}

func newKind(schema trace.Schema) *Kind {
	kind := &Kind{Schema: schema, labels: make([]map[int64]string, len(schema.Fields))}
	for i := range kind.labels {
		if event.Label(&trace.Event{Kind: schema.Kind}, i) != "" {
			kind.labels[i] = map[int64]string{}
		}
	}
	return kind
}

// Label names the value of an enumerated field, and is empty for a plain number.
func (k *Kind) Label(e *trace.Event, field int) string {
	cache := k.labels[field]
	if cache == nil {
		return ""
	}
	label, ok := cache[e.Args[field]]
	if !ok {
		if label = event.Label(e, field); len(cache) < maxCachedLabels {
			cache[e.Args[field]] = label
		}
	}
	return label
}

// attrBits gives the bit of a QPAttr's or QPLimits' mask that says whether each field was set.
var attrBits = map[string]int64{
	"state": event.AttrState, "port": event.AttrPort, "dest_qpn": event.AttrDestQPN, "mtu": event.AttrMTU,
	"dest_lid": event.AttrPath, "gid_index": event.AttrPath, "service_level": event.AttrPath, "traffic_class": event.AttrPath,
	"timeout": event.AttrTimeout, "retry_cnt": event.AttrRetryCount, "rnr_retry": event.AttrRNRRetry,
	"min_rnr_timer": event.AttrMinRNRTimer, "sq_psn": event.AttrSendPSN, "rq_psn": event.AttrRecvPSN,
	"max_rd_atomic": event.AttrReadDepth, "max_dest_rd_atomic": event.AttrResponderDepth, "qkey": event.AttrQKey,
}

func setsAttributes(e *trace.Event) bool {
	return e.Kind == event.KindQPAttr || e.Kind == event.KindQPLimits
}

// depthFields are known only while their queue stands still.
var depthFields = []string{
	"work", "outstanding", "signalled", "oldest", "oldest_signalled", "messages", "bytes", "full",
	"posted", "unpolled", "receives", "solicited", "armed",
}

// Unset reports whether a field holds no value: an attribute that was not given, or a depth that could not be read.
func (k *Kind) Unset(e *trace.Event, field int) bool {
	switch e.Kind {
	case event.KindQPAttr, event.KindQPLimits:
		bit := attrBits[k.Fields[field]]
		return bit != 0 && k.Value(e, "mask")&bit == 0
	case event.KindSendQueue, event.KindReceiveQueue, event.KindCompletionQueue:
		motion := event.Motion(k.Value(e, "motion"))
		return e.Args[field] == event.Unknown || (motion == event.Moving || motion == event.Unreadable) && slices.Contains(depthFields, k.Fields[field])
	}
	return false
}

// Telling reports whether a field belongs in a short listing. A 0 does only where it is known to have been meant.
func (k *Kind) Telling(e *trace.Event, field int) bool {
	meant := k.Label(e, field) != "" || setsAttributes(e) && attrBits[k.Fields[field]] != 0
	return (meant || e.Args[field] != 0) && !k.Unset(e, field)
}

// Value gives a field by its name, or 0 if the kind has none such.
func (k *Kind) Value(e *trace.Event, name string) int64 {
	for i, field := range k.Fields {
		if field == name {
			return e.Args[i]
		}
	}
	return 0
}

// Routine reports whether a healthy program has such events all the time.
func Routine(host *merge.Host, e *trace.Event) bool {
	switch e.Kind {
	case event.KindWait:
		return event.As[event.Wait](e).Duration < int64(host.Threshold)
	case event.KindCall:
		return event.As[event.Call](e).Duration < int64(host.Threshold)
	case event.KindCompletion:
		return event.As[event.Completion](e).Status == event.StatusSuccess
	case event.KindStack:
		return event.As[event.Stack](e).Sampled != 0
	case event.KindNotify, event.KindMark, event.KindSample, event.KindLinkReading, event.KindHistogram, event.KindCPUUse:
		return true
	}
	return false
}

// BeginsState reports whether an event is the late news of a queue's or a thread's state. Package tracks shows those.
func BeginsState(e *trace.Event) bool {
	return e.Kind == event.KindSendQueue || e.Kind == event.KindReceiveQueue || e.Kind == event.KindCompletionQueue || e.Kind == event.KindActivity
}

// ErrorInWords reads like "send fails: remote access error, vendor syndrome 136 (0x88)".
func ErrorInWords(e *event.ErrorEntry) string {
	return fmt.Sprintf("%v fails: %v, vendor syndrome %d (%#x)", e.Request, e.Status, e.Vendor, e.Vendor)
}

// OfProcess reports whether an event is about a process, and no thread or queue of it.
func OfProcess(e *trace.Event) bool {
	return e.Kind == event.KindUnread || e.Kind == event.KindUnmapped
}

// UnreadInWords reads like "RDMA_CM_EVENT_DISCONNECTED lies unread".
func UnreadInWords(e *event.Unread) string {
	if e.Over != 0 {
		return e.Name() + " lay unread"
	}
	return e.Name() + " lies unread"
}
