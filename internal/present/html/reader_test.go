package html

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

// This file uses the page as one would who was sent it. Findings are picked by what they are, since rules change their ids.

// recorded diagnoses a real recording from the replay corpus.
func recorded(t testing.TB, name string) *diagnose.Report {
	return reportOf(t, "../../analyse/diagnose/testdata/corpus/"+name+".rdt")
}

// ownLaneShows is true if the finding's own lane is scrolled into the timeline's box.
const ownLaneShows = `(row => row.top >= byId('lanes').scrollTop && row.top + AXIS_HEIGHT < byId('lanes').scrollTop + layout.height)` +
	`(layout.rowOfLane.get(view.finding.own))`

// choose clicks the row of the worst finding f for which a condition holds, and gives its id.
func (p *tab) choose(condition string) int {
	p.t.Helper()
	id := eval[int](p, "model.findings.find(f => "+condition+").id")
	eval[any](p, "while (!byId('more').hidden) byId('more').click()")
	p.click(fmt.Sprintf(`#finding-list tr[data-id="%d"]`, id))
	return id
}

func testLinks(p *tab) {
	p.want("location.hash === ''")
	id := p.choose("f.causedBy > 0")
	hash := fmt.Sprint("#finding-", id)
	p.await(fmt.Sprintf("location.hash === %q", hash))

	p.click("#copy")
	p.await("byId('notice').textContent")
	p.wantText("#notice", "Copied.", hash)
	eval[any](p, "window.pad = element('textarea'); byId('notice').after(pad); pad.focus()")
	p.pressWith(ctrl, "v")
	if p.await("pad.value"); eval[string](p, "pad.value") != p.address+hash {
		p.t.Errorf("the clipboard holds %q", eval[string](p, "pad.value"))
	}

	// At this width the header takes two lines.
	p.resize(900, 900, 1)
	p.load(hash)
	p.want(fmt.Sprintf("view.finding.id === %d && %s && %s", id, findingFillsTheView, ownLaneShows))
	p.wantInView("#timeline-title", "#lanes", "#finding .who", "#finding li")
	p.wantText("#finding", eval[string](p, "view.finding.summary"), eval[string](p, "view.finding.evidence[0]"))
	root := eval[int](p, "view.finding.causedBy")
	p.click("#finding .name button")
	p.await(fmt.Sprintf("location.hash === '#finding-%d'", root))
	p.wantInView("#timeline-title")

	p.load("#finding-99")
	p.wantText("#notice", "There is no finding 99: this report has 6 findings.", fmt.Sprintf("This is finding %d.", eval[int](p, "view.finding.id")))
	p.wantInView("#notice")
	p.follow("#finding-x")
	p.wantText("#notice", "There is no such finding")
	p.click("#previous")
	p.click("#next")
	p.want("byId('notice').textContent === ''")
}

// pageOfFew has room for three of six findings. One of them is a consequence whose root is not.
func pageOfFew(t *testing.T) []byte {
	r, most := pingPongs(t, 1, 8000, 320), usualLimits
	most.findings = 3
	for _, f := range r.Groups[1].Findings {
		if f.CausedBy != r.Worst() {
			r.Groups[1].Longest = f
		}
	}
	// Within one process they make no graph, whose nodes are always kept.
	consequence := r.Groups[1].Longest
	consequence.Host, consequence.PID = consequence.CausedBy.Host, consequence.CausedBy.PID
	page, err := render(r, most)
	check(t, err)
	return page
}

func testFindingsLeftOut(p *tab) {
	p.want("model.findings.length < model.allFindings && model.findings.every(f => !f.causedBy || findingNumbered(f.causedBy))")
	id := eval[int](p, "[1, 2, 3, 4, 5, 6].find(id => !findingNumbered(id))")
	p.follow(fmt.Sprint("#finding-", id))
	p.wantText("#notice", fmt.Sprintf("Finding %d is not among the worst", id), fmt.Sprint("timeline --finding ", id))
	p.choose("f === model.findings[1]")
	root := eval[int](p, "view.finding.causedBy")
	p.click("#finding .name button")
	p.wantText("#finding .name", fmt.Sprintf("Finding %d · rnr-retry", root))
}

