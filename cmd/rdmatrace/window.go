package main

import (
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
)

// readingFlags are those that every command which diagnoses traces has.
type readingFlags struct {
	stall        time.Duration
	since, until string
}

func (f *readingFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.DurationVar(&f.stall, "stall", 0, "shortest wait that counts as a stall (default: the recording's)")
	flags.StringVar(&f.since, "since", "", "leave out what came before `TIME`, such as '2026-01-31 14:05', or 2h for two hours ago")
	flags.StringVar(&f.until, "until", "", "leave out what came after `TIME`")
}

// options takes the moment from which a time such as 2h counts back.
func (f *readingFlags) options(cmd *cobra.Command, now time.Time) (options model.Options, err error) {
	if options.Threshold = f.stall; cmd.Flags().Changed("stall") && f.stall <= 0 {
		return options, usageErrorf("--stall must be above 0, such as 10ms")
	}
	window := &options.Window
	for _, end := range []struct {
		flag, text string
		time       *time.Time
	}{{"since", f.since, &window.Since}, {"until", f.until, &window.Until}} {
		if !cmd.Flags().Changed(end.flag) {
			continue
		}
		if *end.time = parseTime(end.text, now); end.time.IsZero() {
			return options, usageErrorf("--%s %q: give a time such as 14:05, '2026-01-31 14:05:09' or 2026-01-31T14:05:09Z, "+
				"or how long ago, such as 90s, 2h or 7d", end.flag, end.text)
		}
	}
	if _, relative := parseAge(f.since); relative && window.Until.IsZero() {
		// "The last two hours" end now, so a watch that has died since leaves a gap.
		window.Until = now
	}
	if !window.Until.IsZero() && !window.Since.Before(window.Until) {
		return options, usageErrorf("--since must be earlier than --until, as in --since 2h --until 1h")
	}
	return options, nil
}

// parseTime gives the zero time for text that it does not know. A time with no zone is in now's.
func parseTime(text string, now time.Time) time.Time {
	if age, relative := parseAge(text); relative {
		return now.Add(-age)
	}
	if t, err := time.Parse(time.RFC3339, text); err == nil {
		return t
	}
	zone := now.Location()
	if bare, isUTC := strings.CutSuffix(text, " UTC"); isUTC {
		text, zone = bare, time.UTC
	}
	today := now.In(zone).Format(time.DateOnly) + " "
	for _, layout := range []string{time.DateTime, "2006-01-02 15:04", time.DateOnly} {
		for _, whole := range []string{strings.Replace(text, "T", " ", 1), today + text} {
			if t, err := time.ParseInLocation(layout, whole, zone); err == nil {
				return t
			}
		}
	}
	return time.Time{}
}

func parseAge(text string) (age time.Duration, ok bool) {
	const day = 24 * time.Hour
	if number, inDays := strings.CutSuffix(text, "d"); inDays {
		days, err := strconv.ParseFloat(number, 64)
		return time.Duration(days * float64(day)), err == nil && days >= 0 && days < float64(math.MaxInt64/day)
	}
	age, err := time.ParseDuration(text)
	return age, err == nil && age >= 0
}
