// Package test runs rdmatrace end to end, in guests with real verbs and real
// probes. docs/lab.md says how to run the cases and how to add one.
package test
