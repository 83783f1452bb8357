//go:build !linux

package launch

import (
	"errors"
	"os/exec"
)

var errUnsupported = errors.New("recording needs Linux; this build only reads traces")

func runAs(*exec.Cmd, string) error { return errUnsupported }

// CheckTargets fails on this platform.
func CheckTargets([]int) ([]int, error) { return nil, errUnsupported }

// AllEnded is never closed on this platform.
func AllEnded([]int) <-chan struct{} { return nil }

// CheckCgroup fails on this platform.
func CheckCgroup(string) (string, error) { return "", errUnsupported }

// Removed is never closed on this platform.
func Removed(string) <-chan struct{} { return nil }
