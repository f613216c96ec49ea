package main

import (
	"flag"
	"fmt"
	"io"
	"strings"
)

const overview = `
Examples:
  keeldns                  serve 127.0.0.1:1053 from /etc/resolv.conf
  keeldns -conf Corefile -localip 169.254.20.10
  keeldns status
  keeldns explain example.com

"keeldns COMMAND -h" describes a command.

Flags for serving:
`

const checkHelp = `keeldns check [flags]

Does all that serving does before it binds, contacts nothing, and prints the effective
config as a Corefile. It takes the flags for serving, which "keeldns -h" lists.

Examples:
  keeldns check -conf Corefile
  keeldns check -conf Corefile -localip 169.254.20.10
`

const readyHelp = `keeldns ready [-live] [-run-dir directory]

Exits with 1, and says why, unless the daemon is ready. With -live it asks only that
every listener answers, whatever the state of the upstreams.

Examples:
  keeldns ready
  keeldns ready -live
`

const bypassHelp = `keeldns bypass [on|off]

Leaves this node's queries to cluster DNS, or takes them back. With no argument it
shows the switch. It needs CAP_NET_ADMIN, and no running daemon.

Examples:
  kubectl -n kube-system exec POD -- keeldns bypass on
`

const cleanupHelp = `keeldns cleanup

Removes every address and rule that keeldns put on this host. A running daemon puts
its own back, so stop it first.

Examples:
  sudo keeldns cleanup
`

const removeHelp = `keeldns remove [-run-dir directory]

For a pod on each node: waits until no keeldns runs there, cleans up, and then passes
"keeldns ready" until it is stopped.

Examples:
  keeldns remove
`

const awaitRemovalHelp = `keeldns await-removal -namespace name -selector labels [-timeout duration] [-kubeconfig file]

Waits, by default for 4m, for the pods that run "keeldns remove", and names the nodes
that were not cleaned.

Examples:
  keeldns await-removal -namespace kube-system -selector app=keeldns-removal
`

// printHelp describes the command that args name, or else the whole program.
func printHelp(args []string, stdout io.Writer) {
	if len(args) > 1 && args[0] == "help" {
		args = args[1:]
	}
	if len(args) > 0 {
		if c, ok := findCommand(args[0]); ok {
			fmt.Fprint(stdout, "Usage: ", c.help)
			return
		}
	}
	fmt.Fprintf(stdout, "Usage:\n  keeldns %-16s serve DNS\n", "[flags]")
	for _, c := range commands {
		fmt.Fprintf(stdout, "  keeldns %-16s %s\n", c.name, c.summary)
	}
	fmt.Fprint(stdout, overview)
	flags := new(options).flagSet()
	flags.SetOutput(stdout)
	flags.PrintDefaults()
}

// helpFor is the command line that explains args.
func helpFor(args []string) string {
	if len(args) > 0 {
		if c, ok := findCommand(args[0]); ok {
			return "keeldns " + c.name + " -h"
		}
	}
	return "keeldns -h"
}

// parseOperands parses flags wherever they stand, and returns the other arguments.
// Whatever follows "--" is one of those.
func parseOperands(flags *flag.FlagSet, args []string, most int) (operands []string, err error) {
	var options []string
	for len(args) > 0 {
		arg := args[0]
		switch args = args[1:]; {
		case arg == "--":
			operands, args = append(operands, args...), nil
		case len(arg) < 2 || arg[0] != '-':
			operands = append(operands, arg)
		case len(args) > 0 && takesValue(flags.Lookup(strings.TrimLeft(arg, "-"))):
			options, args = append(options, arg, args[0]), args[1:]
		default:
			options = append(options, arg)
		}
	}
	if err := parseFlags(flags, options); err != nil {
		return nil, err
	}
	if len(operands) > most {
		return nil, usageError{fmt.Errorf("unexpected argument %q", operands[most])}
	}
	return operands, nil
}

func takesValue(f *flag.Flag) bool {
	if f == nil {
		return false
	}
	b, ok := f.Value.(interface{ IsBoolFlag() bool })
	return !ok || !b.IsBoolFlag()
}
