package connectx

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Obey carries out an order of a guest's connectx command, such as "lose count=2", and gives what it prints.
// docs/lab.md lists the orders.
func (a *Adapter) Obey(order ...string) (output string, err error) {
	if len(order) == 0 {
		return "", errors.New("no order")
	}
	a.fabric.mu.Lock()
	defer a.fabric.mu.Unlock()
	if !a.guard(func() { output, err = a.obey(order[0], order[1:]) }) {
		return "", errors.New("the model failed")
	}
	return output, err
}

func (a *Adapter) obey(verb string, arguments []string) (string, error) {
	switch whole := strings.Join(append([]string{verb}, arguments...), " "); whole {
	case "port down", "port up":
		a.changeLink(&a.port.cut, whole == "port down")
		return "", nil
	case "reset faults":
		a.endFaults()
		return "", nil
	case "reset":
		a.endFaults()
		a.port.flowControl = shippedFlowControl(a.layouts)
		a.setLink(fastestPCIe, widestPCIe)
		a.changeLink(&a.port.cut, false)
		return "", nil
	case "show commands", "show faults":
		return strconv.FormatUint(a.tally[arguments[0]], 10), nil
	}
	settings, err := parseSettings(arguments)
	if err != nil {
		return "", err
	}
	switch verb {
	case "lose":
		return "", a.arm(&a.faults.message, settings)
	case "lose-packet":
		return "", a.arm(&a.faults.packet, settings)
	case "lose-ack":
		return "", a.arm(&a.faults.ack, settings)
	case "delay":
		if a.faults.delay = time.Duration(settings.take("ms", 0)) * time.Millisecond; a.faults.delay == 0 {
			return "", errors.New("delay needs ms=N")
		}
		return "", a.arm(&a.faults.completion, settings)
	case "pace":
		if a.faults.packetTime = time.Duration(settings.take("ms", 0)) * time.Millisecond; a.faults.packetTime == 0 {
			return "", errors.New("pace needs ms=N")
		}
		return "", a.arm(&a.faults.slow, settings)
	case "pause":
		a.faults.pauseTime, a.faults.pausePriority = time.Duration(settings.take("ms", 0))*time.Millisecond, settings.take("priority", 0)
		if a.faults.pauseTime == 0 || a.faults.pausePriority > 7 || a.fabric.link != RoCE {
			return "", errors.New("pause needs RoCE, ms=N and a priority up to 7")
		}
		return "", a.arm(&a.faults.pause, settings)
	case "pcie":
		return "", a.trainLink(settings)
	case "set", "add":
		return "", a.changeCounters(settings, verb == "add")
	}
	return "", fmt.Errorf("unknown order %q", verb)
}

func (a *Adapter) endFaults() {
	a.port.countPause()
	a.faults, a.port.pause = faults{}, pause{}
	clear(a.tally)
}

type settings map[string]uint64

func parseSettings(arguments []string) (settings, error) {
	parsed := settings{}
	for _, argument := range arguments {
		name, text, _ := strings.Cut(argument, "=")
		value, err := strconv.ParseUint(text, 0, 64)
		if err != nil {
			return nil, fmt.Errorf("%q is not NAME=NUMBER", argument)
		}
		parsed[name] = value
	}
	return parsed, nil
}

func (s settings) take(name string, otherwise uint64) uint64 {
	value, given := s[name]
	if delete(s, name); !given {
		return otherwise
	}
	return value
}

// arm takes the settings that are left for counters of the port.
func (a *Adapter) arm(t *trigger, s settings) error {
	wanted := trigger{after: s.take("after", 0), count: s.take("count", 1), qp: uint32(s.take("qp", 0))}
	for name, by := range s {
		held, key, err := a.findCounter(name, nil)
		if err != nil {
			return fmt.Errorf("unknown setting: %w", err)
		}
		wanted.rises = append(wanted.rises, rise{held, key, by})
	}
	*t = wanted
	return nil
}

// changeCounters uses the set of QP 1 unless told another, since that is the port's own.
func (a *Adapter) changeCounters(s settings, add bool) error {
	qp := a.addressed(uint32(s.take("qp", gsiQP)))
	for name, value := range s {
		held, key, err := a.findCounter(name, qp)
		if err != nil {
			return err
		}
		if add {
			value += held[key]
		}
		held[key] = value
	}
	return nil
}
