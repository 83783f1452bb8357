// Package fact is what rules state their evidence in. A fact is a struct of plain values. Once the arbiter has
// decided, it is printed as JSON, and tells itself in words. Nothing reads those words but people.
package fact

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"sync"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// Fact is one piece of evidence. Its type's name and its JSON keys are promised to scripts.
type Fact interface {
	// Tell adds the fact to a finding's text.
	Tell(*Text)
}

var wordBreak = regexp.MustCompile(`([a-z])([A-Z])|([A-Z])([A-Z][a-z]{2})`)

// KindOf names a type of fact: RNRTimer is rnr-timer.
func KindOf(typeName string) string {
	return strings.ToLower(wordBreak.ReplaceAllString(typeName, "$1$3-$2$4"))
}

// kinds caches KindOf by type, since a report may have millions of facts.
var kinds sync.Map

// Tagged is a fact with its kind.
type Tagged struct{ Fact }

// Kind names the fact's type.
func (t Tagged) Kind() string {
	kind, known := kinds.Load(reflect.TypeOf(t.Fact))
	if !known {
		kind = KindOf(reflect.TypeOf(t.Fact).Name())
		kinds.Store(reflect.TypeOf(t.Fact), kind)
	}
	return kind.(string)
}

// MarshalJSON gives an object that has the kind, and then the fact's fields.
func (t Tagged) MarshalJSON() ([]byte, error) {
	kind := t.Kind()
	fields, err := json.Marshal(t.Fact)
	if err != nil {
		return nil, fmt.Errorf("encode the fact %s: %w", kind, err)
	}
	if len(fields) == len("{}") {
		return fmt.Appendf(nil, `{"kind":%q}`, kind), nil
	}
	return fmt.Appendf(nil, `{"kind":%q,%s`, kind, fields[1:]), nil
}

// Phrase is one of a fixed set of values. Scripts get its name, and people its words.
type Phrase struct{ name, words string }

// NewPhrase declares a value.
func NewPhrase(name, words string) Phrase { return Phrase{name, words} }

func (p Phrase) String() string { return p.words }

// MarshalText gives the name.
func (p Phrase) MarshalText() ([]byte, error) { return []byte(p.name), nil }

// Queue is a QP that was traced.
type Queue struct {
	Host   string `json:"host"`
	Device string `json:"device"`
	QPN    int64  `json:"qpn"`
	PID    int64  `json:"pid"`
	Comm   string `json:"comm"`
}

// QueueOf describes an end.
func QueueOf(end merge.End) Queue {
	return Queue{end.Host.Name, end.QP.DeviceName, end.QP.QPN, end.QP.PID, end.QP.Comm}
}

// String reads like "mlx5_0 QP 17".
func (q Queue) String() string { return fmt.Sprintf("%s QP %d", q.Device, q.QPN) }

// Peer is the other end of a QP. All of it is zero where nothing is known.
type Peer struct {
	// QPN, LID and GID are where the QP points.
	QPN    int64  `json:"qpn,omitempty"`
	LID    int64  `json:"lid,omitempty"`
	GID    string `json:"gid,omitempty"`
	Traced *Queue `json:"traced,omitempty"`
}

// PeerOf describes the other end of a QP, which may be nil.
func PeerOf(job *merge.Job, qp *model.QP) (peer Peer) {
	if qp == nil || qp.Datagram() {
		return peer
	}
	peer = Peer{QPN: qp.Attr.DestQPN, LID: merge.DestLID(qp), GID: qp.DestGID}
	if end, traced := job.Peer(qp); traced {
		peer.Traced = new(QueueOf(end))
	}
	return peer
}

// AddressOf describes a QP as its peer must point at it, as far as the host's facts say.
func AddressOf(end merge.End) Peer {
	qp := end.QP
	address := Peer{QPN: qp.QPN}
	device := end.Host.Meta.Host.Device(qp.Device)
	if device == nil {
		return address
	}
	for _, port := range device.Ports {
		if port.Number != qp.Attr.Port && len(device.Ports) > 1 {
			continue
		}
		address.LID = port.LID
		for _, gid := range port.GIDs {
			if qp.DestGID != "" && gid.Index == qp.Attr.GIDIndex {
				address.GID = gid.Address
			}
		}
	}
	return address
}

// Address reads like "QP 17 at GID ::ffff:192.0.2.1" or "QP 17 at LID 4".
func (p Peer) Address() string {
	var addresses []string
	if p.LID != 0 {
		addresses = append(addresses, fmt.Sprintf("LID %d", p.LID))
	}
	if p.GID != "" {
		addresses = append(addresses, "GID "+p.GID)
	}
	if len(addresses) == 0 {
		return fmt.Sprintf("QP %d", p.QPN)
	}
	return fmt.Sprintf("QP %d at %s", p.QPN, strings.Join(addresses, ", "))
}
