// Package scout shows where the host's providers keep their functions, before any target runs.
//
// It runs this very program again as a child, which opens each device and creates a QP that never
// sends. Provider code so stays out of the recorder, and a provider's crash or hang costs only the child.
package scout
