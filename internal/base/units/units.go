// Package units writes quantities as people read them.
package units

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Duration gives three or four significant digits: 41 µs, 655.4 ms, 23.6 s.
func Duration(d time.Duration) string {
	switch {
	case d < 0:
		return "-" + Duration(max(-d, 1))
	case d < time.Microsecond:
		return fmt.Sprintf("%d ns", d)
	case d < 10*time.Microsecond:
		return fmt.Sprintf("%.1f µs", float64(d)/1e3)
	case d < time.Millisecond:
		return fmt.Sprintf("%d µs", d/time.Microsecond)
	case d < time.Second:
		return fmt.Sprintf("%.1f ms", float64(d)/1e6)
	case d < 10*time.Second:
		return fmt.Sprintf("%.2f s", d.Seconds())
	case d < 2*time.Hour:
		return fmt.Sprintf("%.1f s", d.Seconds())
	}
	return fmt.Sprintf("%.1f h", d.Hours())
}

// Time gives a moment in a form that --since takes: 2026-01-31 14:05:09 UTC.
func Time(t time.Time) string { return t.UTC().Format(time.DateTime) + " UTC" }

// Timer gives a protocol timer in milliseconds, as the standard's tables do: 655.36 ms.
func Timer(d time.Duration) string {
	return strings.TrimSuffix(strings.TrimRight(strconv.FormatFloat(float64(d)/1e6, 'f', 2, 64), "0"), ".") + " ms"
}

// Bytes uses binary prefixes.
func Bytes(n int64) string {
	size, prefix := float64(n), ""
	for _, next := range []string{"Ki", "Mi", "Gi", "Ti"} {
		if size < 1024 {
			break
		}
		size, prefix = size/1024, next
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + " " + prefix + "B"
}

// Count puts a regular noun in its number: "1 stall", "35 stalls".
func Count[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
