//go:build !unix

package segments

import "os"

// claim has nobody to keep out, since this system cannot record.
func claim(path string) (*os.File, error) { return os.Open(path) }
