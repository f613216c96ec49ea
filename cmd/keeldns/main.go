// Keeldns is a node-local DNS resolver that races its upstreams and leaves a
// backend before a drain takes it away. Run "keeldns -h" for its usage.
//
// This is the one place where the parts are wired together.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/keeldns/keeldns/internal/admin"
	"github.com/keeldns/keeldns/internal/suggest"
	"github.com/keeldns/keeldns/nodeagent"
)

// version is set by the linker for a release.
var version string

const usage = `Usage:
  keeldns [flags]          serve DNS
  keeldns check [flags]    validate as serving would, and print the effective config
  keeldns ready [-live] [-run-dir directory]
                           fail unless the daemon is ready, or with -live, alive
  keeldns bypass [on|off]  leave this node's queries to cluster DNS, or take them back
  keeldns cleanup          remove every address and rule that keeldns put on this host
  keeldns remove [-run-dir directory]
                           in a pod on each node: clean up once keeldns has gone, then be ready
  keeldns await-removal -namespace name -selector labels [-timeout duration] [-kubeconfig file]
                           wait for those pods, and name the nodes that were not cleaned
  keeldns version

Examples:
  keeldns                  serve 127.0.0.1:1053 from /etc/resolv.conf
  keeldns check -conf Corefile
  keeldns -conf Corefile -localip 169.254.20.10

Flags of serve and check:
`

// usageError is a mistake on the command line.
type usageError struct{ error }

type command func(args []string, stdout, stderr io.Writer) error

var commands = map[string]command{
	"check":         check,
	"ready":         probe,
	"bypass":        bypass,
	"cleanup":       withoutArguments(cleanup),
	"remove":        remove,
	"await-removal": awaitRemoval,
	"version":       withoutArguments(printVersion),
	"help":          withoutArguments(func(io.Writer) error { return flag.ErrHelp }),
}

func main() { os.Exit(run(os.Args[1:], os.Stdout, os.Stderr)) }

// run returns the exit code: 1 for a failure, 2 for a mistake on the command line.
func run(args []string, stdout, stderr io.Writer) int {
	err := dispatch(args, stdout, stderr)
	if errors.Is(err, errVersion) {
		err = printVersion(stdout)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		fmt.Fprint(stdout, usage)
		flags := new(options).flagSet()
		flags.SetOutput(stdout)
		flags.PrintDefaults()
		return 0
	case errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "keeldns: %v\nRun \"keeldns -h\" for usage.\n", err)
		return 2
	}
	fmt.Fprintf(stderr, "keeldns: %v\n", err)
	return 1
}

func dispatch(args []string, stdout, stderr io.Writer) error {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return serve(args, stderr)
	}
	if cmd := commands[args[0]]; cmd != nil {
		return cmd(args[1:], stdout, stderr)
	}
	return usageError{fmt.Errorf("unknown command %q%s", args[0], didYouMean("", args[0], slices.Sorted(maps.Keys(commands))))}
}

func didYouMean(prefix, word string, valid []string) string {
	if near := suggest.Nearest(word, valid); near != "" {
		return fmt.Sprintf("; did you mean %s%s?", prefix, near)
	}
	return ""
}

func withoutArguments(f func(stdout io.Writer) error) command {
	return func(args []string, stdout, _ io.Writer) error {
		if err := parseFlags(flag.NewFlagSet("keeldns", flag.ContinueOnError), args); err != nil {
			return err
		}
		return f(stdout)
	}
}

func cleanup(io.Writer) error {
	admin.Tidy(admin.DefaultDir())
	return nodeagent.Cleanup()
}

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
