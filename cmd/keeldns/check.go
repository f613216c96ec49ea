package main

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"slices"
	"strings"
)

const checkHelp = `keeldns check [flags]

Does all that serving does before it binds, contacts nothing, and prints the effective
config as a Corefile. It takes the flags for serving, which "keeldns -h" lists.

Examples:
  keeldns check -conf Corefile
  keeldns check -conf Corefile -localip 169.254.20.10
`

// check does everything that serve does before it binds, and contacts nothing.
// Its output is itself a Corefile.
func check(args []string, stdout, stderr io.Writer) error {
	var o options
	if err := o.parse(args); err != nil {
		return err
	}
	config, err := o.loadConfig()
	if err != nil {
		return err
	}
	d := &daemon{options: o, log: slog.New(slog.DiscardHandler)}
	if err := d.prepare(); err != nil {
		return err
	}

	var out strings.Builder
	if d.interceptHost {
		fmt.Fprintf(&out, "# intercepting %v, from %s\n", d.node.nameservers.Servers, d.node.nameservers.Path)
	}
	failed := o.refused()
	notes := config.Notes
	for _, name := range slices.Sorted(maps.Keys(config.Sources)) {
		src, err := d.openSource(name, config)
		failed = errors.Join(failed, err)
		for _, path := range slices.Sorted(maps.Keys(src.files)) {
			notes = append(notes, src.files[path].Warnings...)
			fmt.Fprintf(&out, "# %s names %v\n", path, src.files[path].Servers)
		}
	}
	for _, note := range notes {
		fmt.Fprintln(stderr, "note:", note)
	}
	if failed != nil {
		return failed
	}
	_, err = io.WriteString(stdout, out.String()+config.String())
	return err
}
