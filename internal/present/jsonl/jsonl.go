// Package jsonl writes every event of a job as one line of JSON.
package jsonl

import (
	"bufio"
	"fmt"
	"io"
	"strconv"

	"github.com/rdmatrace/rdmatrace/internal/analyse/merge"
	"github.com/rdmatrace/rdmatrace/internal/present/fields"
	"github.com/rdmatrace/rdmatrace/internal/present/text"
	"github.com/rdmatrace/rdmatrace/trace"
)

// Write lists the job's events in time order.
func Write(w io.Writer, job *merge.Job) error {
	encoders := map[*merge.Host]*encoder{}
	for i, host := range job.Hosts {
		catalog, err := fields.Read(host)
		if err != nil {
			return err
		}
		origin := fmt.Appendf(appendString([]byte(`,"host":`), host.Name), `,"trace":%d,"kind":`, i)
		encoders[host] = &encoder{catalog, origin}
	}
	out := bufio.NewWriterSize(w, 64<<10)
	var line []byte
	err := job.EachShown(func(host *merge.Host, e *trace.Event) error {
		line = encoders[host].appendEvent(line[:0], e)
		_, err := out.Write(line)
		return err
	})
	if err != nil {
		return err
	}
	return out.Flush()
}

type encoder struct {
	catalog fields.Catalog
	// origin is what comes between an event's time and the name of its kind.
	origin []byte
}

func (enc *encoder) appendEvent(line []byte, e *trace.Event) []byte {
	kind := enc.catalog.Of(e)
	line = strconv.AppendInt(append(line, `{"time_ns":`...), e.Time, 10)
	line = appendString(append(line, enc.origin...), kind.Name)
	for i, name := range kind.Fields {
		line = appendKey(line, name)
		if kind.Unset(e, i) {
			line = append(line, "null"...)
		} else if label := kind.Label(e, i); label != "" {
			line = appendString(line, label)
		} else {
			line = strconv.AppendInt(line, e.Args[i], 10)
		}
	}
	if kind.Text != "" {
		line = appendString(appendKey(line, kind.Text), e.Text)
	}
	return append(line, "}\n"...)
}

// appendKey keeps a field from hiding one of the keys that every line has.
func appendKey(line []byte, name string) []byte {
	if name == "time_ns" || name == "host" || name == "trace" || name == "kind" {
		name = "field_" + name
	}
	return append(appendString(append(line, ','), name), ':')
}

func appendString(line []byte, value string) []byte {
	line = append(line, '"')
	for _, r := range value {
		switch {
		case r == '"' || r == '\\':
			line = append(line, '\\', byte(r))
		case r >= ' ' && r <= '~':
			line = append(line, byte(r))
		default:
			line = text.AppendJSONRune(line, r)
		}
	}
	return append(line, '"')
}
