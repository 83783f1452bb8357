package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func init() { subcommands = append(subcommands, newManualCommand) }

// newManualCommand serves scripts/install. cobra's own generator takes help texts for Markdown, and
// so turns "[flags] (-- COMMAND)" into a link.
func newManualCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "manual FOLDER",
		Short:   "Write a manual page for each command",
		Example: "  rdmatrace manual share/man/man1",
		Hidden:  true,
		Args:    cobra.ExactArgs(1),
		RunE:    func(cmd *cobra.Command, args []string) error { return writeManual(args[0], cmd.Root()) },
	}
}

func writeManual(folder string, cmd *cobra.Command) error {
	var related []string
	if cmd.HasParent() {
		related = append(related, pageName(cmd.Parent())+"(1)")
	}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			related = append(related, pageName(child)+"(1)")
			if err := writeManual(folder, child); err != nil {
				return err
			}
		}
	}
	page := manualPage(cmd) + ".SH SEE ALSO\n" + roff(strings.Join(related, ", "))
	return os.WriteFile(filepath.Join(folder, pageName(cmd)+".1"), []byte(page), 0o644)
}

func pageName(cmd *cobra.Command) string { return strings.ReplaceAll(cmd.CommandPath(), " ", "-") }

func manualPage(cmd *cobra.Command) string {
	var page strings.Builder
	fmt.Fprintf(&page, ".TH %s 1 \"\" \"rdmatrace %s\"\n.nh\n.ad l\n", strings.ToUpper(pageName(cmd)), cmd.Root().Version)
	page.WriteString(".SH NAME\n" + roff(pageName(cmd)+" - "+cmd.Short))
	synopsis := cmd.UseLine()
	if cmd.HasAvailableSubCommands() {
		synopsis = cmd.CommandPath() + " COMMAND [flags]"
	}
	page.WriteString(".SH SYNOPSIS\n" + roff(synopsis))
	if cmd.Long != "" {
		page.WriteString(".SH DESCRIPTION\n" + roff(cmd.Long))
	}
	if cmd.HasAvailableSubCommands() {
		page.WriteString(".SH COMMANDS\n")
	}
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			page.WriteString(".TP\n.B " + roff(child.Name()) + roff(child.Short))
		}
	}
	cmd.InitDefaultHelpFlag()
	cmd.InitDefaultVersionFlag()
	page.WriteString(".SH OPTIONS\n")
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		// A set of one flag gives its line just as --help does.
		var alone pflag.FlagSet
		alone.AddFlag(flag)
		if name, usage, shown := strings.Cut(strings.TrimSpace(alone.FlagUsages()), "  "); shown {
			page.WriteString(".TP\n.B " + roff(name) + roff(usage))
		}
	})
	page.WriteString(".SH EXAMPLES\n.nf\n" + roff(strings.ReplaceAll(cmd.Example, "\n  ", "\n")) + ".fi\n")
	return page.String()
}

var roffEscapes = strings.NewReplacer(`\`, `\e`, "-", `\-`, "'", `\(aq`, "\n.", "\n\\&.", "µ", `\(mc`)

// roff makes whole lines of plain text.
func roff(text string) string {
	return roffEscapes.Replace("\n" + strings.TrimSpace(text))[1:] + "\n"
}
