package html

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/websocket"
)

// firefox is driven through WebDriver BiDi, on a port of the loopback interface.
type firefox struct {
	socket *websocket.Conn
	lastID int
	seen   []string
}

// firefoxSettings keep it off the network. Being driven turns off its updates, telemetry and safe browsing too.
var firefoxSettings = params{
	"network.dns.disabled": true, "network.proxy.type": 0, "network.trr.mode": 5,
	"network.captive-portal-service.enabled": false, "network.connectivity-service.enabled": false,
	"services.settings.server": "data:,#remote-settings-dummy/v1", "browser.region.network.url": "",
	"app.update.disabledForTesting": true, "app.normandy.enabled": false, "extensions.update.enabled": false,
	"media.gmp-manager.updateEnabled": false, "dom.push.connection.enabled": false,
	"datareporting.policy.dataSubmissionEnabled": false, "datareporting.healthreport.uploadEnabled": false,
	"datareporting.usage.uploadEnabled": false, "toolkit.telemetry.enabled": false,
	// Each of these saves starting a process.
	"browser.newtabpage.enabled": false, "dom.ipc.processPrelaunch.enabled": false, "dom.ipc.keepProcessesAlive.file": 1,
	// On a busy machine it would stop a script for being slow.
	"dom.max_script_run_time": 0,
}

func newFirefox(t testing.TB) browser {
	t.Helper()
	const origin = "http://127.0.0.1"
	profile := newProfile(t)
	var settings []byte
	for name, value := range firefoxSettings {
		settings = fmt.Appendf(settings, "user_pref(%q, %#v);\n", name, value)
	}
	check(t, os.WriteFile(filepath.Join(profile, "user.js"), settings, 0o600))
	log, theirLog, err := os.Pipe()
	check(t, err)
	t.Cleanup(func() { log.Close() })
	cmd := exec.Command("firefox-esr", "--headless", "--no-remote", "--profile", profile,
		"--remote-debugging-port", "0", "--remote-allow-origins", origin, "about:blank")
	// A release takes its settings' server from a preference only with the last of these.
	cmd.Env = append(cmd.Environ(), "HOME="+profile, "MOZ_CRASHREPORTER_DISABLE=1", "MOZ_REMOTE_SETTINGS_DEVTOOLS=1")
	cmd.Stderr = theirLog
	b := &firefox{}
	launch(t, cmd, func() {
		if b.socket != nil {
			_ = websocket.JSON.Send(b.socket, params{"id": 0, "method": "browser.close", "params": params{}})
		}
	})
	theirLog.Close()
	b.socket, err = websocket.Dial(awaitAddress(t, log)+"/session", "", origin)
	check(t, err)
	p := &firefoxTab{firefox: b, t: t}
	p.call("session.new", params{"capabilities": params{}}, nil)
	return b
}

// awaitAddress reads Firefox's log until that says where it listens, and discards the rest.
func awaitAddress(t testing.TB, log *os.File) string {
	t.Helper()
	check(t, log.SetReadDeadline(time.Now().Add(patience)))
	var said []string
	for lines := bufio.NewScanner(log); lines.Scan(); said = append(said, lines.Text()) {
		if _, address, found := strings.Cut(lines.Text(), "WebDriver BiDi listening on "); found {
			check(t, log.SetReadDeadline(time.Time{}))
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return address
		}
	}
	t.Fatalf("Firefox did not start: %q", said)
	return ""
}

type firefoxTab struct {
	*firefox
	t       testing.TB
	context string
}

func (b *firefox) newTab(t testing.TB) remote {
	t.Helper()
	p := &firefoxTab{firefox: b, t: t}
	var made struct{ Context string }
	p.call("browsingContext.create", params{"type": "tab"}, &made)
	events := []string{"log.entryAdded", "network.beforeRequestSent", "browsingContext.userPromptOpened"}
	p.call("session.subscribe", params{"events": events, "contexts": []string{made.Context}}, nil)
	p.context, b.seen = made.Context, nil
	t.Cleanup(func() { p.call("browsingContext.close", params{"context": p.context}, nil) })
	return p
}

func (p *firefoxTab) call(method string, arguments params, result any) {
	p.t.Helper()
	p.lastID++
	check(p.t, p.socket.SetDeadline(time.Now().Add(patience)))
	check(p.t, websocket.JSON.Send(p.socket, params{"id": p.lastID, "method": method, "params": arguments}))
	var r reply
	for r.ID != p.lastID {
		r = reply{}
		check(p.t, websocket.JSON.Receive(p.socket, &r))
		var about struct {
			Request struct{ URL string }
			Level   string
		}
		_ = json.Unmarshal(r.Params, &about)
		if r.Method == "network.beforeRequestSent" && isFetch(about.Request.URL) || about.Level == "error" || r.Method == "browsingContext.userPromptOpened" {
			p.seen = append(p.seen, r.Method+": "+string(r.Params))
		}
	}
	if r.Error != nil {
		p.t.Fatalf("%s: %s: %s", method, r.Error, r.Message)
	}
	if result != nil {
		check(p.t, json.Unmarshal(r.Result, result))
	}
}

func (p *firefoxTab) problems() []string { return p.seen }

