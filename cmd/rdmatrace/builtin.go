package main

import "github.com/spf13/cobra"

// builtinExamples serves the commands that cobra provides.
var builtinExamples = map[string]string{
	"help":       "rdmatrace help run pingpong",
	"completion": "source <(rdmatrace completion bash)",
	"bash":       "source <(rdmatrace completion bash)",
	"zsh":        "source <(rdmatrace completion zsh)",
	"fish":       "rdmatrace completion fish | source",
	"powershell": "rdmatrace completion powershell | Out-String | Invoke-Expression",
}

func addBuiltinCommands(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, cmd := range root.Commands() {
		for _, cmd := range append([]*cobra.Command{cmd}, cmd.Commands()...) {
			if example, builtin := builtinExamples[cmd.Name()]; builtin {
				cmd.Example = "  " + example
			}
		}
	}
}
