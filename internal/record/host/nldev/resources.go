package nldev

import (
	"errors"
	"fmt"
	"syscall"

	"github.com/mdlayher/netlink"
)

// Devices gives the index of each device, by name.
func (c *Client) Devices() (map[string]int64, error) {
	replies, err := c.ask(cmdGet, netlink.Dump)
	if err != nil {
		return nil, fmt.Errorf("list RDMA devices: %w", err)
	}
	devices := make(map[string]int64, len(replies))
	for _, reply := range replies {
		device := attribute(reply.Data)
		devices[string(device.find(attrDeviceName).text())] = device.find(attrDevice).number()
	}
	return devices, nil
}

// driverNames is indexed by enum rdma_driver_id.
var driverNames = []string{"", "mlx5", "mlx4", "cxgb3", "cxgb4", "mthca", "bnxt_re", "ocrdma", "nes", "irdma",
	"vmw_pvrdma", "qedr", "hns", "usnic", "rxe", "hfi1", "qib", "efa", "siw", "erdma", "mana", "ionic"}

// Driver names a device's driver, or gives "" if it cannot. The kernel loads ib_uverbs to answer.
func (c *Client) Driver(device int64) string {
	kind := netlink.Attribute{Type: attrChardevType, Data: []byte("uverbs\x00")}
	replies, err := c.ask(cmdGetChardev, 0, u32(attrDevice, device), kind)
	id := single(replies).find(attrDriverID).number()
	if err != nil || id >= int64(len(driverNames)) {
		return ""
	}
	return driverNames[id]
}

// QP is a queue pair. Type and State are those of the verbs enums.
type QP struct {
	Port, QPN, DestQPN, Type, State, PD int64
	// TID is the thread that created it. It is 0 if that has exited, or lies outside our pid namespace.
	TID int64
	// Module is the owner of a QP that belongs to the kernel.
	Module string
}

// QPs lists a device's queue pairs. On mlx5 each costs a firmware command.
func (c *Client) QPs(device int64) ([]QP, error) {
	// Newer kernels hide QPs of type driver unless asked for details, and older ones may refuse the question.
	details := netlink.Attribute{Type: attrDetails, Data: []byte{1}}
	replies, err := c.ask(cmdQPGet, netlink.Dump, u32(attrDevice, device), details)
	if errors.Is(err, syscall.EINVAL) {
		replies, err = c.ask(cmdQPGet, netlink.Dump, u32(attrDevice, device))
	}
	if err != nil {
		return nil, fmt.Errorf("list QPs: %w", err)
	}
	var qps []QP
	for row := range rows(replies, attrQPTable) {
		qps = append(qps, qpIn(row))
	}
	return qps, nil
}

// QP describes one queue pair. It fails if that is not on the port.
func (c *Client) QP(device, port, qpn int64) (QP, error) {
	replies, err := c.ask(cmdQPGet, 0, u32(attrDevice, device), u32(attrPort, port), u32(attrQPN, qpn))
	if err != nil {
		return QP{}, fmt.Errorf("look up QP %d: %w", qpn, err)
	}
	return qpIn(single(replies)), nil
}

func qpIn(row attribute) QP {
	return QP{
		Port:    row.find(attrPort).number(),
		QPN:     row.find(attrQPN).number(),
		DestQPN: row.find(attrDestQPN).number(),
		Type:    row.find(attrType).number(),
		State:   row.find(attrState).number(),
		PD:      row.find(attrPD).number(),
		TID:     row.find(attrPID).number(),
		Module:  string(row.find(attrKernelName).text()),
	}
}

// PDCreators gives the thread that created each of a device's protection domains, or 0 as for QP.TID.
func (c *Client) PDCreators(device int64) (map[int64]int64, error) {
	replies, err := c.ask(cmdPDGet, netlink.Dump, u32(attrDevice, device))
	if err != nil {
		return nil, fmt.Errorf("list protection domains: %w", err)
	}
	creators := map[int64]int64{}
	for row := range rows(replies, attrPDTable) {
		creators[row.find(attrPD).number()] = row.find(attrPID).number()
	}
	return creators, nil
}

// PDModules names the owner of each of a device's protection domains that belongs to the kernel.
func (c *Client) PDModules(device int64) (modules []string, _ error) {
	replies, err := c.ask(cmdPDGet, netlink.Dump, u32(attrDevice, device))
	if err != nil {
		return nil, fmt.Errorf("list protection domains: %w", err)
	}
	for row := range rows(replies, attrPDTable) {
		if name := row.find(attrKernelName).text(); len(name) > 0 {
			modules = append(modules, string(name))
		}
	}
	return modules, nil
}

// RawQP gives the driver's own dump of a queue pair. It needs CAP_NET_ADMIN.
func (c *Client) RawQP(device, port, qpn int64) ([]byte, error) {
	replies, err := c.ask(cmdQPGetRaw, 0, u32(attrDevice, device), u32(attrPort, port), u32(attrQPN, qpn))
	if err != nil {
		return nil, fmt.Errorf("dump QP %d: %w", qpn, err)
	}
	return single(replies).find(attrRaw), nil
}
