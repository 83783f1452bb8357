//go:build !linux || !cgo

package scout

import "errors"

// Visit fails: a build without cgo cannot call libibverbs.
func Visit(func(pid int, qps []uint64) error) error {
	return errors.New("this rdmatrace was built without cgo")
}
