//go:build linux

package ustack

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

const source = "testdata/sleeper.c"

func build(t testing.TB, flags ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "a sleeper")
	args := append([]string{"-Wall", "-Werror", "-U_FORTIFY_SOURCE", "-pthread", "-o", program, source}, flags...)
	if output, err := exec.Command("gcc", args...).CombinedOutput(); err != nil {
		t.Fatalf("gcc: %v\n%s", err, output)
	}
	return program
}

func start(t testing.TB, cmd *exec.Cmd) *exec.Cmd {
	t.Helper()
	if _, err := cmd.StdinPipe(); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { stop(cmd) })
	return cmd
}

func stop(cmd *exec.Cmd) {
	_ = cmd.Process.Kill()
	_ = cmd.Wait()
}

// captureReader waits for a thread to sleep in read(0), and captures it.
func captureReader(t testing.TB, cmd *exec.Cmd) *Snapshot {
	t.Helper()
	pid := cmd.Process.Pid
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/syscall", pid))
		for _, file := range files {
			if line, _ := os.ReadFile(file); !bytes.HasPrefix(line, fmt.Appendf(nil, "%d 0x0 ", syscall.SYS_READ)) {
				continue
			}
			tid, _ := strconv.Atoi(filepath.Base(filepath.Dir(file)))
			snapshot, err := Capture(pid, tid)
			if err != nil {
				t.Fatal(err)
			}
			return snapshot
		}
	}
	t.Fatal("the program never slept")
	return nil
}

// framesOf symbolises only after the process and its file have gone.
func framesOf(t *testing.T, program, mode string) []event.Frame {
	t.Helper()
	cmd := start(t, exec.Command(program, mode))
	snapshot := captureReader(t, cmd)
	stop(cmd)
	if err := os.Remove(program); err != nil {
		t.Fatal(err)
	}
	return NewSymbolizer().Unwind(snapshot).Frames
}

func inProgram(frames []event.Frame, program string) []event.Frame {
	return slices.DeleteFunc(slices.Clone(frames), func(f event.Frame) bool { return f.Object != program })
}

func functions(frames []event.Frame) string {
	var names []string
	for _, frame := range frames {
		names = append(names, frame.Function)
	}
	return strings.Join(names, " ")
}

func TestCallChains(t *testing.T) {
	for _, c := range []struct{ flags, mode, want string }{
		{"-O0", "plain", "inner outer main _start"},
		{"-O0 -no-pie", "plain", "inner outer main _start"},
		{"-O0 -g", "plain", "await_byte inner outer main _start"},
		{"-O2", "plain", "inner outer main _start"},
		{"-O2 -g -gz", "plain", "await_byte inner outer main _start"},
		{"-O2 -fno-omit-frame-pointer", "plain", "inner outer main _start"},
		{"-O0", "variable", "variable main _start"},
		{"-O2", "variable", "variable main _start"},
		{"-O0", "thread", "worker"},
		{"-O2", "thread", "worker"},
	} {
		t.Run(c.flags+" "+c.mode, func(t *testing.T) {
			program := build(t, strings.Fields(c.flags)...)
			frames := framesOf(t, program, c.mode)
			if got := functions(inProgram(frames, program)); got != c.want {
				t.Errorf("got %q, want %q, in %+v", got, c.want, frames)
			}
			if !strings.Contains(frames[0].Object, "libc") || !strings.Contains(frames[len(frames)-2].Object, "libc") {
				t.Errorf("the stack does not begin and end in libc: %+v", frames)
			}
		})
	}
}

func TestFilesAndLines(t *testing.T) {
	text, err := os.ReadFile(source)
	if err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(string(text), "\n")
	for _, level := range []string{"-O0", "-O2"} {
		program := build(t, level, "-g")
		for _, frame := range inProgram(framesOf(t, program, "plain"), program)[:4] {
			want := 1 + slices.IndexFunc(lines, func(line string) bool { return strings.HasSuffix(line, "// line: "+frame.Function) })
			if !strings.HasSuffix(frame.File, source) || frame.Line != want || want == 0 {
				t.Errorf("%s: got %+v, want line %d", level, frame, want)
			}
		}
	}
}

