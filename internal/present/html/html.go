// Package html writes a diagnosis as one page that works offline.
//
// The words are plain HTML, so that they survive a viewer that runs no scripts. The charts are
// drawn by the scripts in assets, from compressed data that is bounded however long the traces are.
package html

import (
	"bytes"
	"crypto/sha256"
	"embed"
	"encoding/base64"
	"fmt"
	"html/template"
	"io"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
)

//go:embed assets
var assets embed.FS

// The scripts share one scope, and are run in this order.
var (
	scripts = []string{
		"uplot/uPlot.iife.min.js", "model.js", "format.js", "dom.js", "charts.js", "view.js", "timeline-layout.js",
		"timeline-draw.js", "timeline-input.js", "timeline-cursor.js", "latency.js", "distributions.js", "connections.js", "graph.js",
		"findings.js", "story.js", "links.js", "hosts.js", "main.js",
	}
	styles = []string{"uplot/uPlot.min.css", "page.css"}
)

// page is what the template is given.
type page struct {
	overview
	Policy, Licence, Data string
	Connections           bool
	Script                template.JS
	Style                 template.CSS
}

// largestPage is a size that mail servers and ticket systems take, in bytes.
const largestPage = 9_500_000

// limits bound what the page holds.
type limits struct{ events, lanes, findings, connections, hosts, qps int }

// usualLimits keep a real job's page to a few megabytes.
var usualLimits = limits{events: 100_000, lanes: 1500, findings: 1000, connections: 300, hosts: 256, qps: 4096}

// Write writes the page. It reads the job's traces once more, or again if the page comes out too large.
func Write(w io.Writer, r *diagnose.Report) error {
	content, err := renderWithin(r, largestPage)
	if err == nil {
		_, err = w.Write(content)
	}
	return err
}

// renderWithin holds less and less until the page fits. Only text that does not compress needs a second try.
func renderWithin(r *diagnose.Report, size int) ([]byte, error) {
	for most := usualLimits; ; {
		content, err := render(r, most)
		if err != nil || len(content) <= size || most.hosts == 1 {
			return content, err
		}
		most = limits{most.events / 4, most.lanes / 4, most.findings / 4, most.connections / 4, most.hosts / 4, most.qps / 4}
	}
}

func render(r *diagnose.Report, most limits) ([]byte, error) {
	// The template keeps text from becoming markup. safe shows the characters that would hide or reorder it.
	functions := template.FuncMap{"safe": clip, "duration": units.Duration}
	layout, err := template.New("page").Funcs(functions).Parse(asset("page.html"))
	if err != nil {
		return nil, fmt.Errorf("the page's template: %w", err)
	}
	charts, err := newData(r, most)
	if err != nil {
		return nil, err
	}
	encoded, err := charts.encode()
	if err != nil {
		return nil, err
	}
	script, style := asset(scripts...), asset(styles...)
	var content bytes.Buffer
	err = layout.Execute(&content, page{
		overview: newOverview(r, most.hosts),
		Policy: fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; img-src data:; base-uri 'none'; form-action 'none'",
			digest(script), digest(style)),
		Licence:     asset("uplot/LICENSE"),
		Data:        encoded,
		Connections: charts.AllConnections > 0,
		Script:      template.JS(script),
		Style:       template.CSS(style),
	})
	return content.Bytes(), err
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
