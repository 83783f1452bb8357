package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/rdmatrace/rdmatrace/internal/lab/tracetest"
	"github.com/rdmatrace/rdmatrace/internal/schema/event"
)

// Jobs in which every rank is connected to every other, or to its two neighbours.
var (
	mesh      = tracetest.Ranks{Driver: "mlx5", Size: 3, PerHost: 3, Strides: []int{1}}
	spread    = tracetest.Ranks{Driver: "mlx5", Size: 3, PerHost: 1, Strides: []int{1}}
	ringOfSix = tracetest.Ranks{Driver: "mlx5", Size: 6, PerHost: 1, Strides: []int{1}}
	ringOf4   = tracetest.Ranks{Driver: "mlx5", Size: 4, PerHost: 4, Strides: []int{1}}
)

const jobEnds = "6s sample\n"

func pollsIn(from, to int) string {
	return tracetest.Is("polling drives=1 cq=0", from, to) + tracetest.At(from+50, "MPI_Allreduce", "step", 40)
}

func readsIn(from, to int) string {
	return tracetest.Is("asleep drives=1 detail=read", from, to) + tracetest.At(from+50, "read", "load_checkpoint", 7)
}

func computesIn(from, to int) string { return tracetest.Is("computing drives=1", from, to) }

// ranksOf gives each rank its lines. One that has "untraced" is left out.
func ranksOf(job tracetest.Ranks, lines ...string) (all ends) {
	for r, own := range lines {
		if own != "untraced" {
			all = append(all, job.Rank(r).Does(own, jobEnds))
		}
	}
	return all
}

// rankCase is a job of ranks, and all of its findings.
type rankCase struct {
	name string
	job  ends
	// want reads like "0 peer-late likely >1 ^2; 2 straggler confirmed", for rank 0 that waits on rank 1, and has its root in rank 2.
	want string
	// says is as in ruleCase, and takes in the verdict.
	says string
}

func checkRanks(t *testing.T, cases []rankCase) {
	name := func(f *Finding) string {
		if f.Rank == nil {
			return fmt.Sprint("pid", f.PID)
		}
		return fmt.Sprint(*f.Rank)
	}
	for _, c := range cases {
		t.Run(c.name, func(t *testing.T) {
			r := diagnoseEnds(t, c.job...)
			briefs, text := []string(nil), r.Verdict+"\n"
			for _, f := range r.Findings {
				brief := fmt.Sprint(name(f), " ", f.Cause, " ", f.Confidence)
				for _, other := range f.WaitsOn {
					brief += " >" + name(other)
				}
				if f.CausedBy != nil {
					brief += " ^" + name(f.CausedBy)
				}
				if briefs, text = append(briefs, brief), text+inFull(f); f.Summary == "" || f.Advice == "" || len(f.Evidence) == 0 {
					t.Errorf("finding %d is not whole: %+v", f.ID, f)
				}
			}
			slices.Sort(briefs)
			if got := strings.Join(slices.Compact(briefs), "; "); got != c.want {
				t.Fatalf("got  %s\nwant %s\n%s", got, c.want, text)
			}
			wantPhrases(t, text, c.says+"|!%!")
		})
	}
}

