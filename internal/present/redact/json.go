package redact

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"maps"
	"slices"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

var (
	// The values of these keys are kept: analysis needs them, and they are random or from a fixed list.
	verbatimKeys = []string{"id", "run", "driver", "hook", "group", "method", "rdmatrace_version"}
	// A version may look like an IPv4 address.
	versionKeys = []string{"version", "firmware", "kernel", "rdma_core", "vendor_stack", "distribution"}
)

// parseObject decodes JSON without knowing its fields, and without rounding its numbers.
func parseObject(data []byte) (map[string]any, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var object map[string]any
	err := decoder.Decode(&object)
	if object == nil {
		object = map[string]any{}
	}
	return object, err
}

// meta redacts a trace's header. A field that it does not know is treated as free text.
func (r *Redactor) meta(data []byte) ([]byte, error) {
	var meta event.Meta
	if err := json.Unmarshal(data, &meta); err != nil {
		return nil, err
	}
	object, err := parseObject(data)
	if err != nil {
		return nil, err
	}
	name, command := r.host(meta.Host.Name), r.ownCommand(meta.Command)
	delete(object, "command")
	r.value("", object)
	if host, ok := object["host"].(map[string]any); ok {
		host["name"], host["boot_id"] = name, r.bootID(meta.Host.BootID)
	}
	object["command"], object["redacted"] = command, true
	return json.Marshal(object)
}

// bootID is random rather than numbered, or traces from two bundles would seem to share a clock.
func (r *Redactor) bootID(id string) string {
	if id != "" && r.boots[id] == "" {
		r.boots[id] = rand.Text()
	}
	return r.boots[id]
}

// value scrubs every string in decoded JSON, in place where it can. Keys are left alone.
func (r *Redactor) value(key string, value any) any {
	switch value := value.(type) {
	case map[string]any:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			value[key] = r.value(key, value[key])
		}
	case []any:
		for i := range value {
			value[i] = r.value(key, value[i])
		}
	case string:
		if slices.Contains(verbatimKeys, key) {
			return value
		}
		if slices.Contains(versionKeys, key) {
			return r.replaceWords(value)
		}
		if key == "kernel_messages" {
			value = r.clientMessage(value)
		}
		return r.text(value)
	}
	return value
}

// document scrubs an event's text that is a JSON object. What cannot be parsed is dropped.
func (r *Redactor) document(text string) string {
	object, err := parseObject([]byte(text))
	if err != nil {
		return ""
	}
	return encode(r.value("", object))
}

// stack keeps the names of functions, without which a stack says nothing.
func (r *Redactor) stack(text string) string {
	var frames []event.Frame
	if json.Unmarshal([]byte(text), &frames) != nil {
		return ""
	}
	for i := range frames {
		frame := &frames[i]
		frame.Object, frame.File = r.object(frame.Object), r.path(frame.File)
		if !publicLibrary.MatchString(frame.Object) && frame.Function != "main" {
			frame.Function = r.replaceWords(frame.Function)
		}
	}
	return encode(frames)
}

// encode is for values that came from JSON, and so cannot fail.
func encode(value any) string {
	data, _ := json.Marshal(value)
	return string(data)
}
