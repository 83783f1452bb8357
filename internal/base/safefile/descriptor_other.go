//go:build !unix

package safefile

import (
	"fmt"
	"os"
)

func openDescriptor(_ int, path string) (*os.File, error) {
	return nil, fmt.Errorf("this system has no %s; name a file", path)
}
