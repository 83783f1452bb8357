package html

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// A browser is headless, and reaches nothing but local files.
type browser interface {
	// newTab gives a tab that closes when the test ends.
	newTab(testing.TB) remote
}

// A remote is what the browsers do in their own ways. Its input is real, and not made up by a script.
type remote interface {
	// navigate loads a document anew, and returns once it has loaded.
	navigate(address string)
	// evaluate gives an expression's value as JSON, awaited if it is a promise.
	evaluate(expression string) []byte
	resize(width, height, scale int)
	move(to spot)
	stroke(from, to spot, held modifier)
	doubleClick(at spot)
	wheel(at spot, pixels int, held modifier)
	// spread puts one finger down, and moves a second from one distance on its right to another.
	spread(at spot, from, to float64)
	key(name string, held modifier)
	screenshot(area) []byte
	print() []byte
	// problems are the page's errors, refusals and requests.
	problems() []string
}

type (
	// spot is a place in the window, and area a part of the document.
	spot struct{ X, Y float64 }
	area struct{ X, Y, Width, Height float64 }
	// modifier has the values of Chromium's protocol.
	modifier int
	params   map[string]any
)

const (
	ctrl  modifier = 2
	shift modifier = 8
)

// patience only ends a hang.
const patience = 3 * time.Minute

// newProfile is not a t.TempDir: a browser's helpers may still write there as it exits, which that takes for a failure.
func newProfile(t testing.TB) string {
	t.Helper()
	profile, err := os.MkdirTemp("", "rdmatrace-browser-")
	check(t, err)
	t.Cleanup(func() { os.RemoveAll(profile) })
	return profile
}

// launch starts a browser. When the test ends it calls quit, and kills a browser that does not.
func launch(t testing.TB, cmd *exec.Cmd, quit func()) {
	t.Helper()
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v; 'scripts/deps test' installs it", err)
	}
	t.Cleanup(func() {
		quit()
		timer := time.AfterFunc(10*time.Second, func() { _ = cmd.Process.Kill() })
		_ = cmd.Wait()
		timer.Stop()
	})
}

// isFetch reports whether a request is for anything but the page. Its icon is a data: address, as is the font of Firefox's own bullets.
func isFetch(address string) bool {
	address, _, _ = strings.Cut(address, "#")
	return !strings.HasSuffix(address, "/report.html") && !strings.HasPrefix(address, "data:") && address != "about:blank"
}

// tab is a page in a browser, used by one test.
type tab struct {
	remote
	t       testing.TB
	address string
	// opened is how long the page took to load and to be drawn, in milliseconds.
	opened float64
}

// open shows a page from file://, and waits until it is drawn. Any problem of the page's fails the test.
func open(t testing.TB, b browser, page []byte) *tab {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report.html")
	check(t, os.WriteFile(path, page, 0o600))
	p := &tab{remote: b.newTab(t), t: t, address: (&url.URL{Scheme: "file", Path: path}).String()}
	t.Cleanup(func() {
		p.settle()
		for _, problem := range p.problems() {
			t.Errorf("the browser saw %.1000s", problem)
		}
	})
	p.resize(1360, 900, 1)
	p.load("")
	p.opened = eval[float64](p, "performance.now()")
	return p
}

// load opens the page anew, as one who was sent a link would.
func (p *tab) load(hash string) {
	p.t.Helper()
	if p.opened > 0 {
		// An address that differs only in its hash would not be loaded.
		p.navigate("about:blank")
	}
	p.navigate(p.address + hash)
	eval[any](p, "started")
	p.settle()
}

// follow changes the hash of the page that is open.
func (p *tab) follow(hash string) {
	p.t.Helper()
	eval[any](p, fmt.Sprintf("new Promise(done => { addEventListener('hashchange', () => done()); location.hash = %q; })", hash))
	p.settle()
}

// eval gives the value of an expression in the page's scope.
func eval[T any](p *tab, expression string) (value T) {
	p.t.Helper()
	if encoded := p.evaluate(expression); len(encoded) > 0 {
		check(p.t, json.Unmarshal(encoded, &value))
	}
	return value
}

// settle waits until what was asked for has been drawn.
func (p *tab) settle() {
	p.t.Helper()
	eval[any](p, "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(() => done())))")
}

// await waits until an expression is true.
func (p *tab) await(expression string) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !eval[bool](p, "Boolean("+expression+")"); p.settle() {
		if time.Now().After(deadline) {
			p.t.Fatalf("this never came true: %s", expression)
		}
	}
}

// want checks that an expression is true.
func (p *tab) want(expression string) {
	p.t.Helper()
	if !eval[bool](p, "Boolean("+expression+")") {
		p.t.Errorf("this is false: %s", expression)
	}
}

// wantText checks the text that a reader sees in an element.
func (p *tab) wantText(selector string, parts ...string) {
	p.t.Helper()
	shown := eval[string](p, fmt.Sprintf("(e => e.checkVisibility() ? e.innerText : '')(document.querySelector(%q))", selector))
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(shown), " "), part) {
			p.t.Errorf("%s lacks %q: %.2000s", selector, part, shown)
		}
	}
}

// wantInView checks that each element lies wholly in the window, below the header.
func (p *tab) wantInView(selectors ...string) {
	p.t.Helper()
	for _, selector := range selectors {
		p.want(fmt.Sprintf(`(r => r.height > 0 && r.top >= document.querySelector('header').getBoundingClientRect().bottom && r.bottom <= innerHeight)`+
			`(document.querySelector(%q).getBoundingClientRect())`, selector))
	}
}

func (s spot) rounded() spot { return spot{math.Round(s.X), math.Round(s.Y)} }

func (p *tab) hover(at spot) {
	p.t.Helper()
	p.move(at.rounded())
	p.settle()
}

func (p *tab) drag(from, to spot, held modifier) {
	p.t.Helper()
	p.hover(from)
	p.stroke(from.rounded(), to.rounded(), held)
	p.settle()
}

// middleOf scrolls an element into view, and finds it. Firefox may undo a scroll that follows another, so it asks until that holds.
func (p *tab) middleOf(selector string) spot {
	p.t.Helper()
	p.await(fmt.Sprintf(`(e => {
		const before = e.getBoundingClientRect().y;
		e.scrollIntoView({block: 'center'});
		return Math.abs(e.getBoundingClientRect().y - before) < 2;
	})(document.querySelector(%q))`, selector))
	p.settle()
	return eval[spot](p, fmt.Sprintf("(r => ({x: r.x + r.width / 2, y: r.y + r.height / 2}))(document.querySelector(%q).getBoundingClientRect())", selector))
}

func (p *tab) click(selector string) {
	p.t.Helper()
	at := p.middleOf(selector)
	p.drag(at, at, 0)
}

func (p *tab) press(keys ...string) {
	p.t.Helper()
	for _, key := range keys {
		p.pressWith(0, key)
	}
}

func (p *tab) pressWith(held modifier, key string) {
	p.t.Helper()
	p.key(key, held)
	p.settle()
}

// onPaper prints the page, and gives the strings that an expression made as it was laid out for paper.
func (p *tab) onPaper(expression string) []string {
	p.t.Helper()
	eval[any](p, "addEventListener('beforeprint', () => { window.paper = "+expression+"; })")
	if pdf := p.print(); !bytes.HasPrefix(pdf, []byte("%PDF")) {
		p.t.Errorf("printing gave %.20q", pdf)
	}
	p.await("window.paper && !isPrinting()")
	return eval[[]string](p, "paper")
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