func TestStraggler(t *testing.T) {
	const (
		behind2     = "0 peer-late confirmed >2 ^2; 1 peer-late confirmed >2 ^2; 2 straggler confirmed"
		likelyRoot2 = "0 peer-late likely >2 ^2; 1 peer-late likely >2 ^2; 2 straggler likely"
		hidden      = "1ms note topic=data-path-hidden note='it uses DEVX'\n"
	)
	waits, reads := pollsIn(1000, 0), readsIn(1000, 0)
	steps := func(doing func(from, to int) string) string {
		return doing(1000, 1900) + doing(2500, 3400) + doing(4000, 4900)
	}
	posts := func(r int) string {
		queue := fmt.Sprint("send_queue qpn=", mesh.QPN(r, (r+1)%3))
		return tracetest.From(2500, queue+" motion=moving") + tracetest.From(2501, queue+" motion=still work=done")
	}
	unnumbered, unconnected := mesh, mesh
	unnumbered.Unnumbered, unconnected.Strides = true, nil
	runs := hidden + tracetest.Is("running drives=1", 1000, 0)
	checkRanks(t, []rankCase{
		{"one blocks in read", ranksOf(mesh, waits, waits, reads), behind2,
			"rank 2 on host1 held up 2 ranks for 5.05 s: asleep in read, from load_checkpoint (job.c:7) (confirmed)|rank 0 (pid 10) waited in ibv_poll_cq for rank 2"},
		{"after a slow set-up", ranksOf(mesh, pollsIn(4500, 0)+"4s wait verb=ibv_reg_mr duration_ns=3900ms\n", pollsIn(4500, 0)+"4s wait verb=ibv_reg_mr duration_ns=3900ms\n", readsIn(4500, 0)),
			"0 peer-late confirmed >2 ^2; 0 slow-verb confirmed; 1 peer-late confirmed >2 ^2; 1 slow-verb confirmed; 2 straggler confirmed", "rank 2 on host1 held up 2 ranks"},
		{"a waiter loses its CPU for a moment", ranksOf(mesh, waits, waits+tracetest.From(2000, "activity doing=displaced drives=1")+pollsIn(2200, 0), reads), behind2, ""},
		{"one runs while the job sets itself up", ranksOf(mesh, pollsIn(1000, 2000), pollsIn(1000, 2000), tracetest.Is("running drives=1 cq=0", 1000, 2000)),
			"0 peer-late likely; 1 peer-late likely", ""},
		{"on three hosts", ranksOf(spread, waits, waits, reads), behind2, "rank 2 on host3 held up 2 ranks"},
		{"snapshots that barely overlap", ends{spread.Rank(0).Does(waits, "3s sample"), spread.Rank(1).Does(waits, "3s sample"), spread.Rank(2).Does(readsIn(2900, 0), jobEnds)},
			behind2, "rank 2 on host3 held up 2 ranks for 3.15 s"},
		{"with a message that it has not collected", ranksOf(mesh, waits, waits,
			reads+tracetest.Stands("completion_queue", 1000, 0, fmt.Sprint("unpolled=1 receives=1 qpn=", mesh.QPN(2, 0)))), behind2, "1 completion lay in its CQ"},
		{"late in every step", ranksOf(mesh, steps(pollsIn), steps(pollsIn), steps(readsIn)), behind2, "held up 2 ranks 3 times, for 3.00 s of a 6.00 s run (50%)|!waits as short"},
		{"late by little more than samples can see", ranksOf(mesh, pollsIn(1000, 1350), pollsIn(1000, 1350), readsIn(1000, 1350)), behind2, "more waits as short as this one"},
		{"the steps pass between the threads' samples", ranksOf(mesh, pollsIn(1000, 4000)+posts(0), pollsIn(1000, 4000)+posts(1), readsIn(1000, 4000)+posts(2)),
			behind2, "held up 2 ranks 2 times"},
		{"one computes for twice as long", ranksOf(mesh, computesIn(1000, 2000)+pollsIn(2200, 3200), computesIn(1000, 2000)+pollsIn(2200, 3200), computesIn(1000, 3200)),
			behind2, ": computing"},
		{"the news goes round a ring", ranksOf(ringOfSix, reads, waits, waits, waits, waits, waits),
			"0 straggler confirmed; 1 peer-late confirmed >0 ^0; 2 peer-late confirmed >1 ^0; 3 peer-late confirmed >2 >4 ^0; " +
				"4 peer-late confirmed >5 ^0; 5 peer-late confirmed >0 ^0", "held up 5 ranks"},
		{"two are at work", ranksOf(ringOf4, waits, reads, waits, computesIn(1000, 0)),
			"0 peer-late likely >1 ^1; 1 straggler likely; 2 peer-late likely >1 ^1; 3 straggler likely", "one of 2 candidates|rank 3 (pid 40) was computing"},
		{"another spins on memory that is not watched", ranksOf(ringOf4, waits, reads, waits, tracetest.Is("running drives=1 cq=0", 1000, 0)),
			"0 peer-late likely >1 ^1; 1 straggler likely; 2 peer-late likely >1 ^1", "may have been waiting itself|!candidates"},
		{"a peer is not traced", ranksOf(ringOfSix, reads, waits, waits, "untraced", waits, waits),
			"0 straggler likely; 1 peer-late likely >0 ^0; 2 peer-late likely >1 ^0; 4 peer-late likely >5 ^0; 5 peer-late likely >0 ^0", "not traced, or not sampled"},
		{"DEVX, attached late", ranksOf(unconnected, runs, runs, hidden+reads), likelyRoot2, "no visible QP leads"},
		{"copies of a program, with no launcher", ranksOf(unnumbered, waits, waits, reads),
			"pid10 peer-late likely >pid30 ^pid30; pid20 peer-late likely >pid30 ^pid30; pid30 straggler likely", "job (pid 30) on host1 held up 2 ranks"},
		{"a stopped rank", ranksOf(mesh, waits, waits, tracetest.Is("stopped drives=1", 1000, 0)),
			"0 peer-late likely >2 ^2; 1 peer-late likely >2 ^2; 2 scheduler confirmed", "rank 2 on host1 held up 2 ranks for 5.05 s: the thread could not run"},
		{"a stopped rank, attached late", ranksOf(unconnected, runs, runs, hidden+tracetest.Is("stopped drives=1", 1000, 0)),
			"0 peer-late likely >2 ^2; 1 peer-late likely >2 ^2; 2 scheduler likely", "it was stopped"},

		{"all compute", ranksOf(mesh, computesIn(1000, 5000), computesIn(1000, 5000), computesIn(1000, 5000)), "", ""},
		{"all run, attached late", ranksOf(unconnected, runs, runs, runs), "", "data path not visible"},
		{"all compute, and one a little longer", ranksOf(mesh, computesIn(1000, 4000)+pollsIn(4200, 4600), computesIn(1000, 4000)+pollsIn(4200, 4600), computesIn(1000, 4600)),
			"0 peer-late likely; 1 peer-late likely", "rank 2 (pid 30) was computing"},
		{"one waits for its workers", ranksOf(mesh, waits, computesIn(1000, 0), computesIn(1000, 0)), "0 peer-late likely", ""},
		{"one sleeps on after the others have gone on", ranksOf(mesh, pollsIn(1000, 2000), pollsIn(1000, 2000), reads), "0 peer-late likely; 1 peer-late likely", ""},
		{"one leaves a message, and is back before it is sampled", ranksOf(mesh, computesIn(1000, 2000), pollsIn(1000, 1500),
			tracetest.Stands("completion_queue", 1000, 1500, fmt.Sprint("unpolled=1 receives=1 qpn=", mesh.QPN(2, 1)))), "1 peer-late likely", ""},
		{"one is closing down", ranksOf(mesh, pollsIn(1000, 2000), pollsIn(1000, 2000), computesIn(1000, 2000)+fmt.Sprint("1800ms qp_destroy qpn=", mesh.QPN(2, 0))),
			"0 peer-late likely; 1 peer-late likely", ""},
		{"a server spins while its client thinks", ends{localClient.Sampled().Does(readsIn(1000, 3000)), localServer.Sampled().Does(pollsIn(1000, 3000))},
			"pid20 peer-late likely", "is no fault|client (pid 10) was asleep in read"},
	})
}

