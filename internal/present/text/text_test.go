package text

import (
	"errors"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/rdmatrace/rdmatrace/internal/analyse/diagnose"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
)

const rnrWait = `
	100100us transport step=rnr-nak-received psn=1000 backoff_ns=655360us
	755600us transport step=resent psn=1000
	755900us transport step=recovered psn=1000
	200ms    stack frames='[{"function":"await_reply","file":"/src/client.c","line":88},{"object":"/lib/libc.so.6","offset":4096}]'`

func diagnosis(t *testing.T, ends ...tracetest.End) *diagnose.Report {
	t.Helper()
	job, err := merge.Load(tracetest.Files(t, ends...), model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return diagnose.Diagnose(job)
}

func render(t *testing.T, options Options, ends ...tracetest.End) string {
	t.Helper()
	var out strings.Builder
	if err := Write(&out, diagnosis(t, ends...), options); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func TestAReportTellsTheStoryInOrder(t *testing.T) {
	client, server := tracetest.Connect("rxe")
	out := render(t, Options{}, client.Does(tracetest.Sleeps(100, 756), rnrWait), server.Does(tracetest.Sleeps(101, 755)))
	rest := strings.Join(strings.Fields(out), " ")
	for _, part := range []string{
		"1 stall, 656.0 ms of a 756.0 ms run: receiver not ready (confirmed)", "had no receive posted",
		"+0.000 ms host1 client waits in ibv_get_cq_event", "+0.100 ms host1 rxe0 QP 17 gets an RNR NAK: wait 655.36 ms", "returns",
		"Ruled out:", "Stack: await_reply (client.c:88) 0x1000 (libc.so.6)", "Fix: Post the receive",
		"waiting on the findings above", "Stall time caused, by host 1.31 s 2 stalls host2 (654.0 ms of it in consequences)", "wakeup-to-run", "Coverage on host2 (its clock",
	} {
		var found bool
		if _, rest, found = strings.Cut(rest, part); !found {
			t.Fatalf("%q is missing, or out of order:\n%s", part, out)
		}
	}
	for line := range strings.Lines(out) {
		if utf8.RuneCountInString(line) > width+1 {
			t.Errorf("too wide: %s", line)
		}
	}
}

func TestFailuresOfOneCauseKeepTheirOwnFixesAndResends(t *testing.T) {
	job, err := merge.Load([]string{"../../analyse/diagnose/testdata/corpus/connectx-failures.rdt"}, model.Options{})
	if err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := Write(&out, diagnose.Diagnose(job), Options{}); err != nil {
		t.Fatal(err)
	}
	words := strings.Join(strings.Fields(out.String()), " ")
	for _, once := range []string{
		"local_ack_timeout_err rises by 2 more, over", "Fix: Find why the peer went away", "Fix: Send only once the peer", "Fix: Give each end's sq_psn",
	} {
		if strings.Count(words, once) != 1 {
			t.Errorf("%q is not there once:\n%s", once, &out)
		}
	}
}

func TestHostileNamesStayText(t *testing.T) {
	const hostile = "\x1b[2J\r\nFix: %s\u202e\x9b"
	client, server := tracetest.Connect("rxe")
	client.Comm, server.Comm = hostile, hostile
	out := render(t, Options{}, client.Does(tracetest.Sleeps(100, 756), rnrWait,
		`300ms stack frames='[{"function":"\u001b]0;x\u0007","file":"a\nb","line":1}]'`, `1ms note note="\x1b[H"`), server)
	if !utf8.ValidString(out) || strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
		t.Errorf("a control character got through: %q", out)
	}
	if !strings.Contains(out, `\x1b[2J\r\nFix: %s\u202e\x9b`) || strings.Contains(out, "\nFix:") {
		t.Errorf("the name is not shown as it is:\n%s", out)
	}
}

func TestColourIsOnlyOnRequest(t *testing.T) {
	client, _ := tracetest.Connect("rxe")
	client = client.Does(tracetest.Sleeps(100, 756), rnrWait)
	plainText, coloured := render(t, Options{}, client), render(t, Options{Colour: true}, client)
	if coloured == plainText || strings.NewReplacer(bold, "", red, "", faint, "", reset, "").Replace(coloured) != plainText {
		t.Errorf("got:\n%s\nand:\n%s", plainText, coloured)
	}
}

type fullDisk struct{}

func (fullDisk) Write([]byte) (int, error) { return 0, errors.New("no space") }

func TestAFailedWriteIsReported(t *testing.T) {
	client, _ := tracetest.Connect("rxe")
	if Write(fullDisk{}, diagnosis(t, client), Options{}) == nil {
		t.Error("got no error")
	}
}