// twoOfOneHost is two recordings of 3 s, which begin 10 s apart. A counter rises by 1 in the first and by 7 in the second.
func twoOfOneHost(t testing.TB) *diagnose.Report {
	var paths []string
	for i, counts := range [][2]int64{{0, 1}, {1, 8}} {
		meta, later := mlx5Meta(), time.Duration(i)*10*time.Second
		meta.ID, meta.Start, meta.WallStart = fmt.Sprint(meta.ID, i), meta.Start+int64(later), meta.WallStart+int64(later)
		meta.Host.Devices[0].Ports[0].Counters = map[string]uint64{"rnr_nak_retry_err": uint64(counts[0])}
		closing := fmt.Sprintf(`3s facts facts='{"devices":[{"index":0,"ports":[{"number":1,"counters":{"rnr_nak_retry_err":%d}}]}]}'`, counts[1])
		events := tracetest.Events(t, mlx5Stall+closing)
		for j := range events {
			events[j].Time += int64(later)
		}
		paths = append(paths, tracetest.Save(t, tracetest.Encode(t, meta, events)))
	}
	return reportOf(t, paths...)
}

func testTracesOfOneHost(p *tab) {
	p.wantText("header", "2 traces", "6.00 s within 13.0 s")
	p.wantText("h1", "of a 6.00 s run")
	p.wantText("#coverage", "host1, trace 1 ", "host1, trace 2 ", "for 3.00 s from")
	p.choose("f.id === 1")
	p.wantText("#facts", "host1, trace 1 as recorded in", "rnr_nak_retry_err 0 -> 1 (+1)")
	p.choose("f.id === 2")
	p.wantText("#facts", "host1, trace 2 as recorded in", "rnr_nak_retry_err 1 -> 8 (+7)")
	p.want("byId('host').length === 2 && layout.rows.some(row => row.lane?.name === 'trace 2: rnr_nak_retry_err, mlx5_0/1')")
}

func testHungJob(p *tab) {
	p.choose("f.cause === 'deadlock'")
	p.wantText("tr.chosen", "deadlock unfinished", "rank ", "(pid ", "(tid ")
	p.wantText("#finding .who", "Process rank ", "Thread ", "Peer rank ")
	p.want("[...byId('finding-list').tBodies[0].rows].every(row => findingNumbered(+row.dataset.id).unfinished === row.innerText.includes('unfinished'))")
	p.want("model.findings.some(f => !f.unfinished)")
	p.click("#finding .qps summary")
	p.wantText("#finding .qps", "some of its process's QPs", "made by DEVX yes")
}

func testCountedResends(p *tab) {
	// Each story has as many resends as the evidence does, however many readings showed them.
	eval[any](p, `window.resends = f => Number(f.evidence.join().match(/roce_adp_retrans rose by (\d+)/)?.[1])`)
	for _, id := range eval[[]int](p, "model.findings.filter(resends).map(f => f.id)") {
		p.follow(fmt.Sprint("#finding-", id))
		p.want(`[...byId('finding').innerText.matchAll(/roce_adp_retrans (?:has risen|rises) by (\d+)/g)]
			.reduce((sum, match) => sum + Number(match[1]), 0) === resends(view.finding)`)
	}
	p.choose("resends(f) >= 7 && f.call && f.who.process.startsWith('client')")
	p.wantText("#finding .steps", ", in the last ", "at least ")

	p.wantText("#finding .who", "Process client (pid ", "Thread client (tid ", "QP mlx5_0 QP ", "Peer server (pid ")
	p.wantText("tr.chosen", "client (pid ", "client (tid ", "in ibv_get_cq_event mlx5_0 QP ", "server (pid ")
	p.click("#finding .qps summary")
	p.wantText("#finding .qps", "type RC RC", "rnr_retry 7 7", "mtu 1024 1024")
	p.wantText("#facts .qps", "QP attributes", "RC, pid ", "min_rnr_timer")
}

// pick changes a list's choice. Its menu is no part of the page, and so takes no input.
func (p *tab) pick(id, value string) {
	p.t.Helper()
	eval[any](p, fmt.Sprintf("(s => { s.value = %q; s.dispatchEvent(new Event('change')); })(byId(%q))", value, id))
	p.settle()
}

