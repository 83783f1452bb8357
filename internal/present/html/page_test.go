package html

import (
	"bytes"
	"fmt"
	"image/png"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/facts"
)

func pageOf(t testing.TB, r *diagnose.Report) []byte {
	t.Helper()
	var page bytes.Buffer
	check(t, Write(&page, r))
	return page.Bytes()
}

func TestTheVerdictNeedsNoScript(t *testing.T) {
	r := pingPongs(t, 1, 3000, 300)
	words, _, _ := strings.Cut(string(pageOf(t, r)), `<div id="data"`)
	for _, want := range []string{"<h1>" + r.Verdict, "had no receive posted", "<b>Fix</b>", "RNR NAK", "wakeup-to-run", "probes attached"} {
		if !strings.Contains(words, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}

// The cases share one browser, which is slow to start.
func TestInChromium(t *testing.T) {
	b := newBrowser(t)
	pair := pageOf(t, pingPongs(t, 1, 8000, 320))
	t.Run("findings", func(t *testing.T) { testFindings(b.open(t, pair)) })
	t.Run("zoom and pan", func(t *testing.T) { testZoomAndPan(b.open(t, pair)) })
	t.Run("themes and paper", func(t *testing.T) { testThemes(b.open(t, pair)) })
	t.Run("mlx5", func(t *testing.T) {
		testHover(b.open(t, pageOf(t, reportOf(t, tracetest.File(t, mlx5Meta(), mlx5Stall)))))
	})
	t.Run("depths and activities", func(t *testing.T) { testTracks(b.open(t, pageOf(t, neglected(t)))) })
	t.Run("who waits for whom", func(t *testing.T) { testGraph(b.open(t, pageOf(t, hung(t, 16)))) })
	t.Run("connections", func(t *testing.T) { testConnections(b.open(t, pageOf(t, backlog(t)))) })
	t.Run("hostile text", func(t *testing.T) { testHostileText(t, b) })
	t.Run("nothing recorded", func(t *testing.T) {
		p := b.open(t, pageOf(t, reportOf(t, tracetest.File(t, tracetest.Meta(1), ""))))
		p.wantText("h1", "No traced process used RDMA")
		p.wantText("#latency-note", "No wait for a completion was seen")
		p.click("#zoom-in")
		p.want("Number.isFinite(view.from) && view.to > view.from")
	})
}

// onTimeline finds a time in a lane, or in the heading of the first host if lane is empty.
func (p *tab) onTimeline(lane, time string) spot {
	p.t.Helper()
	p.middleOf("#lanes")
	return eval[spot](p, fmt.Sprintf(`(() => {
		const box = canvas.getBoundingClientRect(), row = layout.rows.find(r => (r.lane?.name ?? '') === %q);
		return {x: box.x + xOf(%s), y: box.y + AXIS_HEIGHT + row.top + row.height / 2};
	})()`, lane, time))
}

const findingFillsTheView = `view.from < view.finding.start && view.to > view.finding.start + view.finding.duration &&
	view.to - view.from < 1.5 * view.finding.duration`

func testFindings(p *tab) {
	p.wantText("#verdict", "3 stalls", "receiver not ready (confirmed)", "Fix", "Evidence")
	p.wantText("#coverage", "host1", "host2", "clock aligned to within")
	p.wantText("#facts", "6.1.0-test", "::ffff:10.0.0.1")
	p.want("view.finding.cause === 'rnr-retry' && " + findingFillsTheView)
	p.want("new Set(layout.rows.map(row => row.machine)).size === 2")
	p.want("document.querySelectorAll('#percentiles canvas').length === document.querySelectorAll('#stages tbody tr').length")

	p.click(`#finding-list tr[data-id="1"]`)
	p.want("view.finding.id === 1 && " + findingFillsTheView)
	p.want("(r => r.top >= 0 && r.bottom <= innerHeight + 1)(canvas.getBoundingClientRect())")
	p.wantText("#finding", "Finding 1 ·")
	p.click("#next")
	p.wantText("#selected", "Finding 2 ·")
	eval[any](p, "new Promise(done => { addEventListener('hashchange', () => done()); location.hash = '#finding-6'; })")
	p.want("view.finding.id === 6")
	p.click("#verdict button")
	p.want("view.finding === model.findings[0]")

	// The last stall's dot in the chart.
	const last = "model.findings.filter(f => f.tone === 'fault').sort((a, b) => b.id - a.id)[0]"
	p.click(`#finding-list tr[data-id="1"]`)
	p.middleOf("#latency")
	dot := eval[spot](p, `(chart => {
		const box = chart.over.getBoundingClientRect(), [x, y] = placeOf(chart, `+last+`, false);
		return {x: box.x + x, y: box.y + y + 1};
	})(charts.get(byId('latency')))`)
	p.drag(dot, dot, 0)
	p.want("view.finding === " + last)
	p.drag(spot{dot.X - 200, dot.Y + 50}, spot{dot.X - 100, dot.Y + 50}, 0)
	p.want("Math.abs(latencyWindow.offsetWidth - 100) <= 2")

	eval[any](p, "byId('cause').value = 'peer-late'; byId('cause').dispatchEvent(new Event('change'))")
	p.want("byId('finding-list').tBodies[0].rows.length === 3")
}

func testZoomAndPan(p *tab) {
	width := func() float64 { return eval[float64](p, "view.to - view.from") }
	p.click("#whole")
	if p.want("painted.arrows.length < 10"); width() < 2e9 {
		p.t.Errorf("the whole run is %v ns wide", width())
	}
	const end = "view.finding.start + view.finding.duration"
	for range 16 {
		p.mouse("mouseWheel", p.onTimeline("", end), params{"deltaX": 0, "deltaY": -100, "modifiers": ctrl})
	}
	p.want("view.to - view.from < 200e3 && view.from < " + end + " && view.to > " + end)
	for range 4 {
		p.press("w")
	}
	p.want("view.to - view.from < 20e3 && axisTicks().length > 3 && new Set(axisTicks().map(t => t.text)).size === axisTicks().length")

	p.click("#to-end")
	p.want("painted.arrows.some(a => a[4] === WITHIN_HOST) && painted.arrows.some(a => model.lanes[a[0]].machine !== model.lanes[a[2]].machine)")
	from, before, pixels := eval[float64](p, "view.from"), width(), eval[float64](p, "layout.width - layout.gutter")
	at := p.onTimeline("pingpong 400 waits", "(view.from + view.to) / 2")
	p.drag(at, spot{at.X - 100, at.Y}, 0)
	if moved := (eval[float64](p, "view.from") - from) / before * pixels; math.Abs(moved-100) > 1 {
		p.t.Errorf("a drag of 100 pixels panned by %v", moved)
	}
	p.drag(at, spot{at.X + 100, at.Y}, shift)
	if chosen := width() / before * pixels; math.Abs(chosen-100) > 1 {
		p.t.Errorf("a range of 100 pixels chose %v", chosen)
	}

	before = width()
	fingers := func(action string, points ...params) {
		p.call("Input.dispatchTouchEvent", params{"type": action, "touchPoints": append([]params{}, points...)}, nil)
		p.settle()
	}
	fingers("touchStart", params{"x": at.X, "y": at.Y}, params{"x": at.X + 100, "y": at.Y})
	fingers("touchMove", params{"x": at.X, "y": at.Y}, params{"x": at.X + 200, "y": at.Y})
	fingers("touchEnd")
	if factor := before / width(); math.Abs(factor-2) > 0.1 {
		p.t.Errorf("spreading two fingers twice as far zoomed by %v", factor)
	}

	heading := p.onTimeline("", "timeAt(20)")
	p.drag(heading, heading, 0)
	p.want("layout.rows.filter(row => row.machine === 0).length === 1 && layout.rows.length > 2")
}

func testHover(p *tab) {
	p.hover(p.onTimeline("client 10 waits", "2.3e9"))
	p.wantText("#tooltip", "ibv_get_cq_event", "duration 656 ms", "wake_age 8 µs", "tid 10")
	p.hover(p.onTimeline("rnr_nak_retry_err, mlx5_0/1", "2.01e9"))
	p.wantText("#tooltip", "+1 in this window", "name rnr_nak_retry_err")
	p.click("#to-end")
	p.want("painted.arrows.length === 3")
	p.hover(p.onTimeline("IRQ 45", "2.655975e9"))
	p.wantText("#tooltip", "interrupt", "irq 45", "path mlx5", "cpu 3")
	p.hover(p.onTimeline("mlx5_0 QP 17", "2.655975e9"))
	p.want("byId('tooltip').hidden")

	tasklet := p.onTimeline("CQ 1", "2.655997e9")
	p.hover(tasklet)
	for _, action := range []string{"mousePressed", "mouseReleased"} {
		p.mouse(action, tasklet, params{"button": "left", "clickCount": 2})
	}
	p.want("view.from < 2.655995e9 && view.to > 2.656e9 && view.to - view.from < 6000")
}

func testConnections(p *tab) {
	p.wantText("#connections", "host1 client 10 to 10.0.0.2:7471 established 6.15 s", "request dropped", "cm-connect")
	p.want("document.querySelectorAll('#phases canvas').length > 1 && !layout.rows.some(row => row.lane?.name === 'quick conn 2')")
	p.hover(p.onTimeline("server conn 1", "3e9"))
	p.wantText("#tooltip", "request dropped", "6.14 s")
	p.click("#connection-list tbody tr:last-child")
	p.want("view.from < 200e6 && view.to < 202e6 && layout.rows.some(row => row.lane?.name === 'quick conn 2')")
}

// brightness is the mean of a screenshot of the timeline, from 0 to 1.
func (p *tab) brightness() float64 {
	p.t.Helper()
	p.middleOf("#lanes")
	clip := eval[params](p, "(r => ({x: r.x + scrollX, y: r.y + scrollY, width: r.width, height: r.height, scale: 0.2}))(canvas.getBoundingClientRect())")
	picture, err := png.Decode(bytes.NewReader(p.fetch("Page.captureScreenshot", params{"clip": clip})))
	check(p.t, err)
	sum, size := 0.0, picture.Bounds().Size()
	for i := range size.X * size.Y {
		_, green, _, _ := picture.At(i%size.X, i/size.X).RGBA()
		sum += float64(green) / math.MaxUint16
	}
	return sum / float64(size.X*size.Y)
}

func testThemes(p *tab) {
	light := p.brightness()
	p.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": "dark"}}}, nil)
	if dark := p.brightness(); light < 0.7 || light > 0.97 || dark > 0.35 {
		p.t.Errorf("the timeline's brightness is %.2f in the light and %.2f in the dark", light, dark)
	}
	eval[any](p, "addEventListener('beforeprint', () => { window.paper = [...pen.getImageData(2, 2, 1, 1).data, byId('facts').innerText]; })")
	if pdf := p.fetch("Page.printToPDF", nil); !bytes.HasPrefix(pdf, []byte("%PDF")) {
		p.t.Errorf("printing gave %.20q", pdf)
	}
	p.want("paper[0] === 255 && paper[4].includes('host2: System') && root.dataset.theme === 'dark'")
	p.click("#theme")
	p.want("root.dataset.theme === 'light'")

	p.call("Emulation.setDeviceMetricsOverride", params{"width": 420, "height": 800, "deviceScaleFactor": 2, "mobile": false}, nil)
	p.settle()
	p.want("root.scrollWidth <= 420 && canvas.width === 2 * layout.width")
	p.want("charts.get(byId('latency')).axes[0].font[0].startsWith('22px')")
}

func testHostileText(t *testing.T, b *browser) {
	const (
		markup  = `</script></title><img src=x onerror=alert(1)><script>alert(2)</script>"'<!--{{.Data}}`
		hostile = markup + "\u202e\x00\xff"
		// A header is JSON, which has replaced the last byte already.
		shown = markup + `\u202e\x00`
	)
	meta, quoted := mlx5Meta(), strconv.Quote(hostile)
	meta.Version, meta.Host.Name, meta.Host.Kernel, meta.Host.Devices[0].Name = hostile, hostile, hostile, hostile
	meta.Host.Modules = []facts.Module{{Name: hostile}}
	p := b.open(t, pageOf(t, reportOf(t, tracetest.File(t, meta, strings.Replace(mlx5Stall, "comm=client", "comm="+quoted, 1)+`
		2010ms stack      tid=10 frames='[{"function":"<img src=x onerror=alert(3)>"}]'
		2500ms note       note=`+quoted+`
		2600ms off_cpu    tid=10 reason=cpu-taken duration_ns=1ms holder_comm=`+quoted+`
		2700ms connection conn=1 pid=10 tid=10 comm=`+quoted+`
		2700ms cm_address conn=1 remote=1 address=`+quoted+`
		2700ms cm         conn=1 step=connect
		2701ms cm         conn=1 step=established`))))
	for _, selector := range []string{"header", "#verdict", "#selected", "#finding-list", "#finding", "#connections", "#coverage", "#facts", "footer"} {
		p.wantText(selector, shown)
	}
	p.hover(p.onTimeline(shown+`\xff 10`, "2.5995e9"))
	p.wantText("#tooltip", "CPU taken by "+shown, "holder_comm "+shown)
	p.want("document.images.length === 0 && document.scripts.length === 1 && root.scrollWidth <= innerWidth")
	p.want(`!/[\u202e\x00]/.test(root.textContent) && byId('finding').textContent.includes('<img src=x onerror=alert(3)>')`)
}
