package admin

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// spareInfix marks a directory that stands in for one whose name a stranger has taken,
// as any user can in /tmp and /dev/shm.
const spareInfix = ".spare-"

// ownDir returns dir, or a spare beside it if dir is a stranger's. It makes either if need be,
// and reports whether it is to be removed in the end.
func ownDir(dir string) (path string, made bool, err error) {
	dir = filepath.Clean(dir)
	err = os.Mkdir(dir, 0o700)
	if !errors.Is(err, fs.ErrExist) {
		return dir, err == nil, err
	}
	if ownedBy(dir, 0, os.Geteuid()) {
		return dir, false, nil
	}
	if !openToAll(filepath.Dir(dir)) {
		return "", false, fmt.Errorf("%s belongs to another user", dir)
	}
	for _, spare := range trustedDirs(dir) {
		if ownedBy(spare, os.Geteuid()) {
			return spare, true, nil
		}
	}
	path, err = os.MkdirTemp(filepath.Dir(dir), filepath.Base(dir)+spareInfix)
	return path, err == nil, err
}

// trustedUsers are those whose daemons a command believes in dir. Root also believes
// dir's owner, unless that could be anyone who got there first.
func trustedUsers(dir string) []int {
	users := []int{0, os.Geteuid()}
	info, err := os.Lstat(dir)
	if err != nil || os.Geteuid() != 0 {
		return users
	}
	if !openToAll(filepath.Dir(dir)) || dir == userDir(owner(info)) {
		users = append(users, owner(info))
	}
	return users
}

// trustedDirs returns dir and its spares, less those of strangers.
func trustedDirs(dir string) []string {
	dir = filepath.Clean(dir)
	dirs := []string{dir}
	if parent := filepath.Dir(dir); openToAll(parent) {
		entries, _ := os.ReadDir(parent) // then no spare can be found
		for _, e := range entries {
			if e.IsDir() && strings.HasPrefix(e.Name(), filepath.Base(dir)+spareInfix) {
				dirs = append(dirs, filepath.Join(parent, e.Name()))
			}
		}
	}
	users := trustedUsers(dir)
	return slices.DeleteFunc(dirs, func(each string) bool { return !ownedBy(each, users...) })
}

// sockets lists the trusted sockets of dir, newest first.
func sockets(dir string) []string {
	users := trustedUsers(filepath.Clean(dir))
	var paths []string
	for _, each := range trustedDirs(dir) {
		entries, _ := os.ReadDir(each) // a directory that cannot be read has none for us
		for _, e := range entries {
			path := filepath.Join(each, e.Name())
			stamp, named := strings.CutSuffix(e.Name(), suffix)
			if named && len(stamp) == 16 && e.Type() == fs.ModeSocket && ownedBy(path, users...) {
				paths = append(paths, path)
			}
		}
	}
	slices.SortFunc(paths, func(a, b string) int { return cmp.Compare(filepath.Base(b), filepath.Base(a)) })
	return paths
}

// ownedBy looks at both a symbolic link and what it leads to.
func ownedBy(path string, users ...int) bool {
	link, linkErr := os.Lstat(path)
	target, targetErr := os.Stat(path)
	return linkErr == nil && targetErr == nil && slices.Contains(users, owner(link)) && slices.Contains(users, owner(target))
}

func owner(info fs.FileInfo) int { return int(info.Sys().(*syscall.Stat_t).Uid) }

func openToAll(dir string) bool {
	info, err := os.Stat(dir)
	return err == nil && info.Mode().Perm()&0o002 != 0
}