func testFilter(p *tab) {
	before := p.middleOf("#cause")
	p.pick("cause", "slow-verb")
	p.wantText("#finding .name", "slow-verb")
	p.want(fmt.Sprintf("(r => Math.abs(r.y + r.height / 2 - %v) < 2)(byId('cause').getBoundingClientRect())", before.Y))
	p.want("[...byId('finding-list').tBodies[0].rows].every(row => row.cells[3].innerText.startsWith('slow-verb'))")

	p.pick("cause", "retransmit")
	p.pick("order", "time")
	ids := eval[[]int](p, "filteredFindings().map(f => f.id).sort((a, b) => a - b)")
	p.click("#finding-list tbody tr")
	p.wantInView("#timeline-title", "#lanes")
	p.press("n", "n", "p")
	p.want(fmt.Sprintf("view.finding.id === %d && %[2]d > %[3]d + 1", ids[1], ids[1], ids[0]))
	// N works in the list too, where the focus follows it.
	eval[any](p, "document.querySelector('tr.chosen').focus()")
	p.press("n")
	p.want(fmt.Sprintf("view.finding.id === %d && document.activeElement.dataset.id === '%[1]d'", ids[2]))

	// A finding of another cause ends the filter, and the list grows to hold it.
	last := eval[int](p, "Math.max(...model.findings.filter(f => f.cause !== 'retransmit').map(f => f.id))")
	p.follow(fmt.Sprint("#finding-", last))
	p.want(fmt.Sprintf("byId('cause').value === '' && %d > FINDINGS_AT_ONCE && document.querySelector('tr.chosen').dataset.id === '%[1]d'", last))
}

func testFailures(p *tab) {
	p.wantText("#verdict", "had destroyed its QP", "had been killed", "was still in INIT", "points at a different QP", "The PSNs differ")
	fixes := eval[[]string](p, "[...new Set(model.findings.filter(f => f.cause === 'retry-exceeded').map(f => f.advice))]")
	if p.wantText("#verdict", fixes...); len(fixes) < 4 {
		p.t.Errorf("the fixes are %q", fixes)
	}
	// Its retries ran out after 3.7 s, which were no silence.
	p.wantText("#verdict .steps", "local_ack_timeout_err has risen by 1", "local_ack_timeout_err rises by 2 more, over ")
	p.want("!document.querySelector('#verdict > .story .gap')")
	p.click("#verdict .variants a")
	p.want("view.finding !== model.findings[0] && view.finding.cause === 'retry-exceeded'")
	p.wantInView("#timeline-title")

	// Only what the text report folds is folded.
	p.wantText("#verdict", "RNR retries ran out", "failure: completion queue overrun")
	p.wantText("#verdict > .quiet > summary", "minor stalls")
	p.want("!/failure/.test([...document.querySelectorAll('#verdict > .quiet summary')].map(s => s.textContent))")

	p.choose("f.cause === 'cq-overrun'")
	p.want(`!/\b0 ns/.test(byId('selected').innerText + document.querySelector('tr.chosen').innerText)`)
}

func testKeyboard(p *tab) {
	eval[any](p, "byId('order').focus()")
	// Firefox stops at a box that scrolls.
	if p.press("Tab"); eval[bool](p, "document.activeElement.matches('.list')") {
		p.press("Tab")
	}
	p.want("document.activeElement.matches('tr.chosen')")
	p.press("Home", "ArrowDown", "ArrowDown", "ArrowUp", " ")
	p.want("view.finding.id === +byId('finding-list').tBodies[0].rows[1].dataset.id && document.activeElement === byId('lanes')")

	eval[any](p, "chooseFinding(model.findings[0])")
	p.press("ArrowDown")
	p.wantText("#tooltip", "host1")
	p.press("Enter")
	p.want("layout.rows.length === 1")
	p.press("Enter")
	for range eval[int](p, "layout.rows.findIndex(row => row.lane?.name.endsWith(view.finding.who.qp))") {
		p.press("ArrowDown")
	}
	// The QP's events lie outside the view, which follows the cursor back to the first.
	for range eval[int](p, "cursor.row.lane.marks.length") {
		p.press("ArrowLeft")
	}
	p.wantText("#tooltip", "created", "type RC")
	p.press("ArrowRight")
	p.wantText("#tooltip", "attributes", "state INIT")
	p.want("!/min_rnr_timer|timeout/.test(byId('tooltip').innerText) && byId('spoken').textContent.includes('INIT')")
	p.want("view.from < cursor.shape.start && cursor.shape.start < view.to")
	p.press("Escape")
	p.want("byId('tooltip').hidden && !cursor.row")
}

func testPaper(p *tab) {
	p.click("#coverage summary")
	const closed = "document.querySelectorAll('section details:not([open])').length"
	before := eval[int](p, closed)
	paper := p.onPaper("[String(" + closed + "), byId('verdict').innerText, byId('coverage').innerText]")
	if paper[0] != "0" || !strings.Contains(paper[1], "set rnr_retry to 7") || !strings.Contains(paper[2], "Not seen") {
		p.t.Errorf("on paper, the closed parts, the verdict and the coverage are %q", paper)
	}
	if after := eval[int](p, closed); after != before || before == 0 {
		p.t.Errorf("%d parts were closed before printing, and %d after", before, after)
	}
}