func TestALateServerOwesAnAnswer(t *testing.T) {
	took := func(end tracetest.End, messages int, doing string) tracetest.End {
		return end.Sampled().Does(receives(1000, 3000, fmt.Sprint("posted=1 wrap=64 taken=", messages)), doing, jobEnds)
	}
	away, polls := readsIn(1000, 3000), pollsIn(1000, 3000)
	checkRanks(t, []rankCase{
		{"its client polls", ends{took(localClient, 10, polls), took(localServer, 11, away)},
			"pid10 peer-late likely >pid20 ^pid20; pid20 straggler likely", "asleep in read, from load_checkpoint|needed no answer"},
		{"its client sleeps, and the count wraps", ends{took(localClient, 63, sleepsArmed(950, 3050)), took(localServer, 0, away)},
			"pid10 peer-late likely >pid20 ^pid20; pid20 straggler likely", "had not yet sent"},
		{"it answers and closes between two samples", ends{took(localClient, 10, polls), took(localServer, 11, away+"2980ms qp_destroy")},
			"pid10 peer-late likely >pid20 ^pid20; pid20 straggler likely", "needed no answer"},

		{"a client that thinks", ends{took(localClient, 10, away), took(localServer, 10, polls)}, "pid20 peer-late likely", "is no fault"},
		{"a producer that rests", ends{took(localClient, 0, away), took(localServer, 10, polls)}, "pid20 peer-late likely", "is no fault"},
	})
}

