package session

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/base/safefile"
	"github.com/rdmatrace/rdmatrace/internal/record/host"
	"github.com/rdmatrace/rdmatrace/internal/record/ranks"
)

// MustJoin reports whether this process has to be recorded by another: it is a rank of a job, or
// only the privileged copy can load the probes for it.
func MustJoin() bool { return ranks.Detect(os.Getenv) != nil || privilegedCopy() != "" }

// privilegedCopy gives the program that can record for this user, if this one cannot.
func privilegedCopy() string {
	if path, found := ranks.FindPrivilegedCopy(); found && !host.Privileged() {
		return path
	}
	return ""
}

// JoinOptions says which recorder to join, and how to start it if this rank is the first.
type JoinOptions struct {
	// Path, Force and Messages are as in Options.
	Path     string
	Force    bool
	Messages io.Writer
	// Settings must be equal, like the working folder, for two ranks to share a recorder.
	Settings []string
	// Arguments gives a command line on which this program calls Serve.
	Arguments func(Handover) []string
}

// Rank is this process, while a shared recorder traces it. End that with Leave or Abandon.
type Rank struct {
	// InJob is false for a lone process, which joined only for want of privileges.
	InJob bool

	member   *ranks.Member
	messages io.Writer
	// unnamed is set if the trace could not take the place of the older one.
	unnamed bool
}

// Join returns once this process, and all that it starts from now on, is being recorded.
func Join(options JoinOptions) (*Rank, error) {
	program, err := recorderProgram()
	if err != nil {
		return nil, err
	}
	job, suffix := ranks.Detect(os.Getenv), ""
	r := &Rank{InJob: job != nil, messages: options.Messages}
	if job == nil {
		job = alone()
	} else if hostName, err := os.Hostname(); err == nil {
		suffix = "." + hostName
	}
	err = r.join(program, job, suffix, options)
	if errors.Is(err, ranks.ErrSquatted) {
		own := ".pid" + strconv.Itoa(os.Getpid())
		if _, stream := safefile.Descriptor(options.Path); options.Path != "" && !stream {
			options.Path = strings.TrimSuffix(options.Path, ".rdt") + own + ".rdt"
		}
		tell(options.Messages, fmt.Sprintf("warning: %v, so this rank gets a recorder and a trace of its own", err))
		if ownErr := r.join(program, alone(), suffix+own, options); ownErr != nil {
			return nil, fmt.Errorf("%w, and a recorder for this rank alone failed: %w", err, ownErr)
		}
	} else if err != nil {
		return nil, err
	}
	return r, nil
}

// alone is a job of one, whose socket has a name that nobody can guess.
func alone() *ranks.Launch { return &ranks.Launch{Job: rand.Text()} }

func (r *Rank) join(program string, job *ranks.Launch, suffix string, options JoinOptions) (err error) {
	folder, _ := os.Getwd()
	// created stays empty unless it is this rank that makes the file.
	var created safefile.Replacement
	r.member, err = ranks.Join(ranks.JoinOptions{
		Launch: job, Settings: append([]string{folder}, options.Settings...), Words: options.Messages,
		Start: func(listener *os.File) (*ranks.Recorder, error) {
			path := cmp.Or(options.Path, freshName(suffix))
			file, replacement, err := safefile.Create(path, options.Force)
			if err != nil {
				return nil, err
			}
			defer file.Close()
			created = safefile.Replacement{Path: path, Temp: replacement.Temp}
			return ranks.StartRecorder(program, options.Arguments(Handover{Ranks: job.LocalSize, Names: created}), listener, file)
		},
	})
	if err != nil {
		removeUnused(created)
	}
	return err
}

// recorderProgram fails for whatever a rank can tell will stop the recorder.
func recorderProgram() (string, error) {
	if program := privilegedCopy(); program != "" {
		return program, host.PreflightMachine()
	}
	if !host.Privileged() {
		return "", fmt.Errorf("too few privileges to load probes, and no %s that this user may run: "+
			"have one installed on each host, as docs/several-hosts.md shows", ranks.PrivilegedCopy)
	}
	if err := host.Preflight(); err != nil {
		return "", err
	}
	return os.Executable()
}

// removeUnused removes the file of a recorder that never began.
func removeUnused(created safefile.Replacement) {
	if created.Temp != "" {
		created.Cancel()
	} else if info, err := os.Lstat(created.Path); err == nil && info.Mode().IsRegular() && info.Size() == 0 {
		_ = os.Remove(created.Path)
	}
}

// Commit says that this rank's work has started. The first to do so gives up the old trace.
func (r *Rank) Commit() { r.unnamed = !commitOrWarn(r.member.Replacement, r.messages) }

// Leave says that this rank's work has ended. The host's last rank waits for the trace, and gets its
// path. An error is about the recording alone.
func (r *Rank) Leave() (path string, err error) {
	path, err = r.member.Leave()
	if path != "" && r.unnamed {
		path = r.member.Replacement.Temp
	}
	return path, err
}

// Abandon leaves without having started. The other ranks may be running, so the trace stays: only
// the last to leave can tell that none started, and puts the old trace back.
func (r *Rank) Abandon() {
	if path, _ := r.member.Leave(); path != "" {
		r.member.Replacement.Cancel()
	}
}
