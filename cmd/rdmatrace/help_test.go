package main

import (
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// allCommands lists a command and all those beneath it.
func allCommands(cmd *cobra.Command) []*cobra.Command {
	all := []*cobra.Command{cmd}
	for _, child := range cmd.Commands() {
		all = append(all, allCommands(child)...)
	}
	return all
}

func TestEveryHelpHasAnExample(t *testing.T) {
	for _, cmd := range allCommands(newRootCommand()) {
		status, stdout, _ := runForOutput(strings.TrimPrefix(cmd.CommandPath(), "rdmatrace") + " --help")
		if _, examples, _ := strings.Cut(stdout, "\nExamples:\n"); status != 0 || !invocation.MatchString(strings.Split(examples, "\n\n")[0]) {
			t.Errorf("%s --help: status %d, and no example in:\n%s", cmd.CommandPath(), status, stdout)
		}
	}
}

// invocation finds rdmatrace's arguments in a line of shell.
var invocation = regexp.MustCompile(`\brdmatrace ([^|)#>&\n]+)`)

func TestExamplesUseRealCommandsAndFlags(t *testing.T) {
	for _, owner := range allCommands(newRootCommand()) {
		for _, example := range invocation.FindAllStringSubmatch(owner.Example, -1) {
			cmd, arguments, err := newRootCommand().Find(strings.Fields(example[1]))
			if err == nil {
				err = cmd.ParseFlags(arguments)
			}
			if err != nil {
				t.Errorf("%s: %v", example[0], err)
			}
		}
	}
}

func TestVersion(t *testing.T) {
	version = "1.2.3"
	t.Cleanup(func() { version = "" })
	if status, stdout, _ := runForOutput("--version"); status != 0 || stdout != "rdmatrace version 1.2.3\n" {
		t.Errorf("status %d and %q", status, stdout)
	}
}
