//go:build linux

package ranks

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
)

const lastWords = "done: job.rdt"

var replacement = safefile.Replacement{Path: "job.rdt", Temp: ".part"}

// job runs its recorder inside the test's process. Its last words and its trace's name make up lastWords.
type job struct {
	name              string
	size              int
	refusal           error
	started, followed atomic.Int32
}

func newJob(t *testing.T, size int) *job { return &job{name: t.TempDir(), size: size} }

func (j *job) start(file *os.File) (*Recorder, error) {
	j.started.Add(1)
	listener, err := net.FileListener(file)
	if err != nil {
		return nil, err
	}
	server := NewServer(listener.(*net.UnixListener), j.size)
	server.Replacement = replacement
	server.Admit(func(pid int) error {
		if pid == os.Getpid() {
			j.followed.Add(1)
		}
		return j.refusal
	})
	go func() {
		<-server.Empty()
		_, _ = io.WriteString(server, "done: ")
		server.Close("job.rdt")
	}()
	return &Recorder{}, nil
}

type rank struct {
	*Member
	words strings.Builder
}

func (j *job) join(t *testing.T) *rank {
	r := &rank{}
	var err error
	if r.Member, err = Join(JoinOptions{Launch: &Launch{Job: j.name}, Start: j.start, Words: &r.words}); err != nil {
		t.Error(err)
	}
	return r
}

func (r *rank) leave(t *testing.T) string {
	trace, err := r.Leave()
	if err != nil {
		t.Error(err)
	}
	return r.words.String() + trace
}

func TestManyRanksShareOneRecorderAndTheLastWaits(t *testing.T) {
	j := newJob(t, 128)
	heard := make([]string, j.size)
	var all sync.WaitGroup
	for i := range heard {
		all.Go(func() { heard[i] = j.join(t).leave(t) })
	}
	all.Wait()
	if got := strings.Join(heard, ""); got != lastWords || j.started.Load() != 1 || int(j.followed.Load()) != j.size {
		t.Errorf("%d recorders followed %d ranks, which heard %q", j.started.Load(), j.followed.Load(), got)
	}
}

func TestEveryRankLearnsWhatTheTraceReplaces(t *testing.T) {
	j := newJob(t, 2)
	for _, r := range []*rank{j.join(t), j.join(t)} {
		if r.leave(t); r.Replacement != replacement {
			t.Errorf("got %+v", r.Replacement)
		}
	}
}

func TestJobsDoNotMix(t *testing.T) {
	a, b := newJob(t, 1), newJob(t, 1)
	first, second := a.join(t), b.join(t)
	if first.leave(t) != lastWords || second.leave(t) != lastWords || a.followed.Load() != 1 || b.followed.Load() != 1 {
		t.Error("the two jobs did not each have a recorder")
	}
}

func TestARankThatDiesCountsAsGone(t *testing.T) {
	j := newJob(t, 2)
	survivor, killed := j.join(t), j.join(t)
	if heard := survivor.leave(t); heard != "" {
		t.Errorf("the recording ended with a rank still running: %q", heard)
	}
	_ = killed.conn.Close()
	// The name comes free when the recorder ends, and only then can another start.
	for j.size = 1; j.started.Load() == 1; {
		j.join(t).leave(t)
	}
}

// The guest suite has another user listen on the name.
func TestANameThatIsHeldAndNeverAnswersIsPassedOver(t *testing.T) {
	j := newJob(t, 2)
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err == nil {
		defer unix.Close(fd)
		err = unix.Bind(fd, &unix.SockaddrUnix{Name: socketName(JoinOptions{Launch: &Launch{Job: j.name}}, 0)})
	}
	if err != nil {
		t.Fatal(err)
	}
	var all sync.WaitGroup
	for range j.size {
		all.Go(func() { j.join(t).leave(t) })
	}
	if all.Wait(); j.started.Load() != 1 || j.followed.Load() != 2 {
		t.Errorf("%d recorders followed %d ranks", j.started.Load(), j.followed.Load())
	}
}

func TestRefusalIsPassedOn(t *testing.T) {
	j := newJob(t, 1)
	j.refusal = errors.New("table full")
	_, err := Join(JoinOptions{Launch: &Launch{Job: j.name}, Start: j.start})
	if want := "the recorder refused this rank: table full"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestARecorderThatCannotStartSaysWhy(t *testing.T) {
	_, err := Join(JoinOptions{Launch: &Launch{Job: t.TempDir()}, Start: func(listener *os.File) (*Recorder, error) {
		return StartRecorder("sh", []string{"-c", "echo 'rdmatrace: no RDMA device' >&2; exit 1"}, listener, os.Stdout)
	}})
	if fmt.Sprint(err) != "no RDMA device" {
		t.Errorf("got %v", err)
	}
}
