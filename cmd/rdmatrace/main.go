// Command rdmatrace finds out why an RDMA call stalled.
package main

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// Exit statuses. Scripts depend on them.
const (
	exitFailed  = 1
	exitUsage   = 2
	exitMatched = 3
)

// version is set by the linker in release builds.
var version string

// subcommands holds a constructor from each subcommand's file.
var subcommands []func() *cobra.Command

// exitError ends the program with a chosen status, and a message if err is not nil.
type exitError struct {
	status int
	err    error
}

func (e exitError) Error() string { return fmt.Sprintf("exit status %d: %v", e.status, e.err) }
func (e exitError) Unwrap() error { return e.err }

func usageErrorf(format string, args ...any) error {
	return exitError{exitUsage, fmt.Errorf(format, args...)}
}

func main() {
	root := guardReaders(newRootCommand())
	messages, flush := standardError()
	root.SetErr(messages)
	status := execute(root)
	flush()
	os.Exit(status)
}

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "rdmatrace",
		Short: "Find out why an RDMA call stalled",
		Long: "rdmatrace records what a program, the kernel and the adapter did, names the cause of each\n" +
			"stall with its evidence, and packs it all for a support case.",
		Example: "  sudo rdmatrace record -o app.rdt -- ./app\n" +
			"  rdmatrace report app.rdt",
		Version:       toolVersion(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	for _, newCommand := range subcommands {
		root.AddCommand(newCommand())
	}
	addBuiltinCommands(root)
	root.SetFlagErrorFunc(withExample)
	return root
}

// valueExamples are by the type of a flag's value.
var valueExamples = map[string]string{
	"duration": "a number with a unit, such as 500us, 10ms, 30s or 1h30m",
	"int":      "a whole number in digits, such as 4096",
	"int64":    "a whole number in digits, such as 4096",
	"intSlice": "whole numbers with commas between, such as 1,2,5",
}

// withExample says what a bad value should look like, in place of what its parser tripped over.
func withExample(_ *cobra.Command, err error) error {
	if bad, ok := errors.AsType[*pflag.InvalidValueError](err); ok {
		if example, known := valueExamples[bad.GetFlag().Value.Type()]; known {
			return fmt.Errorf("--%s %q: give %s", bad.GetFlag().Name, bad.GetValue(), example)
		}
	}
	return err
}

// execute runs the command line and gives the exit status.
func execute(root *cobra.Command) int {
	// Any error from before this hook is cobra's complaint about the command line.
	parsed := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		if parsed = err == nil; !parsed {
			return err
		}
		return confine(cmd)
	}
	cmd, err := root.ExecuteC()
	if err == nil {
		return 0
	}
	exit := exitError{exitFailed, err}
	if !errors.As(err, &exit) && !parsed {
		exit.status = exitUsage
	}
	switch {
	case exit.err == nil:
	case exit.status == exitUsage:
		root.PrintErrf("rdmatrace: %v; see '%s --help'\n", exit.err, cmd.CommandPath())
	default:
		root.PrintErrf("rdmatrace: %v\n", exit.err)
	}
	return exit.status
}

func toolVersion() string {
	if version != "" {
		return version
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
