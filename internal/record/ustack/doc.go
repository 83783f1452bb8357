// Package ustack gives the user stack of a thread, without stopping or signalling it. A Snapshot
// copies what it needs while the thread is off its CPU, or takes the copy that a perf sample made.
// A Symbolizer does the slow part later, even if the process has gone by then. It exists on Linux only.
package ustack
