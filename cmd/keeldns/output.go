package main

import (
	"errors"
	"flag"
)

// outputFlag adds -o to flags, and reports whether it asks for JSON.
func outputFlag(flags *flag.FlagSet) (asJSON *bool) {
	asJSON = new(bool)
	flags.Func("o", "", func(format string) error {
		if *asJSON = format == "json"; !*asJSON && format != "table" {
			return errors.New(`the formats are "table" and "json"`)
		}
		return nil
	})
	return asJSON
}
