//go:build manual

package main

import (
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
	"github.com/spf13/pflag"
)

// Only scripts/install builds this command, which keeps a Markdown library out of the product.
func init() { subcommands = append(subcommands, newManualCommand) }

func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "manual FOLDER",
		Short:  "Write the manual pages",
		Hidden: true,
		Args:   cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			root := cmd.Root()
			root.DisableAutoGenTag = true
			escapeHelp(root)
			return doc.GenManTree(root, &doc.GenManHeader{Source: "rdmatrace " + root.Version, Manual: "rdmatrace"}, args[0])
		},
	}
}

var markup = regexp.MustCompile(`[*_<>\[\]\\]`)

// escapeHelp keeps plain help texts from being taken for Markdown.
func escapeHelp(cmd *cobra.Command) {
	cmd.Long = markup.ReplaceAllString(cmd.Long, `\$0`)
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		flag.Usage = markup.ReplaceAllString(strings.ReplaceAll(flag.Usage, "`", ""), `\$0`)
	})
	for _, child := range cmd.Commands() {
		escapeHelp(child)
	}
}
