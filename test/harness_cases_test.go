package test

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab"
	"github.com/rdmatrace/rdmatrace/internal/lab/connectx"
	"github.com/rdmatrace/rdmatrace/test/standin"
)

var onNewest = flag.Bool("newest", false, "run the main cases on the newest kernel, and nothing on the others")

// The kernels that a case can ask for.
var (
	allKernels = lab.Kernels
	only61     = []lab.Kernel{lab.Linux61}
)

// A suite holds the cases that need the same kind of guests. Those of one kernel
// share a boot and run in turn, so each must undo what it changes outside its folder.
type suite struct {
	name    string
	pair    bool
	standin bool
	// config has the guests' adapters, if any.
	config lab.Config
	// prepare builds what the cases need, before a guest holds a slot. It may be nil.
	prepare func(context.Context, lab.Kernel) (string, error)
	cases   []guestCase
}

type guestCase struct {
	name    string
	kernels []lab.Kernel
	run     func(t *testing.T, guests []*guest)
}

var (
	guestSuite   = suite{name: "guest"}
	secondSuite  = suite{name: "second"}
	pairSuite    = suite{name: "pair", pair: true}
	standinSuite = suite{name: "standin", standin: true, prepare: standin.Build}

	connectXSuite     = suite{name: "connectx", config: lab.Config{Adapters: 1}}
	infiniBandSuite   = suite{name: "infiniband", config: lab.Config{Adapters: 2, Link: connectx.InfiniBand}}
	connectXPairSuite = suite{name: "connectx-pair", pair: true, config: lab.Config{Adapters: 1}}
)

// onGuest registers TestGuest/KERNEL/name. Call it from init.
func onGuest(name string, kernels []lab.Kernel, run func(t *testing.T, g *guest)) {
	guestSuite.add(name, kernels, func(t *testing.T, guests []*guest) { run(t, guests[0]) })
}

// onSecondGuest registers TestSecondGuest/6.1/name. Most cases run on 6.1, and in one boot they would leave a CPU idle.
func onSecondGuest(name string, run func(t *testing.T, g *guest)) {
	secondSuite.add(name, only61, func(t *testing.T, guests []*guest) { run(t, guests[0]) })
}

// onPair registers TestPair/KERNEL/name, whose two guests share a link and a working folder.
func onPair(name string, kernels []lab.Kernel, run func(t *testing.T, a, b *guest)) {
	pairSuite.add(name, kernels, func(t *testing.T, guests []*guest) { run(t, guests[0], guests[1]) })
}

// onStandin registers TestStandin/KERNEL/name, whose guest also has standin0,
// with its switches and counts reset.
func onStandin(name string, kernels []lab.Kernel, run func(t *testing.T, g *guest)) {
	standinSuite.add(name, kernels, func(t *testing.T, guests []*guest) {
		guests[0].run("standin reset")
		run(t, guests[0])
	})
}

// onConnectX registers TestConnectX/KERNEL/name, whose guest has the software ConnectX mlx5_0 in place
// of rxe0, with a RoCE port at $IP and no faults set.
func onConnectX(name string, kernels []lab.Kernel, run func(t *testing.T, g *guest)) {
	connectXSuite.add(name, kernels, func(t *testing.T, guests []*guest) {
		guests[0].run("connectx reset")
		run(t, guests[0])
	})
}

// onInfiniBand registers TestInfiniBand/6.1/name, whose guest has mlx5_0 at LID 1 and mlx5_1 at LID 2.
func onInfiniBand(name string, run func(t *testing.T, g *guest)) {
	infiniBandSuite.add(name, only61, func(t *testing.T, guests []*guest) { run(t, guests[0]) })
}

// onConnectXPair registers TestAdapterPair/6.1/name. It is onPair with a software ConnectX in each guest.
func onConnectXPair(name string, run func(t *testing.T, a, b *guest)) {
	connectXPairSuite.add(name, only61, func(t *testing.T, guests []*guest) { run(t, guests[0], guests[1]) })
}

func TestInfiniBand(t *testing.T) {
	t.Parallel()
	infiniBandSuite.run(t)
}

func TestAdapterPair(t *testing.T) {
	connectXPairSuite.run(t)
}

func TestConnectX(t *testing.T) {
	t.Parallel()
	connectXSuite.run(t)
}

func TestStandin(t *testing.T) {
	t.Parallel()
	standinSuite.run(t)
}

