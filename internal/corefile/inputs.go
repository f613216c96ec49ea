package corefile

import (
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// inputs records what parsing found outside the Corefile.
type inputs struct {
	// sums has the checksum of each file that was read.
	sums map[string][sha256.Size]byte
	// matches has the files that each pattern matched.
	matches map[string][]string
}

func (in inputs) changed() bool {
	for pattern, before := range in.matches {
		if now, err := filepath.Glob(pattern); err != nil || !slices.Equal(now, before) {
			return true
		}
	}
	for path, before := range in.sums {
		if data, err := readRegular(path); err != nil || sha256.Sum256(data) != before {
			return true
		}
	}
	return false
}

// readFile reads one byte more than a file may have.
func readFile(path string) ([]byte, error) {
	// Without O_NONBLOCK, opening a FIFO that has no writer would never return.
	f, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return io.ReadAll(io.LimitReader(f, maxFileSize+1))
}

// readRegular reads a file that will be read again, and so cannot be a pipe.
func readRegular(path string) ([]byte, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return nil, fmt.Errorf("%s is not a regular file", quote(path))
	}
	return readFile(path)
}
