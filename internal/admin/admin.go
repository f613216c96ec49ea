// Package admin connects the operator's commands to a running daemon, by HTTP
// over a Unix socket that only the daemon's user can open.
//
// Two instances may share a directory, so each has a socket of its own there, named
// by when it started. A command talks to the newest that is running.
// Directories and sockets that another user may have planted are passed over.
package admin

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const suffix = ".sock"

// DefaultDir is where this user's daemons keep their sockets.
func DefaultDir() string {
	if uid := os.Geteuid(); uid != 0 {
		return userDir(uid)
	}
	// A pod with a read-only root and no volume there still has a /dev/shm of its own.
	if _, err := os.Stat("/run/keeldns"); err != nil && unix.Access("/run", unix.W_OK) != nil {
		return "/dev/shm/keeldns"
	}
	return "/run/keeldns"
}

func userDir(uid int) string { return filepath.Join(os.TempDir(), fmt.Sprint("keeldns-", uid)) }

// Listen opens a new socket in dir, and removes those that killed daemons left.
// Closing it removes the socket, and dir too if Listen made it and it is empty.
func Listen(dir string) (net.Listener, error) {
	removeDead(dir)
	dir, made, err := ownDir(dir)
	if err != nil {
		return nil, err
	}

	// It gets its name only once it listens, and is closed to others.
	path := filepath.Join(dir, fmt.Sprintf("%016x", time.Now().UnixNano()))
	socket, err := net.Listen("unix", path+".open")
	if err != nil {
		return nil, err
	}
	l := &listener{Listener: socket, remove: []string{path + suffix}}
	if made {
		l.remove = append(l.remove, dir)
	}
	if err := errors.Join(os.Chmod(path+".open", 0o600), os.Rename(path+".open", path+suffix)); err != nil {
		l.Close()
		return nil, err
	}
	return l, nil
}

// Tidy removes the sockets that killed daemons left in dir, and dir if it is empty.
func Tidy(dir string) {
	removeDead(dir)
	for _, each := range trustedDirs(dir) {
		_ = syscall.Rmdir(each) // it is in use
	}
}

func removeDead(dir string) {
	for _, path := range sockets(dir) {
		if conn, err := net.Dial("unix", path); err == nil {
			conn.Close()
		} else if gone(err) {
			os.Remove(path)
		}
	}
}

// gone reports whether a dial failed because the daemon was killed, or has just exited.
func gone(err error) bool {
	return errors.Is(err, syscall.ECONNREFUSED) || errors.Is(err, fs.ErrNotExist)
}

type listener struct {
	net.Listener
	remove []string
}

func (l *listener) Close() error {
	err := l.Listener.Close()
	for _, path := range l.remove {
		os.Remove(path)
	}
	return err
}
