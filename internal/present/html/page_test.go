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

// The cases share a browser, which is slow to start, and the browsers share the pages.
func TestInBrowsers(t *testing.T) {
	pair := pageOf(t, pingPongs(t, 1, 8000, 320))
	failures, loss := pageOf(t, recorded(t, "connectx-failures")), pageOf(t, recorded(t, "connectx-loss"))
	cases := []struct {
		name string
		page []byte
		test func(*tab)
	}{
		{"findings", pair, testFindings},
		{"zoom and pan", pair, testZoomAndPan},
		{"themes", pair, testThemes},
		{"links", pair, testLinks},
		{"mlx5", pageOf(t, reportOf(t, tracetest.File(t, mlx5Meta(), mlx5Stall))), testHover},
		{"depths and activities", pageOf(t, neglected(t)), testTracks},
		{"who waits for whom", pageOf(t, hung(t, 16)), testGraph},
		{"connections", pageOf(t, backlog(t)), testConnections},
		{"hostile text", pageOf(t, hostileReport(t)), testHostileText},
		{"nothing recorded", pageOf(t, reportOf(t, tracetest.File(t, tracetest.Meta(1), ""))), testNothingRecorded},
		{"traces of one host", pageOf(t, twoOfOneHost(t)), testTracesOfOneHost},
		{"findings left out", pageOfFew(t), testFindingsLeftOut},
		{"a hung job", pageOf(t, recorded(t, "connectx-mpi")), testHungJob},
		{"counted resends", loss, testCountedResends},
		{"the filter", loss, testFilter},
		{"failures", failures, testFailures},
		{"the keyboard", failures, testKeyboard},
		{"paper", failures, testPaper},
	}
	for _, engine := range []struct {
		name  string
		start func(testing.TB) browser
	}{{"Chromium", newChromium}, {"Firefox", newFirefox}} {
		t.Run(engine.name, func(t *testing.T) {
			b := engine.start(t)
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) { c.test(open(t, b, c.page)) })
			}
		})
	}
}

func testNothingRecorded(p *tab) {
	p.wantText("h1", "No traced process used RDMA")
	p.wantText("#latency-note", "No wait for a completion was seen")
	p.click("#zoom-in")
	p.want("Number.isFinite(view.from) && view.to > view.from")
	p.follow("#finding-1")
	p.wantText("#notice", "There is no finding 1: this report has 0 findings.")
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
	p.follow("#finding-6")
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

	p.wantText("#rankings", "with their consequences", "may be longer than the run", "In all Of that, consequences Stalls host2 3.93 s 1.97 s 6")
}

