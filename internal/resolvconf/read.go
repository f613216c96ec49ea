package resolvconf

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

const (
	maxFileSize = 256 << 10
	maxSymlinks = 40 // as in Linux
	// openFlags keep a FIFO with no writer from blocking the open.
	openFlags = os.O_RDONLY | syscall.O_NONBLOCK | syscall.O_NOCTTY
)

// Read reads the resolv.conf at path. If root is not "", path and every symlink
// on the way to it are resolved as if root were "/", which is how a pod reads
// the host's file from directories mounted under root.
//
// A file with no usable nameserver is an error, and is returned for its Warnings.
func Read(root, path string) (File, error) {
	file, _, err := read(root, path)
	return file, err
}

// read is Read, and also tells whether the last line of the file is finished.
func read(root, path string) (file File, finished bool, err error) {
	data, err := contents(root, path)
	if err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok && root == "" {
			err = pathErr.Err // It would only repeat the path.
		}
		if root != "" {
			path += " under " + root
		}
		return File{}, false, fmt.Errorf("%s: %w", path, err)
	}
	file = Parse(path, data)
	if len(file.Servers) == 0 {
		return file, false, fmt.Errorf("%s: no usable nameserver line", path)
	}
	return file, data[len(data)-1] == '\n', nil
}

func contents(root, path string) ([]byte, error) {
	f, err := open(root, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	info, err := f.Stat()
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.New("not a regular file")
	}
	data, err := io.ReadAll(io.LimitReader(f, maxFileSize+1))
	if len(data) > maxFileSize {
		return nil, fmt.Errorf("larger than %d KiB", maxFileSize>>10)
	}
	return data, err
}

func open(root, path string) (*os.File, error) {
	if root == "" {
		return os.OpenFile(path, openFlags, 0)
	}
	dir, err := os.OpenRoot(root)
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	resolved, err := resolve(dir, path)
	if err != nil {
		return nil, err
	}
	return dir.OpenFile(resolved, openFlags, 0)
}

// resolve returns path, relative to root and free of symlinks. os.Root alone
// keeps an open inside root, but refuses absolute links instead of following them.
func resolve(root *os.Root, path string) (string, error) {
	resolved := "."
	for links := 0; path != ""; {
		var element string
		element, path, _ = strings.Cut(path, "/")
		if element == ".." {
			resolved = filepath.Dir(resolved) // The parent of "." is ".".
			continue
		}
		next := filepath.Join(resolved, element)
		info, err := root.Lstat(next)
		if err != nil {
			return "", err
		}
		if info.Mode()&fs.ModeSymlink == 0 {
			resolved = next
			continue
		}
		if links++; links > maxSymlinks {
			return "", syscall.ELOOP
		}
		target, err := root.Readlink(next)
		if err != nil {
			return "", err
		}
		if filepath.IsAbs(target) {
			resolved = "."
		}
		path = target + "/" + path
	}
	return resolved, nil
}