func TestStrippedProgramKeepsItsOffsetsAndGetsNoNames(t *testing.T) {
	for _, level := range []string{"-O0", "-O2"} {
		named, stripped := build(t, level), build(t, level, "-s")
		want := inProgram(framesOf(t, named, "plain"), named)
		for i := range want {
			want[i].Function, want[i].Object = "", stripped
		}
		if got := inProgram(framesOf(t, stripped, "plain"), stripped); len(got) != 4 || !slices.Equal(got, want) {
			t.Errorf("%s: got %+v, want %+v", level, got, want)
		}
	}
}

func TestProgramWithoutUnwindTableEndsTheStack(t *testing.T) {
	program := build(t, "-O2", "-fno-asynchronous-unwind-tables")
	if got := functions(inProgram(framesOf(t, program, "plain"), program)); got != "inner" {
		t.Errorf("got %q, want only the function that is certain", got)
	}
}

func TestRunningAndMissingThreadsAreRefused(t *testing.T) {
	cmd := exec.Command(build(t, "-O2"), "spin")
	output, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	pid := start(t, cmd).Process.Pid
	if _, err := output.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	if _, err := Capture(pid, pid); !errors.Is(err, ErrNotAsleep) {
		t.Errorf("a spinning thread: %v", err)
	}
	stop(cmd)
	if _, err := Capture(pid, pid); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("a thread that has gone: %v", err)
	}
}

func TestDamagedFilesNeverPanic(t *testing.T) {
	program := build(t, "-O0", "-g")
	snapshot := captureReader(t, start(t, exec.Command(program, "plain")))
	snapshot.Close()
	whole, err := os.ReadFile(program)
	if err != nil {
		t.Fatal(err)
	}
	scratch := filepath.Join(t.TempDir(), "damaged")
	rapid.Check(t, func(t *rapid.T) {
		damaged := slices.Clone(whole)
		for range 200 {
			damaged[rapid.Uint64().Draw(t, "at")*2654435761%uint64(len(damaged))] = rapid.Byte().Draw(t, "value")
		}
		copy(damaged, whole[:64]) // With a broken ELF header nothing else would be read.
		if err := os.WriteFile(scratch, damaged, 0o600); err != nil {
			t.Fatal(err)
		}
		for _, m := range snapshot.code {
			if m.file = openRegular(m.path, 0); m.path == program {
				_ = m.file.Close()
				m.file = openRegular(scratch, 0)
			}
		}
		if frames := NewSymbolizer().Unwind(snapshot).Frames; len(inProgram(frames, program)) == 0 {
			t.Fatalf("the program's own frame is missing: %+v", frames)
		}
	})
}

func BenchmarkStack(b *testing.B) {
	cmd := start(b, exec.Command(build(b, "-O2", "-g"), "plain"))
	captureReader(b, cmd).Close()
	symbolizer := NewSymbolizer()
	for b.Loop() {
		snapshot, err := Capture(cmd.Process.Pid, cmd.Process.Pid)
		if err != nil {
			b.Fatal(err)
		}
		symbolizer.Unwind(snapshot)
	}
}

func TestTrailTellsOtherCallers(t *testing.T) {
	cmd := start(t, exec.Command(build(t, "-O2"), "plain"))
	pid := cmd.Process.Pid
	stack := NewSymbolizer().Unwind(captureReader(t, cmd))
	if !stack.Whole || !stack.InProgram || len(stack.Trail) != len(stack.Frames)-1 {
		t.Fatalf("got %+v", stack)
	}
	if stack.Trail.Left(pid, pid) {
		t.Error("a thread that has not moved has left its trail")
	}
	stack.Trail[2].address++
	if !stack.Trail.Left(pid, pid) {
		t.Error("another caller goes unnoticed")
	}
}

func TestThreadInterruptedOnItsWayIntoALibrary(t *testing.T) {
	const entrySize = 16
	program := build(t, "-O2", "-no-pie")
	file, err := elf.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	// With one thread, libc's read pushes nothing, so the stack is as it was in the PLT.
	snapshot := captureReader(t, start(t, exec.Command(program, "plain")))
	snapshot.pc, snapshot.interrupted = file.Section(".plt").Addr+entrySize, true
	if got := functions(inProgram(NewSymbolizer().Unwind(snapshot).Frames, program)); got != " inner outer main _start" {
		t.Errorf("got %q", got)
	}
}
