package html

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"testing"
	"time"
)

// chromium is driven through its DevTools pipe, so that it needs no socket.
type chromium struct {
	commands, replies *os.File
	reader            *bufio.Reader
	lastID            int
	// loaded holds the navigations that have ended.
	loaded map[string]bool
	seen   []string
}

func newChromium(t testing.TB) browser {
	t.Helper()
	theirCommands, commands, err := os.Pipe()
	check(t, err)
	defer theirCommands.Close()
	replies, theirReplies, err := os.Pipe()
	check(t, err)
	defer theirReplies.Close()
	// Its sandbox refuses root, and containers.
	cmd := exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--remote-debugging-pipe",
		"--user-data-dir="+newProfile(t), "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-extensions", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND", "--hide-scrollbars", "about:blank")
	cmd.ExtraFiles = []*os.File{theirCommands, theirReplies}
	// It exits when its pipe closes.
	launch(t, cmd, func() {
		commands.Close()
		replies.Close()
	})
	return &chromium{commands: commands, replies: replies, reader: bufio.NewReader(replies), loaded: map[string]bool{}}
}

type chromiumTab struct {
	*chromium
	t       testing.TB
	session string
}

func (b *chromium) newTab(t testing.TB) remote {
	t.Helper()
	var ids struct{ TargetID, SessionID string }
	p := &chromiumTab{chromium: b, t: t}
	p.call("Target.createTarget", params{"url": "about:blank"}, &ids)
	p.call("Target.attachToTarget", params{"targetId": ids.TargetID, "flatten": true}, &ids)
	p.session, b.seen = ids.SessionID, nil
	t.Cleanup(func() {
		p.session = ""
		p.call("Target.closeTarget", params{"targetId": ids.TargetID}, nil)
	})
	for _, domain := range []string{"Page", "Runtime", "Log", "Network"} {
		p.call(domain+".enable", params{}, nil)
	}
	p.call("Page.setLifecycleEventsEnabled", params{"enabled": true}, nil)
	p.call("Emulation.setFocusEmulationEnabled", params{"enabled": true}, nil)
	return p
}

// reply is an answer or an event, in either browser's protocol.
type reply struct {
	ID                    int
	Method, Message       string
	Params, Result, Error json.RawMessage
}

func (p *chromiumTab) receive() (r reply) {
	p.t.Helper()
	check(p.t, p.replies.SetReadDeadline(time.Now().Add(patience)))
	encoded, err := p.reader.ReadBytes(0)
	check(p.t, err)
	check(p.t, json.Unmarshal(encoded[:len(encoded)-1], &r))
	var about struct {
		Request        struct{ URL string }
		Entry          struct{ Level string }
		Name, LoaderID string
	}
	_ = json.Unmarshal(r.Params, &about)
	if r.Method == "Page.lifecycleEvent" && about.Name == "load" {
		p.loaded[about.LoaderID] = true
	}
	fetched := r.Method == "Network.requestWillBeSent" && isFetch(about.Request.URL)
	if fetched || about.Entry.Level == "error" || r.Method == "Runtime.exceptionThrown" || r.Method == "Page.javascriptDialogOpening" {
		p.seen = append(p.seen, r.Method+": "+string(r.Params))
	}
	return r
}

func (p *chromiumTab) call(method string, arguments params, result any) {
	p.t.Helper()
	p.lastID++
	command := params{"id": p.lastID, "method": method, "params": arguments}
	if p.session != "" {
		command["sessionId"] = p.session
	}
	encoded, err := json.Marshal(command)
	check(p.t, err)
	_, err = p.commands.Write(append(encoded, 0))
	check(p.t, err)
	r := p.receive()
	for r.ID != p.lastID {
		r = p.receive()
	}
	if r.Error != nil {
		p.t.Fatalf("%s: %s", method, r.Error)
	}
	if result != nil {
		check(p.t, json.Unmarshal(r.Result, result))
	}
}

func (p *chromiumTab) problems() []string { return p.seen }

func (p *chromiumTab) navigate(address string) {
	p.t.Helper()
	var navigation struct{ LoaderID, ErrorText string }
	if p.call("Page.navigate", params{"url": address}, &navigation); navigation.ErrorText != "" {
		p.t.Fatal(navigation.ErrorText)
	}
	for !p.loaded[navigation.LoaderID] {
		p.receive()
	}
}

func (p *chromiumTab) evaluate(expression string) []byte {
	p.t.Helper()
	var outcome struct {
		Result           struct{ Value json.RawMessage }
		ExceptionDetails json.RawMessage
	}
	p.call("Runtime.evaluate", params{"expression": expression, "awaitPromise": true, "returnByValue": true}, &outcome)
	if outcome.ExceptionDetails != nil {
		p.t.Fatalf("%s: %.1000s", expression, outcome.ExceptionDetails)
	}
	return outcome.Result.Value
}

func (p *chromiumTab) resize(width, height, scale int) {
	p.call("Emulation.setDeviceMetricsOverride", params{"width": width, "height": height, "deviceScaleFactor": scale, "mobile": false}, nil)
}

func (p *chromiumTab) mouse(action string, at spot, event params) {
	event["type"], event["x"], event["y"] = action, at.X, at.Y
	p.call("Input.dispatchMouseEvent", event, nil)
}

func (p *chromiumTab) move(to spot) { p.mouse("mouseMoved", to, params{}) }

func (p *chromiumTab) stroke(from, to spot, held modifier) {
	button := params{"button": "left", "buttons": 1, "clickCount": 1, "modifiers": held}
	if p.mouse("mousePressed", from, button); to != from {
		p.mouse("mouseMoved", to, button)
	}
	button["buttons"] = 0
	p.mouse("mouseReleased", to, button)
}

func (p *chromiumTab) doubleClick(at spot) {
	for _, action := range []string{"mousePressed", "mouseReleased"} {
		p.mouse(action, at, params{"button": "left", "clickCount": 2})
	}
}

func (p *chromiumTab) wheel(at spot, pixels int, held modifier) {
	p.mouse("mouseWheel", at, params{"deltaX": 0, "deltaY": pixels, "modifiers": held})
}

func (p *chromiumTab) spread(at spot, from, to float64) {
	fingers := func(action string, points ...params) {
		p.call("Input.dispatchTouchEvent", params{"type": action, "touchPoints": append([]params{}, points...)}, nil)
		// Moves are delivered with the next frame.
		p.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
	}
	fingers("touchStart", params{"x": at.X, "y": at.Y}, params{"x": at.X + from, "y": at.Y})
	fingers("touchMove", params{"x": at.X, "y": at.Y}, params{"x": at.X + to, "y": at.Y})
	fingers("touchEnd")
}

// keyCodes are those of the keys that Chromium acts on itself.
var keyCodes = map[string]int{"Tab": 9, "Enter": 13, "v": 'V'}

func (p *chromiumTab) key(name string, held modifier) {
	event := params{"type": "keyDown", "key": name, "windowsVirtualKeyCode": keyCodes[name], "modifiers": held}
	if name == "Enter" {
		event["text"] = "\r"
	}
	p.call("Input.dispatchKeyEvent", event, nil)
}

func (p *chromiumTab) screenshot(a area) []byte {
	var file struct{ Data []byte }
	p.call("Page.captureScreenshot", params{"clip": params{"x": a.X, "y": a.Y, "width": a.Width, "height": a.Height, "scale": 1}}, &file)
	return file.Data
}

func (p *chromiumTab) print() []byte {
	var file struct{ Data []byte }
	p.call("Page.printToPDF", params{}, &file)
	return file.Data
}
