package lab

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"
)

const (
	// slotCount is how many guests may run on the machine at once. More would
	// starve each other, and a starved guest shows stalls that are not there.
	slotCount = 2
	// slotDir is the same for every user and checkout, whatever $TMPDIR says.
	slotDir = "/tmp"

	pollInterval = 100 * time.Millisecond
)

// fileLock is a held flock. The kernel drops it when the process dies.
type fileLock struct{ file *os.File }

func (l fileLock) release() { _ = l.file.Close() }

func openLockFile(path string) (*os.File, error) {
	// O_CREATE is refused on another user's file in a sticky folder.
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return os.OpenFile(path, os.O_RDONLY|os.O_CREATE, 0o644)
	}
	return file, err
}

func waitForLock(ctx context.Context, path string) (fileLock, error) {
	file, err := openLockFile(path)
	if err != nil {
		return fileLock{}, err
	}
	lock, result := fileLock{file}, make(chan error, 1)
	go func() { result <- flock(file) }()
	select {
	case err := <-result:
		if err != nil {
			lock.release()
			return fileLock{}, fmt.Errorf("lock %s: %w", path, err)
		}
		return lock, nil
	case <-ctx.Done():
		go func() {
			<-result // The lock is not wanted any more, whether or not it came.
			lock.release()
		}()
		return fileLock{}, ctx.Err()
	}
}

// takeSlots waits for count guest slots. Only the holder of the queue lock
// collects slots, so two pairs never hold one each, and a pair is not overtaken.
func takeSlots(ctx context.Context, dir string, count int) ([]fileLock, error) {
	queue, err := waitForLock(ctx, filepath.Join(dir, "rdmatrace-lab-queue.lock"))
	if err != nil {
		return nil, err
	}
	defer queue.release()
	var slots []fileLock
	for range count {
		slot, err := takeSlot(ctx, dir)
		if err != nil {
			releaseAll(slots)
			return nil, fmt.Errorf("wait for a guest slot: %w", err)
		}
		slots = append(slots, slot)
	}
	return slots, nil
}

func takeSlot(ctx context.Context, dir string) (fileLock, error) {
	for {
		for slot := range slotCount {
			file, err := openLockFile(filepath.Join(dir, fmt.Sprintf("rdmatrace-lab-slot%d.lock", slot)))
			if err != nil {
				return fileLock{}, err
			}
			if tryFlock(file) {
				return fileLock{file}, nil
			}
			_ = file.Close()
		}
		select {
		case <-ctx.Done():
			return fileLock{}, ctx.Err()
		case <-time.After(pollInterval):
		}
	}
}

func releaseAll(locks []fileLock) {
	for _, lock := range locks {
		lock.release()
	}
}