// In a ring that posts as NCCL does, a rank has a receive posted only for the message that it wants.
func TestPostedReceivesShowWhoIsAwaited(t *testing.T) {
	wants := func(r int) string {
		return pollsIn(1000, 0) + tracetest.From(1000, fmt.Sprint("receive_queue motion=still posted=0 qpn=", ringOf4.QPN(r, (r+1)%4)))
	}
	checkRanks(t, []rankCase{
		{"each waits for the last", ranksOf(ringOf4, wants(0), wants(1), readsIn(1000, 0), wants(3)),
			"0 peer-late confirmed >3 ^2; 1 peer-late confirmed >0 ^2; 2 straggler confirmed; 3 peer-late confirmed >2 ^2", ""},
		{"a rank that nobody waits for is cleared", ranksOf(ringOf4, wants(0), computesIn(1000, 0), readsIn(1000, 0), wants(3)),
			"0 peer-late confirmed >3 ^2; 2 straggler confirmed; 3 peer-late confirmed >2 ^2", ""},
		{"all the way round", ranksOf(ringOf4, wants(0), wants(1), wants(2), wants(3)),
			"0 deadlock likely >3; 1 deadlock likely >0; 2 deadlock likely >1; 3 deadlock likely >2",
			"rank 0 (pid 10) -> rank 3 (pid 40) -> rank 2 (pid 30) -> rank 1 (pid 20) -> rank 0 (pid 10)"},
	})
}

// As in Gloo, a second thread of every rank sleeps on the channel for good.
func TestRanksWithEventLoops(t *testing.T) {
	loop := func(r int, first string) string {
		return strings.ReplaceAll("8us thread tid=TID comm=loop\n1010ms waiting tid=TID verb=poll age_ns=10ms\n"+
			tracetest.Is("asleep tid=TID on_rdma=1 detail=poll", 1000, 0), "TID", fmt.Sprint(10*r+11)) + first
	}
	locked := func(caller string, line int) string {
		return tracetest.Is("asleep drives=1 detail=futex", 1000, 0) + tracetest.At(1050, "pthread_cond_wait", caller, line)
	}
	reduces, reads := locked("all_reduce", 12), readsIn(1000, 0)
	checkRanks(t, []rankCase{
		{"one is in read", ranksOf(mesh, loop(0, reduces), loop(1, reduces), loop(2, reads)),
			"0 peer-late confirmed >2 ^2; 1 peer-late confirmed >2 ^2; 2 straggler confirmed", "rank 2 on host1 held up 2 ranks"},
		{"one waits for its data loader", ranksOf(mesh, loop(0, reduces), loop(1, reduces), loop(2, locked("next_batch", 30))),
			"0 peer-late likely >2 ^2; 1 peer-late likely >2 ^2; 2 straggler likely", "asleep in futex, from next_batch (job.c:30)"},
		{"all are in read", ranksOf(mesh, loop(0, reads), loop(1, reads), loop(2, reads)), "", ""},
		{"all wait alike", ranksOf(mesh, loop(0, reduces), loop(1, reduces), loop(2, reduces)),
			"0 undetermined none >1 >2; 1 undetermined none >0 >2; 2 undetermined none >0 >1", "not excluded: a deadlock"},
	})
}

