package text

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/fact"
	"github.com/rdmatrace/rdmatrace/internal/analyse/snapshot"
	"github.com/rdmatrace/rdmatrace/internal/base/units"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// What is shown of each process. The JSON has everything.
const (
	mostThreadStates = 16
	mostStoppedQPs   = 6
	// A long stack keeps its mostInnerFrames, and the mostFrames around where the program called a library.
	mostInnerFrames = 3
)

// WriteSnapshot prints the verdict, each process, and then the findings and the coverage.
func WriteSnapshot(w io.Writer, s *snapshot.Snapshot, options Options) error {
	p := printer{bufio.NewWriter(w), options.Colour}
	if len(s.Processes) == 0 && s.Job.Hosts[0].LostEvents == 0 {
		p.line(bold, "No process that was looked at on %s uses RDMA.", s.Job.Hosts[0].Name)
		return p.out.Flush()
	}
	p.paragraph(bold, "", s.Verdict)
	p.blank()
	shown := map[string]string{}
	for _, process := range s.Processes {
		p.process(process, shown)
	}
	p.findings(s.Report, options)
	p.coverage(s.Report, false)
	return p.out.Flush()
}

// process gives a stack once: shown says which thread had each first.
func (p printer) process(process snapshot.Process, shown map[string]string) {
	title := fmt.Sprintf("%s (pid %d) on %s", cmp.Or(process.Comm, "A process"), process.PID, process.Host)
	if process.PID == 0 {
		title = "Kernel clients on " + process.Host
	} else if process.Rank != nil {
		title = fmt.Sprintf("Rank %d: %s", *process.Rank, title)
	}
	p.line(bold, "%s", title)
	switch {
	case process.Exited:
		p.line(plain, "  It has exited.")
	case len(process.Threads) == 0 && process.Moving > 0 && process.PID != 0:
		p.line(plain, "  Its queues move, so its threads were left alone.")
	}
	alike := foldThreads(process.Threads)
	for _, threads := range alike[:min(len(alike), mostThreadStates)] {
		p.threads(threads, shown)
	}
	if more := len(alike) - mostThreadStates; more > 0 {
		p.line(plain, "  Threads are in %s: --json lists them all.", units.Count(more, "more state"))
	}
	for _, qp := range process.Stopped[:min(len(process.Stopped), mostStoppedQPs)] {
		name := qp.QP.String()
		if process.PID == 0 {
			name += " of " + qp.QP.Comm
		}
		p.paragraph(plain, "  ", fmt.Sprintf("%s (%s)%s: %s.", name, strings.TrimSuffix(qp.Type+", "+qp.State, ", "), peerWords(qp), qp.Summary))
	}
	var others []string
	for what, count := range map[string]int{"stopped": len(process.Stopped) - mostStoppedQPs, "moving": process.Moving, "not read": process.Unread} {
		if count > 0 {
			others = append(others, units.Count(count, "QP")+" "+what)
		}
	}
	if slices.Sort(others); len(others) > 0 {
		p.line(plain, "  Not listed: %s.", strings.Join(others, ", "))
	}
	p.blank()
}

// foldThreads gathers those that have one state and one stack.
func foldThreads(threads []snapshot.Thread) (alike [][]snapshot.Thread) {
	places := map[string]int{}
	for _, thread := range threads {
		key := fmt.Sprint(thread.State, thread.Detail, thread.Drives, thread.Stack)
		if _, known := places[key]; !known {
			places[key], alike = len(alike), append(alike, nil)
		}
		alike[places[key]] = append(alike[places[key]], thread)
	}
	return alike
}

func (p printer) threads(alike []snapshot.Thread, shown map[string]string) {
	first := alike[0]
	who, what := fmt.Sprintf("Thread %d (%s)", first.TID, first.Comm), threadWords(first)
	if len(alike) > 1 {
		who += fmt.Sprintf(" and %d more", len(alike)-1)
	}
	if first.Drives {
		who += ", which drives the queues"
	}
	var lines []string
	for _, frame := range first.Stack {
		lines = append(lines, frame.String())
	}
	stack := strings.Join(lines, "\n")
	if earlier, known := shown[stack]; known && stack != "" {
		p.paragraph(plain, "  ", fmt.Sprintf("%s: %s, with the stack of %s", who, what, earlier))
		return
	}
	shown[stack] = fmt.Sprint("thread ", first.TID)
	p.paragraph(plain, "  ", who+": "+what)
	for _, line := range shorten(lines, first.Stack) {
		p.line(faint, "      %s", line)
	}
}

// shorten leaves out the middle of a library's calls, and the outermost of the program's own.
func shorten(lines []string, stack []event.Frame) []string {
	if len(lines) <= mostInnerFrames+mostFrames {
		return lines
	}
	outermost := stack[len(stack)-1].Object
	from := slices.IndexFunc(stack[mostInnerFrames:], func(frame event.Frame) bool { return frame.Object == outermost }) + mostInnerFrames - 1
	from = min(max(from, mostInnerFrames), len(lines)-mostFrames)
	kept := slices.Clone(lines[:mostInnerFrames])
	if from > mostInnerFrames {
		kept = append(kept, "...")
	}
	if kept = append(kept, lines[from:from+mostFrames]...); from+mostFrames < len(lines) {
		kept = append(kept, "...")
	}
	return kept
}

func threadWords(thread snapshot.Thread) string {
	is := thread.Activity
	switch {
	case is.Doing == event.Polling && is.Naps != 0:
		return "polling a CQ between sleeps"
	case is.Doing == event.Polling:
		return "polling a CQ"
	case is.Doing == event.Spinning:
		return "spinning on registered memory"
	case is.Doing == event.Running && is.CQ != 0:
		return "running, and polling a CQ now and then"
	case is.Doing == event.Running:
		return "running; whether it works or waits could not be told"
	case is.SleepsOnChannel():
		return "asleep in " + is.Detail + ", on an RDMA event channel"
	case is.Doing == event.Asleep:
		return "asleep in " + cmp.Or(is.Detail, "one place after another")
	case is.Doing == event.Stopped:
		return "stopped by a signal, a debugger or a freezer"
	case is.Doing == event.Throttled:
		return "throttled by the CPU quota of " + cmp.Or(is.Detail, "its cgroup")
	case is.Doing == event.Displaced && is.HolderTID != 0:
		return fmt.Sprintf("kept off CPU %d by %s (thread %d)", is.CPU, is.Detail, is.HolderTID)
	case is.Doing == event.Displaced:
		return fmt.Sprint("kept off CPU ", is.CPU)
	}
	return thread.State
}

func peerWords(qp snapshot.QP) string {
	switch peer := qp.Peer; {
	case qp.PeerRank != nil:
		return fmt.Sprintf(" to rank %d's QP %d", *qp.PeerRank, peer.QPN)
	case peer.Traced != nil:
		return fmt.Sprintf(" to QP %d of %s (%s)", peer.QPN, peer.Traced.Comm, fact.PID(peer.Traced.PID))
	case peer.GID != "":
		return fmt.Sprintf(" to QP %d at %s", peer.QPN, strings.TrimPrefix(peer.GID, "::ffff:"))
	case peer.LID != 0:
		return fmt.Sprintf(" to QP %d at LID %d", peer.QPN, peer.LID)
	case peer.QPN != 0:
		return fmt.Sprint(" to QP ", peer.QPN)
	}
	return ""
}
