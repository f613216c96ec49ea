//go:build !linux

package nodeagent

import (
	"errors"
	"fmt"
	"runtime"
)

var errNotLinux = fmt.Errorf("node addresses need Linux, and this is %s: %w", runtime.GOOS, errors.ErrUnsupported)

func (*Host) attach() error { return errNotLinux }

func cleanup() error { return errNotLinux }
