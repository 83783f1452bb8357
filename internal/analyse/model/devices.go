package model

import (
	"encoding/json"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

// addDevice puts a device that came during the recording among the host's facts.
func (s *Summarizer) addDevice(description string) {
	var device facts.Device
	host := &s.summary.Meta.Host
	if json.Unmarshal([]byte(description), &device) != nil || host.Device(device.Index) != nil {
		return
	}
	// The header's own list may be shared.
	host.Devices = append(slices.Clip(host.Devices), device)
	for _, qp := range s.summary.QPs {
		if qp.Device == device.Index {
			qp.DeviceName, qp.Driver = device.Name, s.summary.DriverOf(device.Index)
		}
	}
}

// outageOf finds the failure of a port that is down, or nil.
func (s *Summarizer) outageOf(device, port int64) *Failure {
	for _, f := range slices.Backward(s.summary.Failures) {
		if f.OfPort() && f.Device == device && f.Port == port && f.Restored == 0 {
			return f
		}
	}
	return nil
}