func TestDeadlock(t *testing.T) {
	waits := pollsIn(1000, 0)
	settled := tracetest.Stands("send_queue", 200, 0, "work=done") + tracetest.Stands("completion_queue", 200, 0, "armed=1")
	blocked := func(end tracetest.End, more ...string) tracetest.End {
		return end.Sampled().Does(settled, hangs(100, 3000), tracetest.Is("asleep drives=1 on_rdma=1 detail=read", 200, 0)).Does(more...)
	}
	const linked = "pid10 peer-late likely >pid20; pid20 peer-late likely >pid10"
	checkRanks(t, []rankCase{
		{"all ranks poll", ranksOf(mesh, waits, waits, waits), "0 deadlock likely >1 >2; 1 deadlock likely >0 >2; 2 deadlock likely >0 >1",
			"3 ranks waited for each other for 5.05 s: deadlock (likely)|rank 0 (pid 10), rank 1 (pid 20), rank 2 (pid 30)"},
		{"both ends are out of credits", ends{blocked(localClient), blocked(localServer)}, "pid10 deadlock confirmed >pid20; pid20 deadlock confirmed >pid10",
			"client (pid 10) -> server (pid 20) -> client (pid 10)"},

		{"a service that is idle at both ends", ends{blocked(localClient, "8us thread tid=11 comm=ui", tracetest.Is("asleep tid=11 detail=read", 200, 0)), blocked(localServer)}, linked, ""},
		{"an event loop, which more may wake", ends{blocked(localServer),
			localClient.Sampled().Does(settled, "110ms waiting verb=epoll_wait age_ns=10ms", tracetest.Is("asleep drives=1 on_rdma=1", 200, 0))}, linked, ""},
		{"no thread was sampled", ends{localClient.Does(hangs(100, 3000)), localServer.Does(hangs(100, 3000))}, linked, ""},
		{"the ranks go on", ranksOf(mesh, pollsIn(1000, 4000), pollsIn(1000, 4000), pollsIn(1000, 4000)), "0 peer-late likely; 1 peer-late likely; 2 peer-late likely", ""},
		{"the recording ends as they meet", ranksOf(mesh, pollsIn(5600, 0), pollsIn(5600, 0), pollsIn(5600, 0)),
			"0 peer-late likely >1 >2; 1 peer-late likely >0 >2; 2 peer-late likely >0 >1", ""},
		{"a rank is not traced", ranksOf(spread, waits, waits, "untraced"), "0 undetermined none >1; 1 undetermined none >0", "were not traced|on every node"},
		{"a rank is at work on its queues", ranksOf(mesh, waits, waits, ""), "0 undetermined none >1; 1 undetermined none >0", "neither waiting nor seen"},
		{"a CQ cannot be read", ranksOf(mesh, waits, waits, waits+tracetest.From(500, "completion_queue motion=unreadable why=device-memory")),
			"0 undetermined none >1 >2; 1 undetermined none >0 >2; 2 undetermined none >0 >1", "were not visible"},
	})
}

