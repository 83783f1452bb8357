//go:build !linux

package beat

import "time"

var origin = time.Now()

func clock() time.Duration { return time.Since(origin) }