func testZoomAndPan(p *tab) {
	width := func() float64 { return eval[float64](p, "view.to - view.from") }
	p.click("#whole")
	if p.want("painted.arrows.length < 10"); width() < 2e9 {
		p.t.Errorf("the whole run is %v ns wide", width())
	}
	const end = "view.finding.start + view.finding.duration"
	for range 16 {
		p.wheel(p.onTimeline("", end), -100, ctrl)
		p.settle()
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
	p.spread(at, 100, 200)
	p.settle()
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
	p.want("!byId('tooltip').innerText.includes('qpn')")
	p.click("#to-end")
	p.want("painted.arrows.length === 3")
	p.hover(p.onTimeline("IRQ 45", "2.655975e9"))
	p.wantText("#tooltip", "interrupt", "irq 45", "path mlx5", "cpu 3")
	p.hover(p.onTimeline("mlx5_0 QP 17", "2.655975e9"))
	p.want("byId('tooltip').hidden")

	tasklet := p.onTimeline("CQ 1", "2.655997e9")
	p.hover(tasklet)
	p.doubleClick(tasklet)
	p.want("view.from < 2.655995e9 && view.to > 2.656e9 && view.to - view.from < 6000")
}

func testConnections(p *tab) {
	p.wantText("#connections", "host1 client 10 to 10.0.0.2:7471 established 6.15 s", "request dropped", "cm-connect")
	p.want("document.querySelectorAll('#phases canvas').length > 1 && !layout.rows.some(row => row.lane?.name === 'quick conn 2')")
	p.hover(p.onTimeline("server conn 1", "3e9"))
	p.wantText("#tooltip", "request dropped", "6.14 s")
	p.click("#connection-list tbody tr:last-child")
	p.want("view.from < 200e6 && view.to < 202e6 && layout.rows.some(row => row.lane?.name === 'quick conn 2')")
	p.want("!view.finding && byId('finding').innerText === ''")
	p.wantText("#selected", "quick 11")

	// A finding that is chosen after that opens on its own lanes, wherever the box was scrolled to.
	eval[any](p, "byId('lanes').style.maxHeight = '70px'; resizeTimeline(); byId('lanes').scrollTop = 1000")
	p.click("#finding-list tbody tr")
	p.want("view.only && model.lanes[view.finding.own].section === 'Connections' && " + ownLaneShows)
	p.wantText("#finding .who", "Peer 10.0.0.2:7471")

	eval[any](p, "byId('connection-list').querySelector('[tabindex=\"0\"]').focus()")
	p.press("Home", "ArrowDown")
	p.wantText("#tooltip", "request dropped 6.14 s")
}

// brightness is the mean of a screenshot of the timeline, from 0 to 1.
func (p *tab) brightness() float64 {
	p.t.Helper()
	p.middleOf("#lanes")
	clip := eval[area](p, "(r => ({x: r.x + scrollX, y: r.y + scrollY, width: r.width, height: 120}))(canvas.getBoundingClientRect())")
	picture, err := png.Decode(bytes.NewReader(p.screenshot(clip)))
	check(p.t, err)
	sum, size := 0.0, picture.Bounds().Size()
	for i := range size.X * size.Y {
		_, green, _, _ := picture.At(i%size.X, i/size.X).RGBA()
		sum += float64(green) / math.MaxUint16
	}
	return sum / float64(size.X*size.Y)
}

func testThemes(p *tab) {
	// In Chromium all local files share their storage.
	defer eval[any](p, "localStorage.clear()")
	light := p.brightness()
	p.click("#theme")
	if dark := p.brightness(); light < 0.6 || light > 0.97 || dark > 0.45 {
		p.t.Errorf("the timeline's brightness is %.2f in the light and %.2f in the dark", light, dark)
	}
	p.load("")
	p.want("root.dataset.theme === 'dark'")
	paper := p.onPaper("[String(pen.getImageData(2, 2, 1, 1).data[0]), byId('facts').innerText]")
	if paper[0] != "255" || !strings.Contains(paper[1], "host1 as recorded") || !strings.Contains(paper[1], "host2 as recorded") {
		p.t.Errorf("on paper, the timeline's red and the facts are %q", paper)
	}
	p.want("root.dataset.theme === 'dark'")

	// Only Chromium can be told to prefer a theme.
	if chromium, is := p.remote.(*chromiumTab); is {
		eval[any](p, "localStorage.clear()")
		p.load("")
		chromium.call("Emulation.setEmulatedMedia", params{"features": []params{{"name": "prefers-color-scheme", "value": "dark"}}}, nil)
		p.await("root.dataset.theme === 'dark'")
	}
	p.click("#theme")
	p.want("root.dataset.theme === 'light'")

	p.resize(420, 800, 2)
	p.await("innerWidth === 420 && layout.width < 420 && canvas.width === 2 * layout.width")
	p.await("charts.get(byId('latency')).axes[0].font[0].startsWith('22px')")
	p.want("root.scrollWidth <= 420")
}

const markup = `</script></title><img src=x onerror=alert(1)><script>alert(2)</script>"'<!--{{.Data}}`

func hostileReport(t *testing.T) *diagnose.Report {
	const hostile = markup + "\u202e\x00\xff"
	meta, quoted := mlx5Meta(), strconv.Quote(hostile)
	meta.Version, meta.Host.Name, meta.Host.Kernel, meta.Host.Devices[0].Name = hostile, hostile, hostile, hostile
	meta.Host.Modules = []facts.Module{{Name: hostile}}
	return reportOf(t, tracetest.File(t, meta, strings.Replace(mlx5Stall, "comm=client", "comm="+quoted, 1)+`
		2010ms stack      tid=10 frames='[{"function":"<img src=x onerror=alert(3)>"}]'
		2500ms note       note=`+quoted+`
		2600ms off_cpu    tid=10 reason=cpu-taken duration_ns=1ms holder_comm=`+quoted+`
		2700ms connection conn=1 pid=10 tid=10 comm=`+quoted+`
		2700ms cm_address conn=1 remote=1 address=`+quoted+`
		2700ms cm         conn=1 step=connect
		2701ms cm         conn=1 step=established`))
}

func testHostileText(p *tab) {
	// A header is JSON, which has replaced the last byte already.
	const shown = markup + `\u202e\x00`
	for _, selector := range []string{"header", "#verdict", "#selected", "#finding-list", "#finding", "#connections", "#coverage", "#facts", "footer"} {
		p.wantText(selector, shown)
	}
	p.hover(p.onTimeline(shown+`\xff 10`, "2.5995e9"))
	p.wantText("#tooltip", "CPU taken by "+shown, "holder_comm "+shown)
	p.want("document.images.length === 0 && document.scripts.length === 1 && root.scrollWidth <= innerWidth")
	p.want(`!/[\u202e\x00]/.test(root.textContent) && byId('finding').textContent.includes('<img src=x onerror=alert(3)>')`)
}
