//go:build !linux

package lab

import (
	"errors"
	"os"
	"syscall"
)

// Every use of the lab begins by taking a lock, so this is the error it gives.
func flock(*os.File) error { return errors.New("the lab needs a Debian 12 machine") }

func tryFlock(*os.File) bool { return false }

func dieWithParent() *syscall.SysProcAttr { return nil }

func stopWakeupPreemption() {}
