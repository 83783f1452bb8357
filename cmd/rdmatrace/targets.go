package main

import (
	"github.com/spf13/cobra"

	"github.com/rdmatrace/rdmatrace/internal/record/launch"
	"github.com/rdmatrace/rdmatrace/internal/record/session"
)

// targetFlags choose among the processes that are running already.
type targetFlags struct {
	pids   []int
	all    bool
	cgroup string
}

func (f *targetFlags) registerTargets(cmd *cobra.Command, verb string) {
	flags := cmd.Flags()
	flags.IntSliceVarP(&f.pids, "pid", "p", nil, verb+" the running process `PID` and its descendants; may be repeated")
	flags.BoolVarP(&f.all, "all", "a", false, verb+" every process, and clients in the kernel such as NVMe-oF and NFS")
	flags.StringVar(&f.cgroup, "cgroup", "", verb+" the processes in the cgroup `PATH` and beneath it, such as a container or a Slurm job")
}

// ways counts how many of them the command line uses.
func (f *targetFlags) ways(cmd *cobra.Command) (count int) {
	for _, chosen := range []bool{len(f.pids) > 0, f.all, cmd.Flags().Changed("cgroup")} {
		if chosen {
			count++
		}
	}
	return count
}

// resolve checks the choice, and puts it into the options.
func (f *targetFlags) resolve(options *session.Options) (err error) {
	if options.Tracer.All = f.all; len(f.pids) > 0 || f.all {
		options.Tracer.PIDs, err = launch.CheckTargets(f.pids)
	} else {
		options.Tracer.Cgroup, err = launch.CheckCgroup(f.cgroup)
	}
	return err
}
