//go:build cgo

package scout

// #cgo CFLAGS: -Wall -Werror
// #cgo LDFLAGS: -ldl
import "C"

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strconv"
	"strings"
	"time"
)

const (
	// childName, as the name that a program is run by, makes it the scout. child_linux.c has it too.
	childName = "rdmatrace-scout"
	patience  = time.Minute
)

// Visit calls look while the child holds an ibv_qp for each provider in use on this host.
// Each is an extended QP if the provider has those, and has reached RTS if the device allowed.
func Visit(look func(pid int, qps []uint64) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	child := exec.CommandContext(ctx, "/proc/self/exe")
	child.Args = []string{childName}
	// The child leaves when this closes, as it does if we are killed.
	leash, err := child.StdinPipe()
	if err != nil {
		return err
	}
	output, err := child.StdoutPipe()
	if err != nil {
		return err
	}
	if err := child.Start(); err != nil {
		return err
	}
	qps, err := readReport(bufio.NewScanner(output))
	if err == nil {
		err = look(child.Process.Pid, qps)
	}
	// What it reported is all that matters, however it ends.
	_, _ = leash.Close(), child.Wait()
	return err
}

// readReport skips lines that it does not know, since providers print to standard output.
func readReport(lines *bufio.Scanner) ([]uint64, error) {
	var qps []uint64
	for lines.Scan() {
		switch word, rest, _ := strings.Cut(lines.Text(), " "); word {
		case "scout-qp":
			qp, err := strconv.ParseUint(rest, 0, 64)
			if err != nil {
				return nil, fmt.Errorf("reading the scout's report: %w", err)
			}
			qps = append(qps, qp)
		case "scout-failed":
			return nil, errors.New(rest)
		case "scout-done":
			return qps, nil
		}
	}
	return nil, errors.New("a provider crashed or hung while opening a device")
}
