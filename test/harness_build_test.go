package test

import (
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

var keepFiles = flag.Bool("keep", false, "keep the cases' files even if all pass")

// workDir holds the programs built for this run and every case's folder.
var workDir string

func TestMain(m *testing.M) {
	var err error
	if workDir, err = os.MkdirTemp("", "rdmatrace-test-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	if m.Run() != 0 || *keepFiles {
		fmt.Println("files kept in", workDir)
		return
	}
	_ = os.RemoveAll(workDir)
}

// buildRdmatrace builds the command once, and returns its path.
var buildRdmatrace = sync.OnceValues(func() (string, error) {
	if err := dependOnSources(); err != nil {
		return "", err
	}
	path := filepath.Join(workDir, "bin", "rdmatrace")
	return path, build("go", "build", "-o", path, "../cmd/rdmatrace")
})

// buildPrograms builds rdmatrace and each programs/NAME.c once, and returns their paths.
var buildPrograms = sync.OnceValues(func() ([]string, error) {
	rdmatrace, err := buildRdmatrace()
	if err != nil {
		return nil, err
	}
	sources, err := filepath.Glob("programs/*.c")
	if err != nil {
		return nil, err
	}
	programs := []string{rdmatrace}
	for _, source := range sources {
		path := filepath.Join(workDir, "bin", strings.TrimSuffix(filepath.Base(source), ".c"))
		err := build("cc", "-O1", "-g", "-Wall", "-Werror", "-o", path, source, "-libverbs", "-lrdmacm", "-lpthread")
		if err != nil {
			return nil, err
		}
		programs = append(programs, path)
	}
	return programs, nil
})

func build(compiler string, arguments ...string) error {
	cmd := exec.Command(compiler, arguments...)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", cmd, err, output)
	}
	return nil
}

// dependOnSources lists every folder of the checkout. go test notices only what
// the test process itself opens, and would else replay a pass after the product changed.
func dependOnSources() error {
	return filepath.WalkDir("..", func(_ string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Name() == ".git" && entry.IsDir() {
			return filepath.SkipDir
		}
		return err
	})
}