func TestPeerGone(t *testing.T) {
	const killed, exits = "1s exit signal=9\n1001ms qp_destroy\n", "990ms qp_destroy\n1s exit\n"
	const connected = "8us connection conn=1\n9us cm conn=1 step=connect\n10us cm conn=1 step=established"
	poller := func(lines ...string) tracetest.End { return localClient.Sampled().Does(lines...).Does(jobEnds) }
	waits := pollsIn(1000, 0)
	dies := fmt.Sprintf("1s exit signal=9\n1001ms qp_destroy qpn=%d\n1001ms qp_destroy qpn=%d\n", mesh.QPN(1, 0), mesh.QPN(1, 2))
	diesAt3s := strings.NewReplacer("1s ", "3s ", "1001ms", "3001ms").Replace(dies)
	pair := tracetest.Ranks{Driver: "mlx5", Size: 3, PerHost: 3, Unnumbered: true, Strides: []int{1}}
	client := func(r int) tracetest.End {
		end := pair.Rank(r)
		end.Comm = "client"
		return end
	}
	const attached = "3001ns qp type=RC existing=1"
	attachedRank := func(r, peer int) string { return fmt.Sprint(attached, " qpn=", mesh.QPN(r, peer)) }
	onWholeHost := func(end tracetest.End) tracetest.End {
		earlier := end.Adjust
		end.Adjust = func(meta *event.Meta) { earlier(meta); meta.AllProcesses = true }
		return end
	}
	checkRanks(t, []rankCase{
		{"a poller's peer is killed", ends{poller(waits), localServer.Does(killed)}, "pid10 peer-gone confirmed", "server (pid 20) had been killed by signal 9"},
		{"it exits", ends{poller(waits), localServer.Does(exits)}, "pid10 peer-gone confirmed", "had destroyed its QP"},
		{"it disconnects", ends{poller(waits), localServer.Does("1s qp_attr state=ERR")}, "pid10 peer-gone confirmed", "had disconnected"},
		{"a sleeper's peer is killed", ends{localClient.Does(hangs(900, 6000)), localServer.Does(killed)}, "pid10 peer-gone confirmed", ""},
		{"it is not traced, and rdma_cm tells of its leaving", ends{poller(waits, connected, "1s cm conn=1 step=disconnected")}, "pid10 peer-gone confirmed", "call rdma_disconnect"},
		{"a rank is killed", ranksOf(mesh, waits, dies, waits), "0 peer-gone confirmed; 2 peer-gone confirmed >0 ^0",
			"rank 1 on host1 had been killed by signal 9, and 2 ranks waited on for 5.05 s (confirmed)"},
		{"it had gone before a recording of the whole host", ends{onWholeHost(poller(waits, attached))}, "pid10 peer-gone likely", "QP 18|no longer exists|on host1, where every process"},
		{"a rank had", ends{onWholeHost(mesh.Rank(0).Does(attachedRank(0, 1), waits, jobEnds)), mesh.Rank(2).Does(attachedRank(2, 1), waits, jobEnds)},
			"0 peer-gone likely; 2 peer-gone likely", ""},

		{"only this process was recorded", ends{poller(waits, attached)}, "pid10 peer-late likely", "that the peer has gone"},
		{"its host was not recorded", ends{onWholeHost(mlxClient.Sampled().Does(waits, attached, jobEnds))}, "pid10 peer-late likely", "that the peer has gone"},
		{"its host has QPs that cannot be listed", ends{onWholeHost(poller(waits, attached, "1ms note pid=99 topic=data-path-hidden note=DEVX"))}, "pid10 peer-late likely", ""},
		{"it is there, and idle", ends{onWholeHost(poller(waits, attached)), localServer.Does(attached)}, "pid10 peer-late likely", "!has gone"},
		{"both ends close in order", ends{poller(pollsIn(1000, 2000), "2200ms qp_destroy", "2300ms exit"), localServer.Does(exits)}, "pid10 peer-late likely", ""},
		{"both are cancelled", ends{poller(waits, "1500ms exit signal=9", "1501ms qp_destroy"), localServer.Does(killed)}, "pid10 peer-late likely", ""},
		{"this end has disconnected too", ends{poller(waits, "1s qp_attr state=ERR"), localServer.Does(exits)}, "pid10 peer-late likely", ""},
		{"this end asked for the disconnect", ends{poller(waits, connected, "990ms cm conn=1 step=disconnect", "1s cm conn=1 step=disconnected")}, "pid10 peer-late likely", ""},
		{"a server has another client", ends{pair.Rank(0).Does(waits, jobEnds), client(1).Does(dies), client(2)}, "pid10 peer-late likely", ""},
		{"a straggler is killed in the end", ranksOf(mesh, waits, readsIn(1000, 0)+strings.NewReplacer("1s ", "5s ", "1001ms", "5001ms").Replace(dies), waits),
			"0 peer-late confirmed >1 ^1; 1 straggler confirmed; 2 peer-late confirmed >1 ^1", ""},
		{"a waiter is killed as the straggler returns", ranksOf(mesh, pollsIn(1000, 3000)+pollsIn(3300, 0), waits+diesAt3s, readsIn(1000, 3000)+pollsIn(3300, 0)),
			"0 peer-gone confirmed; 0 peer-late confirmed >2 ^2; 1 peer-late confirmed >2 ^2; 2 peer-gone confirmed >0 ^0; 2 straggler confirmed", ""},
		{"or well before", ranksOf(mesh, pollsIn(1000, 4500), waits+diesAt3s, readsIn(1000, 4500)),
			"0 peer-late likely >2 ^2; 1 peer-late likely >2 ^2; 2 straggler likely", ""},
	})
}

func TestAHelpersSleepIsNoStall(t *testing.T) {
	const async = "1us process ranked=1\n8us thread tid=11 comm=async\n110ms waiting tid=11 verb=epoll_wait age_ns=10ms\n"
	unarmed := tracetest.Stands("completion_queue", 1000, 0, "unpolled=1 receives=1 armed=0") + jobEnds
	checkRules(t, []ruleCase{
		{"another thread collects from its CQ", ends{mlxClient.Sampled().Does(async, unarmed)}, "", ""},
		{"it also serves datagrams, and was asleep before the attach", ends{mlxClient.Sampled().Does(async, "9us qp qpn=30 type=UD", "20us completion_queue motion=still", unarmed)}, "", ""},
		{"none does", ends{mlxClient.Sampled().Does(async, "20us completion_queue motion=still", unarmed)}, "async missed-wakeup confirmed ongoing", ""},
	})
}

func TestRanksAreFoldedByTheirStacks(t *testing.T) {
	waits := pollsIn(1000, 0)
	var got []string
	for _, fold := range diagnoseEnds(t, ranksOf(ringOfSix, waits, waits, readsIn(1000, 0), waits, waits, waits)...).Groups[0].Folds {
		got = append(got, fmt.Sprint(fold.Ranks, " ", fold.Stack[1]))
	}
	if want := []string{"2 load_checkpoint (job.c:7)", "0-1, 3-5 step (job.c:40)"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
