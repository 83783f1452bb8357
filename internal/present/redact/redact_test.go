package redact

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/analyse/model"
	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, data []byte) (*Redactor, *merge.Host) {
	t.Helper()
	job, err := merge.Load([]string{tracetest.Save(t, data)}, model.Options{})
	check(t, err)
	r, err := New(job)
	check(t, err)
	return r, job.Hosts[0]
}

func redacted(t *testing.T, data []byte) []byte {
	t.Helper()
	r, host := open(t, data)
	var out bytes.Buffer
	check(t, r.Rewrite(&out, host, host.Source))
	return out.Bytes()
}

func learnt(t testing.TB) *Redactor {
	meta := tracetest.Meta(1)
	meta.Host.Name = "walrus.acme.example"
	r, _ := open(t, tracetest.Bytes(t, meta, `
		0 process pid=1 command="/home/alice/bin/secretsim -d rxe0 --peer=narwhal7"
		0 thread tid=2 pid=1 comm="io worker"`))
	return r
}

func TestFreeText(t *testing.T) {
	for text, want := range map[string]string{
		"walrus.acme.example and walrus, not walruses": "host1 and host1, not walruses",
		"login.acme.example":                           "login.domain1",
		"secretsim[12]: alice_tmp on narwhal7":         "program1[12]: user1_tmp on argument1",
		"comm: io worker":                              "comm: program2",
		"cannot read /srv/data/x.db: gone":             "cannot read /path1: gone",
		"in /opt/site/lib/libibverbs.so.1":             "in libibverbs.so.1",
		"qp:10.0.0.1:7471 is ::ffff:10.0.0.1.":         "qp:198.18.0.1:7471 is ::ffff:198.18.0.1.",
		"ip172.16.5.4 to [2a01:4f8::7]:99":             "ip198.18.0.2 to [2001:db8::3]:99",

		"gid=0000:0000:0000:0000:0000:ffff:0a00:0001":             "gid=::ffff:198.18.0.1",
		"fe80::268a:703:4b:1 fe80:0000:0000:0000:268a:0703:4b:01": "fe80::2 fe80::2",
		"248a:0703:004b:f094 0x248A0703004BF094":                  "0000:0000:0000:0001 0x0000000000000001",
		"24:8a:07:4b:f0:94 on enx248a074bf094":                    "00:00:00:00:00:01 on enx000000000001",
		"fe80::6:6a00:1:3":                                        "fe80::6:6a00:1:3",
	} {
		if got := learnt(t).text(text); got != want {
			t.Errorf("%q became %q, want %q", text, got, want)
		}
	}
}

func TestWhatAVendorNeedsIsKept(t *testing.T) {
	for _, text := range []string{
		"[ 12.345678] mlx5_core 0000:3b:00.0: rxe0 QP 0x1a2 syndrome 0x15 at 12:30:01",
		"16.0 GT/s x16, Debian GNU/Linux 12, std::vector, CPUs 0-15,32-47",
		"/dev/hfi1_0 is open; listening on 0.0.0.0 and 127.0.0.1",
	} {
		if got := learnt(t).text(text); got != text {
			t.Errorf("%q became %q", text, got)
		}
	}
	if got := learnt(t).program("kworker/u8:1"); got != "kworker/u8:1" {
		t.Errorf("a kernel thread became %q", got)
	}
}

func TestOwnCommand(t *testing.T) {
	for command, want := range map[string]string{
		"/opt/me/rdmatrace run pingpong --order=lockstep --iters 600 -o mine.rdt --connect 10.1.2.3:7": "rdmatrace run pingpong --order lockstep --iters 600 -o trace.rdt --connect [removed]",
		"rdmatrace record --calls ./app --secret-flag":                                                 "rdmatrace record [removed]",
	} {
		if got := strings.Join(learnt(t).ownCommand(strings.Fields(command)), " "); got != want {
			t.Errorf("%q became %q", command, got)
		}
	}
}

func TestUnknownFactsAreScrubbed(t *testing.T) {
	got, err := learnt(t).meta([]byte(`{"start_ns":9007199254740993,"host":{"future":{"peers":["walrus 10.9.9.9"]},"version":"10.11.0.1"}}`))
	check(t, err)
	for _, want := range []string{`9007199254740993`, `["host1 198.18.0.2"]`, `"10.11.0.1"`, `"redacted":true`} {
		if !bytes.Contains(got, []byte(want)) {
			t.Errorf("%s lacks %s", got, want)
		}
	}
}

func TestUnknownKindsAreBlanked(t *testing.T) {
	newer := trace.Event{Time: 5, Kind: 999, Args: [trace.MaxArgs]int64{0x0a000001}, Text: "secret"}
	r, err := trace.NewReader(bytes.NewReader(redacted(t, tracetest.Encode(t, tracetest.Meta(1), []trace.Event{newer}))))
	check(t, err)
	var e trace.Event
	if check(t, r.Next(&e)); e != (trace.Event{Time: 5, Kind: 999}) {
		t.Errorf("it became %v", e)
	}
}

func TestCutAndDamageStillShow(t *testing.T) {
	var data bytes.Buffer
	tracetest.PingPong{Host: 1, Peer: 2, Events: 30_000}.Write(t, &data)
	broken := tracetest.CutShort(data.Bytes())
	broken[len(broken)/2] ^= 1
	_, before := open(t, broken)
	_, after := open(t, redacted(t, broken))
	if after.Complete || len(after.Losses) != 1 || after.Losses[0].Reason != event.LostDamaged || !slices.Equal(before.Losses, after.Losses) {
		t.Errorf("complete %v, losses %v, want %v", after.Complete, after.Losses, before.Losses)
	}
}

func FuzzText(f *testing.F) {
	f.Add("qp:10.0.0.1:7471 /home/bob/x 0x248a0703004bf094 enx248a074bf094 ::")
	f.Fuzz(func(t *testing.T, text string) {
		r := &Redactor{numbers: map[string]map[string]int{}, words: map[string]string{"walrus": "host1"}}
		if got := r.text(text + " walrus 172.16.5.4"); strings.HasSuffix(got, "172.16.5.4") || !strings.Contains(got, " host1 ") {
			t.Errorf("%q became %q", text, got)
		}
	})
}
