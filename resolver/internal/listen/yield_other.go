//go:build !linux

package listen

import "syscall"

func writeToken(fd uintptr) bool {
	_, err := syscall.Write(int(fd), []byte{0})
	return err == nil
}

func readToken(fd uintptr) {
	_, _ = syscall.Read(int(fd), make([]byte, 1)) // it is there
}
