// Keeldns is a node-local DNS resolver that races its upstreams and leaves a
// backend before a drain takes it away. Run "keeldns -h" for its usage.
//
// This is the one place where the parts are wired together. The daemon's life is
// in serve.go: start.go takes it from standby to serving, reload.go applies each
// config, sources.go supplies the upstreams, and node.go holds the host's addresses
// and rules. Every other command is in the table below.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
)

// The exit codes, besides 0.
const (
	exitTrouble  = 1 // the command failed, or found a fault
	exitUsage    = 2
	exitNoAnswer = 3 // it could not find out
)

// usageError is a mistake on the command line.
type usageError struct{ error }

// exitError ends a command with a code of its own. Its err is nil if the command's
// output has said it all.
type exitError struct {
	code int
	err  error
}

func (e exitError) Error() string { return fmt.Sprintf("exit code %d: %v", e.code, e.err) }

type action func(args []string, stdout, stderr io.Writer) error

type command struct {
	name, summary string
	// help is printed after "Usage: " when run returns [flag.ErrHelp]. It has examples.
	help string
	run  action
}

// commands are in the order in which "keeldns -h" lists them.
var commands = []command{
	{"status", "show this node's zones, upstreams and trouble", statusHelp, showStatus},
	{"explain", "look a name up, and show every attempt and why it was slow", explainHelp, explain},
	{"top", "list the busiest clients and names", topHelp, top},
	{"flush", "drop a name, or everything, from the cache", flushHelp, flush},
	{"check", "validate as serving would, and print the effective config", checkHelp, check},
	{"doctor", "find what would keep keeldns from working here, and say how to fix it", doctorHelp, runDoctor},
	{"ready", "fail unless the daemon is ready", readyHelp, askReady},
	{"fleet", "show every node's version, config and trouble, through the API server", fleetHelp, surveyFleet},
	{"bypass", "leave this node's queries to cluster DNS, or take them back", bypassHelp, bypass},
	{"cleanup", "remove every address and rule that keeldns put on this host", cleanupHelp, withoutArguments(cleanup)},
	{"remove", "in a pod on each node: clean up once keeldns has gone", removeHelp, remove},
	{"await-removal", "wait for those pods, and name the nodes that were not cleaned", awaitRemovalHelp, awaitRemoval},
	{"version", "print the version", "keeldns version\n", withoutArguments(printVersion)},
}

func findCommand(name string) (command, bool) {
	if i := slices.IndexFunc(commands, func(c command) bool { return c.name == name }); i >= 0 {
		return commands[i], true
	}
	return command{}, false
}

func main() { os.Exit(execute(ownProcess(), os.Args[1:], os.Stdout, os.Stderr)) }

// execute runs a command line, and returns the exit code.
func execute(p *process, args []string, stdout, stderr io.Writer) int {
	err := dispatch(p, args, stdout, stderr)
	if errors.Is(err, errVersion) {
		err = printVersion(stdout)
	}
	switch {
	case err == nil:
		return 0
	case errors.Is(err, flag.ErrHelp):
		printHelp(args, stdout)
		return 0
	case errors.As(err, new(usageError)):
		fmt.Fprintf(stderr, "keeldns: %v\nRun %q for usage.\n", err, helpFor(args))
		return exitUsage
	}
	exit, own := errors.AsType[exitError](err)
	if !own {
		exit = exitError{exitTrouble, err}
	}
	if exit.err != nil {
		fmt.Fprintf(stderr, "keeldns: %v\n", exit.err)
	}
	return exit.code
}

func dispatch(p *process, args []string, stdout, stderr io.Writer) error {
	if len(args) == 0 || strings.HasPrefix(args[0], "-") {
		return serve(p, args, stderr)
	}
	if args[0] == "help" {
		return flag.ErrHelp
	}
	if c, ok := findCommand(args[0]); ok {
		return c.run(args[1:], stdout, stderr)
	}
	var names []string
	for _, c := range commands {
		names = append(names, c.name)
	}
	return usageError{fmt.Errorf("unknown command %q%s", args[0], didYouMean("", args[0], names))}
}

func withoutArguments(f func(stdout io.Writer) error) action {
	return func(args []string, stdout, _ io.Writer) error {
		if err := parseFlags(flag.NewFlagSet("keeldns", flag.ContinueOnError), args); err != nil {
			return err
		}
		return f(stdout)
	}
}
