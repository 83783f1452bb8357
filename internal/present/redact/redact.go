// Package redact rewrites traces without what identifies a site: host names, addresses, GIDs, GUIDs,
// user names, paths and command lines. One value gets one pseudonym in all the traces of a job, so
// they merge and are diagnosed as before.
package redact

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/rdmatrace/rdmatrace/internal/analyse/input"
	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
	"github.com/rdmatrace/rdmatrace/trace"
)

// Redactor holds the pseudonyms of one job.
type Redactor struct {
	// numbers holds each value's place in its category.
	numbers map[string]map[string]int
	boots   map[string]string
	// words maps the names that are replaced in free text.
	words map[string]string
	// public holds names that are no secret, even where a command line repeats them.
	public map[string]bool
	// texts names what the text holds, for each kind that this program knows.
	texts map[trace.Kind]string
}

// New reads a job's traces to learn its names, since a name may be used before it is introduced.
func New(job *merge.Job) (*Redactor, error) {
	r := &Redactor{
		numbers: map[string]map[string]int{},
		boots:   map[string]string{},
		words:   map[string]string{},
		public:  map[string]bool{"rdmatrace": true, "record": true, "client": true, "server": true},
		texts:   map[trace.Kind]string{},
	}
	for _, schema := range event.Schemas() {
		r.texts[schema.Kind] = schema.Text
	}
	for _, host := range job.Hosts {
		r.host(host.Meta.Host.Name)
		for _, device := range host.Meta.Host.Devices {
			r.public[device.Name], r.public[device.Driver] = true, true
		}
	}
	for _, host := range job.Hosts {
		for _, part := range host.Source.Parts() {
			if err := r.Rewrite(io.Discard, host, part); err != nil {
				return nil, err
			}
		}
	}
	return r, nil
}

// HostName is the name that the host has in its redacted trace.
func (r *Redactor) HostName(host *merge.Host) string { return r.host(host.Meta.Host.Name) }

// Rewrite writes one of the host's files, redacted. One that was cut short or damaged still says so.
func (r *Redactor) Rewrite(w io.Writer, host *merge.Host, part input.Trace) error {
	if err := r.rewrite(w, host, part); err != nil {
		return fmt.Errorf("redact %s: %w", part.Name, err)
	}
	return nil
}

func (r *Redactor) rewrite(w io.Writer, host *merge.Host, part input.Trace) error {
	file, err := part.Open()
	if err != nil {
		return err
	}
	defer file.Close()
	in, err := trace.NewReader(file)
	if err != nil {
		return err
	}
	meta, err := r.meta(in.Header().Meta)
	if err != nil {
		return err
	}
	out, err := trace.NewWriter(w, trace.Header{Kinds: event.Schemas(), Meta: meta})
	if err != nil {
		return err
	}
	if err := r.copyEvents(out, in); err != nil {
		return err
	}
	for _, damage := range in.Damage() {
		lost := lossFor(damage, host)
		if err := out.Write(&lost); err != nil {
			return err
		}
	}
	if !in.Complete() {
		return out.Flush()
	}
	return out.Close()
}

// lossFor marks a damaged frame's events as lost, since the rewritten trace no longer shows the damage.
func lossFor(damage trace.Damage, host *merge.Host) trace.Event {
	from, to := damage.From, min(damage.To, host.End)
	if damage.To <= damage.From {
		from, to = host.Start, host.End
	}
	return event.New(to, event.Lost{Count: max(damage.Events, 1), Reason: event.LostDamaged, Window: max(to-from, 0)})
}

func (r *Redactor) copyEvents(out *trace.Writer, in *trace.Reader) error {
	var e trace.Event
	for {
		if err := in.Next(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// There is no telling what a newer recorder put in a kind or a field. The writer drops the fields.
		if _, known := r.texts[e.Kind]; !known {
			e = trace.Event{Time: e.Time, Kind: e.Kind}
		}
		if e.Text != "" {
			e.Text = r.eventText(&e)
		}
		if err := out.Write(&e); err != nil {
			return err
		}
	}
}

func (r *Redactor) eventText(e *trace.Event) string {
	switch e.Kind {
	case event.KindCounter, event.KindLinkCounter, event.KindHistogram, event.KindLost, event.KindCommands:
		return e.Text
	case event.KindKernelQP:
		return r.module(e.Text)
	case event.KindServes:
		return r.served(event.As[event.Serves](e).Service, e.Text)
	case event.KindProcess:
		return r.commandLine(strings.FieldsFunc(e.Text, func(c rune) bool { return c <= ' ' }))
	case event.KindStack:
		return r.stack(e.Text)
	case event.KindActivity:
		return r.activity(event.As[event.Activity](e).Doing, e.Text)
	case event.KindFacts, event.KindDeviceAdded:
		return r.document(e.Text)
	}
	if e.Kind == event.KindConnection && event.As[event.Connection](e).Kernel != 0 {
		return r.module(e.Text)
	}
	if strings.HasSuffix(r.texts[e.Kind], "comm") {
		return r.program(e.Text)
	}
	return r.text(e.Text)
}
