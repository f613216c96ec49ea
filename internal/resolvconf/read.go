package resolvconf

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/keeldns/keeldns/internal/textfile"
)

const (
	maxFileSize = 256 << 10
	maxSymlinks = 40 // as in Linux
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
	data, err := ReadFile(root, path)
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
	return file, strings.HasSuffix(textfile.Plain(data), "\n"), nil
}

// ReadFile returns any small file of the host, found as [Read] finds it.
func ReadFile(root, path string) ([]byte, error) {
	f, err := Open(root, path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return textfile.Read(f, maxFileSize)
}

// Open opens a file or directory of the host, found as [Read] finds it.
func Open(root, path string) (*os.File, error) {
	if root == "" {
		return os.OpenFile(path, textfile.OpenFlags, 0)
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
	return dir.OpenFile(resolved, textfile.OpenFlags, 0)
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
