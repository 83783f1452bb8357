// Package html writes a diagnosis as one page that works offline.
//
// The words are plain HTML, so that they survive a viewer that runs no scripts. The charts are
// drawn by the scripts in assets, from compressed data that is bounded however long the traces are.
package html

import (
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/report/text"
	"github.com/rdmatrace/rdmatrace/internal/units"
)

//go:embed assets
var assets embed.FS

// The scripts share one scope, and are run in this order.
var (
	scripts = []string{"uplot/uPlot.iife.min.js"}
	styles  = []string{"uplot/uPlot.min.css", "page.css"}
)

// page is what the template is given.
type page struct {
	overview
	Policy, Licence, Data string
	Script                template.JS
	Style                 template.CSS
}

// Write writes the page. It reads the job's traces once more.
func Write(w io.Writer, r *diagnose.Report) error {
	// The template keeps text from becoming markup. safe shows the characters that would hide or reorder it.
	functions := template.FuncMap{"safe": text.Safe, "duration": units.Duration}
	layout, err := template.New("page").Funcs(functions).Parse(asset("page.html"))
	if err != nil {
		return fmt.Errorf("the page's template: %w", err)
	}
	script, style := asset(scripts...), asset(styles...)
	return layout.Execute(w, page{
		overview: newOverview(r),
		Policy: fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; img-src data:; base-uri 'none'; form-action 'none'",
			digest(script), digest(style)),
		Licence: asset("uplot/LICENSE"),
		Script:  template.JS(script),
		Style:   template.CSS(style),
	})
}

// asset joins embedded files. A browser drops carriage returns before it checks a digest, so they go here too.
func asset(names ...string) string {
	var joined strings.Builder
	for _, name := range names {
		content, err := assets.ReadFile("assets/" + name)
		if err != nil {
			panic(err)
		}
		joined.WriteString(strings.ReplaceAll(string(content), "\r", "") + "\n")
	}
	return joined.String()
}

func digest(content string) string {
	sum := sha256.Sum256([]byte(content))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}
