package connectx

import (
	"errors"
	"fmt"
	"maps"
	"slices"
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
	case "reset":
		a.faults = faults{}
		clear(a.tally)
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
		return "", a.faults.message.set(settings)
	case "lose-packet":
		return "", a.faults.packet.set(settings)
	case "lose-ack":
		return "", a.faults.ack.set(settings)
	case "delay":
		if a.faults.delay = time.Duration(settings.take("ms", 0)) * time.Millisecond; a.faults.delay == 0 {
			return "", errors.New("delay needs ms=N")
		}
		return "", a.faults.completion.set(settings)
	case "pace":
		if a.faults.packetTime = time.Duration(settings.take("ms", 0)) * time.Millisecond; a.faults.packetTime == 0 {
			return "", errors.New("pace needs ms=N")
		}
		return "", a.faults.slow.set(settings)
	case "set", "add":
		return "", a.changeCounters(settings, verb == "add")
	}
	return "", fmt.Errorf("unknown order %q", verb)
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

func (t *trigger) set(s settings) error {
	wanted := trigger{after: s.take("after", 0), count: s.take("count", 1), qp: uint32(s.take("qp", 0))}
	if len(s) > 0 {
		return fmt.Errorf("unknown settings %v", slices.Sorted(maps.Keys(s)))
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
