package ranks

import (
	"strings"
	"testing"
)

func TestRankIn(t *testing.T) {
	const none = -1
	for environment, want := range map[string]int{
		"":                                none,
		"HOME=/root MY_RANK=3 RANKS=4":    none,
		"RANK=captain":                    none,
		"RANK=-1 LOCAL_RANK=-1":           none,
		"SLURM_PROCID=0":                  none, // A batch script.
		"OMPI_COMM_WORLD_RANK=0":          0,
		"PMI_RANK=5":                      5,
		"PMIX_RANK=6":                     6,
		"SLURM_PROCID=7 SLURM_STEP_ID=0":  7,
		"RANK=8":                          8,
		"RANK=1 OMPI_COMM_WORLD_RANK=9":   9,
		"PMI_RANK=1 RANK=10 LOCAL_RANK=2": 10,
		"SLURM_PROCID=1 SLURM_STEP_ID=0 RANK=11 LOCAL_RANK=3":                                 11,
		"SLURM_PROCID=1 SLURM_STEP_ID=0 OMPI_COMM_WORLD_RANK=12 OMPI_COMM_WORLD_LOCAL_RANK=4": 12,
	} {
		got, found := RankIn(strings.ReplaceAll(environment, " ", "\x00") + "\x00")
		if found != (want != none) || found && got != want {
			t.Errorf("%q: got %d, %t; want %d", environment, got, found, want)
		}
	}
}
