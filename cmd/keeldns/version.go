package main

import (
	"errors"
	"fmt"
	"io"
	"runtime"
	"runtime/debug"
)

// version is set by the linker for a release.
var version string

// errVersion ends a command line that has -version.
var errVersion = errors.New("the version is asked for")

func printVersion(stdout io.Writer) error {
	_, err := fmt.Fprintf(stdout, "keeldns %s %s %s/%s\n", buildVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	return err
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}

// buildRevision is the commit, or "" if the build does not say.
func buildRevision() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, s := range info.Settings {
			if s.Key == "vcs.revision" {
				return s.Value
			}
		}
	}
	return ""
}
