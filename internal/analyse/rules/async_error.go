package rules

import (
	"cmp"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/evidence"
	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// AsyncError is a fatal event of a QP, an SRQ, a port or a device, or the removal of a device.
const AsyncError Cause = "async-error"

var asyncError = Rule{
	Cause: AsyncError, Title: "fatal asynchronous event", Class: Failure, OnTheWire: true,
	Needs: []model.Signal{model.AsyncEvents},
	Judge: judgeAsyncError,
}

func judgeAsyncError(s *evidence.Stall) []Claim {
	f := s.Failure
	if f == nil || f.Affected == nil || f.CQ != nil {
		return nil
	}
	// It is the first error only if none was lost just before it.
	claim := Claim{Decisive: true, Direct: true, Culprit: s.Host, AnyQP: f.QP == nil, Since: f.Time - int64(time.Second)}
	if f.Removal != nil {
		claim.add(DeviceRemoved{fact.QueueOf(f.End), f.Time})
	} else {
		claim.add(asyncEvent(f), Broke{fact.QueueOf(f.End), f.QP != nil, f.Async.Code})
	}
	if f.OfPort() {
		claim.add(PortDown{f.End.QP.DeviceName, f.Port, f.Restored != 0, time.Duration(cmp.Or(f.Restored, s.Host.End) - f.Time), f.Restored})
	}
	return []Claim{claim}
}

// AsyncEvent is an asynchronous event, by its name in enum ibv_event_type.
type AsyncEvent struct {
	Event  string `json:"event"`
	Device string `json:"device"`

	time int64
}

func asyncEvent(f *evidence.Failure) AsyncEvent {
	return AsyncEvent{f.Async.Code.String(), f.End.QP.DeviceName, f.Time}
}

func (f AsyncEvent) Tell(t *fact.Text) {
	t.Show("The driver raised the asynchronous event %s.", f.Event)
	t.At(t.Stall.Host, f.time, f.Device, "%s", f.Event)
}

// Broke is a QP that an asynchronous event put out of use.
type Broke struct {
	QP Queue `json:"qp"`
	// OwnEvent is true if the event named this QP, and false if it was about its SRQ, port or device.
	OwnEvent bool `json:"own_event"`

	code event.AsyncCode
}

const deviceAdvice = "The device failed or was removed. Read the kernel's log, and send it to the vendor with 'rdmatrace bundle'."

var asyncAdvice = map[event.AsyncCode]string{
	event.AsyncQPRequest:   "The peer sent a request that this QP cannot accept. Compare the QPs' types, access flags and path MTUs.",
	event.AsyncQPAccess:    "The peer broke this end's access rights. Check the rkey, address and length that it was given.",
	event.AsyncPortError:   "The port went down. Check the cable, the switch port and, on InfiniBand, the subnet manager.",
	event.AsyncDeviceFatal: deviceAdvice,
}

func (f Broke) Tell(t *fact.Text) {
	if f.OwnEvent {
		t.Say("%v of %s got %v, and is now in the error state.", f.QP, t.Owner(f.QP), f.code)
	} else {
		t.Say("%s raised %v while %s was using it.", f.QP.Device, f.code, t.Owner(f.QP))
	}
	t.Advice = cmp.Or(asyncAdvice[f.code], "Read the kernel's log for the driver's reason, and send it to the vendor with 'rdmatrace bundle'.")
}

// PortDown is how long a port was down, or had been when the recording ended.
type PortDown struct {
	Device   string        `json:"device"`
	Port     int64         `json:"port"`
	CameBack bool          `json:"came_back"`
	Down     time.Duration `json:"down_ns"`

	restored int64
}

func (f PortDown) Tell(t *fact.Text) {
	if !f.CameBack {
		t.Say("Port %d was not seen to come back in the %s that followed.", f.Port, units.Duration(f.Down))
		return
	}
	t.Say("Port %d came back after %s.", f.Port, units.Duration(f.Down))
	t.At(t.Stall.Host, f.restored, f.Device, "%v", event.AsyncPortActive)
	t.Advice = "The link flapped. Check the cable, its transceivers and the switch port's log. A QP that failed meanwhile must be connected again."
}

// DeviceRemoved is a device that went away from under a QP.
type DeviceRemoved struct {
	QP Queue `json:"qp"`

	noticed int64
}

func (f DeviceRemoved) Tell(t *fact.Text) {
	t.Say("%s was removed while %s was using it.", f.QP.Device, t.Owner(f.QP))
	t.Show("The kernel stopped listing the device, and destroyed its queues.")
	t.At(t.Stall.Host, f.noticed, f.QP.Device, "is found to be gone")
	t.Advice = deviceAdvice
}