func TestGuest(t *testing.T) {
	t.Parallel()
	guestSuite.run(t)
}

func TestSecondGuest(t *testing.T) {
	t.Parallel()
	secondSuite.run(t)
}

// A pair takes both guest slots, so nothing runs beside it.
func TestPair(t *testing.T) {
	pairSuite.run(t)
}

func (s *suite) add(name string, kernels []lab.Kernel, run func(*testing.T, []*guest)) {
	s.cases = append(s.cases, guestCase{name, kernels, run})
}

// runsOn gives the newest kernel, which has no stand-in, also the cases that ask for allKernels.
func (s *suite) runsOn(kernel lab.Kernel, c guestCase) bool {
	return slices.Contains(c.kernels, kernel) || kernel == lab.Newest && !s.standin && slices.Equal(c.kernels, allKernels)
}

func (s *suite) run(t *testing.T) {
	kernels := lab.Kernels
	if *onNewest {
		kernels = []lab.Kernel{lab.Newest}
	}
	for _, kernel := range kernels {
		cases := slices.DeleteFunc(slices.Clone(s.cases), func(c guestCase) bool { return !s.runsOn(kernel, c) })
		if len(cases) == 0 {
			continue
		}
		t.Run(string(kernel), func(t *testing.T) {
			if !s.pair {
				t.Parallel()
			}
			group := group{suite: s, kernel: kernel, shared: filepath.Join(workDir, s.name+"-"+string(kernel))}
			defer group.close()
			for _, c := range cases {
				t.Run(c.name, func(t *testing.T) { c.run(t, group.enter(t)) })
			}
		})
	}
}

// A group is one suite on one kernel. It boots when its first selected case starts.
type group struct {
	suite     *suite
	kernel    lab.Kernel
	shared    string
	guests    []*lab.Guest
	bootError error
}

// enter gives a case its guests, booting anew if an earlier case crashed one.
func (g *group) enter(t *testing.T) []*guest {
	t.Helper()
	if slices.ContainsFunc(g.guests, func(vm *lab.Guest) bool { return !vm.Alive() }) {
		g.close()
	}
	if g.guests == nil && g.bootError == nil {
		g.bootError = g.boot(t.Context())
	}
	if g.bootError != nil {
		t.Fatal(g.bootError)
	}
	dir, err := os.MkdirTemp(g.shared, filepath.Base(t.Name())+"-")
	if err != nil {
		t.Fatal(err)
	}
	// Some cases run a program as another user.
	if err := os.Chmod(dir, 0o777); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, pattern := range []string{"*log", "*.txt", "*.out"} {
			names, _ := filepath.Glob(filepath.Join(dir, pattern))
			for _, name := range names {
				messages, _ := os.ReadFile(name)
				wantNoPanic(t, name, string(messages))
			}
		}
		if t.Failed() {
			t.Logf("this case's files are in %s", dir)
		}
	})
	var guests []*guest
	for _, vm := range g.guests {
		guests = append(guests, newGuest(t, vm, dir))
	}
	return guests
}

func (g *group) boot(ctx context.Context) error {
	programs, err := buildPrograms()
	if err != nil {
		return err
	}
	if g.suite.prepare != nil {
		if _, err := g.suite.prepare(ctx, g.kernel); err != nil {
			return err
		}
	}
	if err := g.start(ctx); err != nil {
		return err
	}
	for _, vm := range g.guests {
		if err := vm.Install(ctx, programs...); err != nil {
			return err
		}
		// On mlx5 the first verbs of a boot are truly slow: the driver makes its own QP, in code not yet translated.
		if g.suite.config.Adapters > 0 {
			if err := vm.Check(ctx, "verbs healthy"); err != nil {
				return err
			}
		}
	}
	if g.suite.standin {
		return standin.Load(ctx, g.guests[0])
	}
	return nil
}

func (g *group) start(ctx context.Context) error {
	config := g.suite.config
	config.Kernel, config.Shared = g.kernel, g.shared
	if g.suite.pair {
		first, second, err := lab.BootPair(ctx, config)
		if err == nil {
			g.guests = []*lab.Guest{first, second}
		}
		return err
	}
	only, err := lab.Boot(ctx, config)
	if err == nil {
		g.guests = []*lab.Guest{only}
	}
	return err
}

func (g *group) close() {
	for _, vm := range g.guests {
		vm.Close()
	}
	g.guests = nil
}
