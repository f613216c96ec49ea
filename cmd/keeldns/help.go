package main

import (
	"fmt"
	"io"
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
