//go:build linux

package ranks

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
)

// A message is one packet: one of these bytes, then any text. Connecting is the request to be followed.
const (
	// From the recorder: the rank is followed, with any replacement to settle; it is refused, and why; words for the user.
	msgFollowed = 'F'
	msgRefused  = 'R'
	msgWords    = 'W'
	// From a rank: its command has ended.
	msgLeaving = 'L'
	// From the recorder: stay until the trace is whole; go, with the trace's name for the last rank.
	msgStay = 'S'
	msgGo   = 'G'
)

const (
	network    = "unixpacket"
	maxText    = 2 * unix.PathMax
	sendWithin = 2 * time.Second
)

// send gives up on a peer that has stopped reading, which must not hold up the others.
func send(conn *net.UnixConn, kind byte, text string) error {
	_ = conn.SetWriteDeadline(time.Now().Add(sendWithin))
	_, err := conn.Write(append([]byte{kind}, text[:min(len(text), maxText)]...))
	return err
}

func receive(conn *net.UnixConn) (kind byte, text string, err error) {
	packet := make([]byte, 1+maxText)
	n, err := conn.Read(packet)
	if err != nil {
		return 0, "", err
	}
	return packet[0], string(packet[1:n]), nil
}

func encodeReplacement(r safefile.Replacement) string { return r.Path + "\x00" + r.Temp }

func decodeReplacement(text string) (r safefile.Replacement) {
	r.Path, r.Temp, _ = strings.Cut(text, "\x00")
	return r
}

var errForeign = errors.New("the other end of the recorder's socket belongs to another user")

// peerOf gives the process at the other end, as the kernel knows it, provided that it is our own user's.
func peerOf(conn *net.UnixConn) (pid int, err error) {
	var peer *unix.Ucred
	err = control(conn, func(fd int) (err error) {
		peer, err = unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
		return err
	})
	if err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Getuid() {
		return 0, fmt.Errorf("%w: uid %d", errForeign, peer.Uid)
	}
	return int(peer.Pid), nil
}

func control(conn *net.UnixConn, use func(fd int) error) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	if controlErr := raw.Control(func(fd uintptr) { err = use(int(fd)) }); controlErr != nil {
		return controlErr
	}
	return err
}
