package nldev

import (
	"fmt"
	"iter"

	"github.com/mdlayher/netlink"
)

const modeManual = 2

// Counters yields names and values. A name is valid only during its turn.
type Counters = iter.Seq2[[]byte, uint64]

// PortCounters reads all of a port's hardware counters, past the cache that sysfs keeps.
// The reply must fit a page, so it fails with EMSGSIZE on a driver with very many.
func (c *Client) PortCounters(device, port int64) (Counters, error) {
	replies, err := c.ask(cmdStatGet, 0, u32(attrDevice, device), u32(attrPort, port))
	if err != nil {
		return nil, fmt.Errorf("read port counters: %w", err)
	}
	return countersIn(single(replies).find(attrCounterTable)), nil
}

// Set is a set of counters, and the QPs that step it in place of their port's.
type Set struct {
	ID       int64
	QPNs     []int64
	Counters Counters
}

// CounterSets reads all the sets of a port. It may skip one if another goes meanwhile.
func (c *Client) CounterSets(device, port int64) ([]Set, error) {
	replies, err := c.ask(cmdStatGet, netlink.Dump,
		u32(attrDevice, device), u32(attrPort, port), u32(attrStatResource, attrQPTable))
	if err != nil {
		return nil, fmt.Errorf("read QP counters: %w", err)
	}
	var sets []Set
	for row := range rows(replies, attrSetTable) {
		sets = append(sets, setIn(row))
	}
	return sets, nil
}

// CounterSet reads one set. It fails with ENOENT once the set's last QP has left it.
func (c *Client) CounterSet(device, port, id int64) (Set, error) {
	replies, err := c.ask(cmdStatGet, 0,
		u32(attrDevice, device), u32(attrPort, port), u32(attrStatResource, attrQPTable), u32(attrSetID, id))
	if err != nil {
		return Set{}, fmt.Errorf("read QP counters: %w", err)
	}
	return setIn(single(replies)), nil
}

func setIn(row attribute) Set {
	set := Set{ID: row.find(attrSetID).number(), Counters: countersIn(row.find(attrCounterTable))}
	for _, qp := range row.find(attrQPTable).all() {
		set.QPNs = append(set.QPNs, qp.find(attrQPN).number())
	}
	return set
}

// Bind gives a QP a new set of counters, and returns the set's id. It needs CAP_NET_ADMIN.
func (c *Client) Bind(device, port, qpn int64) (int64, error) {
	replies, err := c.ask(cmdStatSet, 0, u32(attrDevice, device), u32(attrPort, port),
		u32(attrStatResource, attrQPTable), u32(attrStatMode, modeManual), u32(attrQPN, qpn))
	if err != nil {
		return 0, fmt.Errorf("bind counters to QP %d: %w", qpn, err)
	}
	return single(replies).find(attrSetID).number(), nil
}

// Unbind undoes Bind. The kernel undoes it too, when the QP is destroyed.
func (c *Client) Unbind(device, port, qpn, set int64) error {
	_, err := c.ask(cmdStatDel, 0, u32(attrDevice, device), u32(attrPort, port),
		u32(attrStatResource, attrQPTable), u32(attrSetID, set), u32(attrQPN, qpn))
	if err != nil {
		return fmt.Errorf("unbind counters from QP %d: %w", qpn, err)
	}
	return nil
}

func countersIn(table attribute) Counters {
	return func(yield func([]byte, uint64) bool) {
		for _, row, rows := table.cut(); row != nil; _, row, rows = rows.cut() {
			var name, value attribute
			for kind, field, rest := row.cut(); field != nil; kind, field, rest = rest.cut() {
				switch kind {
				case attrCounterName:
					name = field
				case attrCounterValue:
					value = field
				}
			}
			if !yield(name.text(), uint64(value.number())) {
				return
			}
		}
	}
}