func (p *firefoxTab) navigate(address string) {
	p.call("browsingContext.navigate", params{"context": p.context, "url": address, "wait": "complete"}, nil)
}

func (p *firefoxTab) evaluate(expression string) []byte {
	p.t.Helper()
	var outcome struct {
		Result           any
		ExceptionDetails json.RawMessage
	}
	p.call("script.evaluate", params{"expression": expression, "awaitPromise": true, "target": params{"context": p.context}}, &outcome)
	if outcome.ExceptionDetails != nil {
		p.t.Fatalf("%s: %.1000s", expression, outcome.ExceptionDetails)
	}
	encoded, err := json.Marshal(untagged(outcome.Result))
	check(p.t, err)
	return encoded
}

// untagged strips the types with which BiDi wraps every value.
func untagged(value any) any {
	tagged := value.(map[string]any)
	members, _ := tagged["value"].([]any)
	switch tagged["type"] {
	case "array":
		for i, member := range members {
			members[i] = untagged(member)
		}
	case "object":
		object := map[string]any{}
		for _, member := range members {
			pair := member.([]any)
			object[pair[0].(string)] = untagged(pair[1])
		}
		return object
	}
	return tagged["value"]
}

func (p *firefoxTab) resize(width, height, scale int) {
	p.call("browsingContext.setViewport", params{"context": p.context, "viewport": params{"width": width, "height": height}, "devicePixelRatio": scale}, nil)
}

// keyValues are WebDriver's for the keys that type nothing.
var keyValues = map[string]string{
	"Tab": "\ue004", "Enter": "\ue006", "Escape": "\ue00c", "End": "\ue010", "Home": "\ue011",
	"ArrowLeft": "\ue012", "ArrowUp": "\ue013", "ArrowRight": "\ue014", "ArrowDown": "\ue015",
}

func device(kind, id string, actions ...params) params {
	return params{"type": kind, "id": id, "actions": actions}
}

// perform holds a modifier while devices act. Releasing them all keeps two clicks from counting as a double one.
func (p *firefoxTab) perform(held modifier, devices ...params) {
	p.t.Helper()
	if value := map[modifier]string{shift: "\ue008", ctrl: "\ue009"}[held]; value != "" {
		p.call("input.performActions", params{"context": p.context, "actions": []params{device("key", "keys", params{"type": "keyDown", "value": value})}}, nil)
	}
	p.call("input.performActions", params{"context": p.context, "actions": devices}, nil)
	p.call("input.releaseActions", params{"context": p.context}, nil)
}

func moveTo(at spot) params { return params{"type": "pointerMove", "x": int(at.X), "y": int(at.Y)} }

var (
	buttonDown = params{"type": "pointerDown", "button": 0}
	buttonUp   = params{"type": "pointerUp", "button": 0}
)

func (p *firefoxTab) move(to spot) { p.perform(0, device("pointer", "mouse", moveTo(to))) }

func (p *firefoxTab) stroke(from, to spot, held modifier) {
	actions := []params{moveTo(from), buttonDown, buttonUp}
	if to != from {
		actions = slices.Insert(actions, 2, moveTo(to))
	}
	p.perform(held, device("pointer", "mouse", actions...))
}

// doubleClick alone is made up: Firefox tells a real one by its timing, which a busy machine would spoil.
func (p *firefoxTab) doubleClick(at spot) {
	p.evaluate(fmt.Sprintf("document.elementFromPoint(%[1]v, %[2]v).dispatchEvent(new MouseEvent('dblclick', {clientX: %[1]v, clientY: %[2]v}))", at.X, at.Y))
}

func (p *firefoxTab) wheel(at spot, pixels int, held modifier) {
	at = at.rounded()
	p.perform(held, device("pointer", "mouse", moveTo(at)),
		device("wheel", "wheel", params{"type": "scroll", "x": int(at.X), "y": int(at.Y), "deltaX": 0, "deltaY": pixels}))
}

func (p *firefoxTab) spread(at spot, from, to float64) {
	first := device("pointer", "first", moveTo(at), buttonDown, params{"type": "pause"}, buttonUp)
	second := device("pointer", "second", moveTo(spot{at.X + from, at.Y}), buttonDown, moveTo(spot{at.X + to, at.Y}), buttonUp)
	first["parameters"], second["parameters"] = params{"pointerType": "touch"}, params{"pointerType": "touch"}
	p.perform(0, first, second)
}

func (p *firefoxTab) key(name string, held modifier) {
	value := cmp.Or(keyValues[name], name)
	p.perform(held, device("key", "keys", params{"type": "keyDown", "value": value}, params{"type": "keyUp", "value": value}))
}

func (p *firefoxTab) screenshot(a area) []byte {
	var file struct{ Data []byte }
	clip := params{"type": "box", "x": a.X, "y": a.Y, "width": a.Width, "height": a.Height}
	p.call("browsingContext.captureScreenshot", params{"context": p.context, "origin": "document", "clip": clip}, &file)
	return file.Data
}

func (p *firefoxTab) print() []byte {
	var file struct{ Data []byte }
	p.call("browsingContext.print", params{"context": p.context}, &file)
	return file.Data
}
