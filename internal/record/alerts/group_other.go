//go:build !unix

package alerts

import "os/exec"

func killAsGroup(*exec.Cmd) {}
