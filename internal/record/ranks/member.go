//go:build linux

package ranks

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
)

const (
	// headStart is how long the others leave the host's first rank to start the recorder, so that
	// the trace's name is the same from run to run.
	headStart = 3 * time.Second
	retryGap  = 20 * time.Millisecond
	// listenWithin is how long a rank may take from binding the socket to listening on it.
	listenWithin = time.Second
	socketNames  = 3
	// These bound the waits for a recorder that hangs.
	joinWithin   = 2 * time.Minute
	answerWithin = 30 * time.Second
	finishWithin = 10 * time.Minute
)

// JoinOptions says which recorder to join, and how to start it.
type JoinOptions struct {
	Launch *Launch
	// Settings are whatever else must be equal for two ranks to share a recorder.
	Settings []string
	// Start starts the recorder on a listening socket. It is called in one rank only.
	Start func(listener *os.File) (*Recorder, error)
	// Words takes what the recorder has to tell the user.
	Words io.Writer
}

// Member is a rank that is being recorded.
type Member struct {
	// Replacement is for the ranks to settle, since the recorder touches no file by name.
	Replacement safefile.Replacement

	conn  *net.UnixConn
	ended chan error
	trace string
}

// ErrSquatted is for a rank that can share no recorder, since others hold all the names of its socket.
var ErrSquatted = errors.New("another user holds the names of this job's socket")

// Join returns once this process, and every process that it starts from now on, is being recorded.
// Anyone can bind a name first, so the ranks of a job try the same few in the same order.
func Join(options JoinOptions) (*Member, error) {
	for n := range socketNames {
		if member, err := joinAt(&net.UnixAddr{Net: network, Name: socketName(options, n)}, options); !errors.Is(err, errForeign) {
			return member, err
		}
	}
	return nil, ErrSquatted
}

func joinAt(address *net.UnixAddr, options JoinOptions) (*Member, error) {
	began := time.Now()
	for answered := began; time.Since(began) < joinWithin; time.Sleep(retryGap) {
		conn, err := net.DialUnix(network, nil, address)
		if err == nil {
			member, err := enter(conn, options.Words)
			if !errors.Is(err, errHungUp) {
				return member, err
			}
			answered = time.Now()
		} else if options.Launch.LocalRank == 0 || time.Since(began) > headStart {
			// The socket's name is the lock: one rank alone can bind it, and it goes with its holder.
			listener, err := net.ListenUnix(network, address)
			if err == nil {
				return lead(listener, options)
			}
			if errors.Is(err, unix.EADDRINUSE) && time.Since(answered) > headStart+listenWithin {
				return nil, errForeign
			}
		}
	}
	return nil, fmt.Errorf("can neither reach this host's recorder nor start one, on the Unix socket %s", address.Name)
}

// socketName is in the abstract namespace, so it needs no folder and leaves nothing behind.
func socketName(options JoinOptions, n int) string {
	job := options.Launch.Job
	if job == "" {
		job = strconv.Itoa(launcherPID())
	}
	// A recorder cannot follow pids of another namespace.
	namespace, _ := os.Readlink("/proc/self/ns/pid")
	sum := sha256.Sum256(fmt.Appendf(nil, "%q %q %q", job, namespace, options.Settings))
	return fmt.Sprintf("@rdmatrace/%d/%x/%d", os.Getuid(), sum[:16], n)
}

// launcherPID tells jobs apart under Hydra, which names none. Its proxy on this host made the
// PMI socket, whatever scripts lie between it and us.
func launcherPID() int {
	if fd, err := strconv.Atoi(os.Getenv("PMI_FD")); err == nil {
		if peer, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil && peer.Pid != 0 {
			return int(peer.Pid)
		}
	}
	return os.Getppid()
}

// lead connects before it starts the recorder, which therefore always has a rank to wait for.
func lead(listener *net.UnixListener, options JoinOptions) (*Member, error) {
	conn, err := net.DialUnix(network, nil, listener.Addr().(*net.UnixAddr))
	if err != nil {
		_ = listener.Close()
		return nil, fmt.Errorf("connect to the recorder's socket: %w", err)
	}
	recorder, err := handOver(listener, options.Start)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	member, err := enter(conn, options.Words)
	if errors.Is(err, errHungUp) {
		return nil, recorder.failure()
	}
	return member, err
}

func handOver(listener *net.UnixListener, start func(*os.File) (*Recorder, error)) (*Recorder, error) {
	defer listener.Close()
	file, err := listener.File()
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return start(file)
}

var errHungUp = errors.New("the recorder hung up")

func enter(conn *net.UnixConn, words io.Writer) (*Member, error) {
	m := &Member{conn: conn, ended: make(chan error, 1)}
	if err := m.awaitAdmission(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	go func() { m.ended <- m.listen(words) }()
	return m, nil
}

func (m *Member) awaitAdmission() error {
	if _, err := peerOf(m.conn); err != nil {
		return err
	}
	_ = m.conn.SetReadDeadline(time.Now().Add(joinWithin))
	kind, text, err := receive(m.conn)
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errors.New("this host's recorder does not answer")
	case err != nil:
		return errHungUp
	case kind != msgFollowed:
		return fmt.Errorf("the recorder refused this rank: %s", text)
	}
	m.Replacement = decodeReplacement(text)
	return m.conn.SetReadDeadline(time.Time{})
}

func (m *Member) listen(words io.Writer) error {
	for {
		switch kind, text, err := receive(m.conn); {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return errors.New("this host's recorder does not answer, and its trace may be unfinished")
		case err != nil:
			return errors.New("this host's recorder died, and its trace is cut short")
		case kind == msgWords:
			_, _ = io.WriteString(words, text)
		case kind == msgStay:
			_ = m.conn.SetReadDeadline(time.Now().Add(finishWithin))
		case kind == msgGo:
			m.trace = text
			return nil
		}
	}
}

// Leave says that the command has ended. In the host's last rank it returns when the trace is whole,
// and gives its name. An error is about the recording alone.
func (m *Member) Leave() (trace string, err error) {
	defer m.conn.Close()
	_ = m.conn.SetReadDeadline(time.Now().Add(answerWithin))
	_ = send(m.conn, msgLeaving, "") // If this fails, so does the listener.
	err = <-m.ended
	return m.trace, err
}
