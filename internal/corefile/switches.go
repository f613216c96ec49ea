package corefile

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// This file has the directives that turn on one behaviour of a block.

var logClasses = []string{"all", "success", "denial", "error"}

func (b *block) errors(s statement) error {
	b.Errors = true
	b.options(s, map[string]form[block]{"consolidate": {}, "stacktrace": {}})
	switch {
	case len(s.args) == 0:
	case s.args[0] == "stdout":
		b.note(s.line, "errors: stdout has no effect: keeldns has one log")
	default:
		return fmt.Errorf("unexpected argument %s: errors always go to the log", quote(s.args[0]))
	}
	return nil
}

func (b *block) loop(s statement) error {
	b.Loop = true
	b.options(s, nil)
	return nil
}

func (b *block) loadBalance(s statement) error {
	b.LoadBalance = true
	b.options(s, map[string]form[block]{"prefer": {}, "reload": {}})
	switch {
	case len(s.args) == 0:
	case s.args[0] == "weighted":
		return unsupported("policy", s.args[0])
	case s.args[0] != "round_robin":
		return unknown("policy", s.args[0], []string{"round_robin"})
	case len(s.args) > 1:
		return fmt.Errorf("unexpected argument %s", quote(s.args[1]))
	}
	return nil
}

func (b *block) log(s statement) error {
	b.options(s, map[string]form[block]{"class": {"all", 1, many, addsUp, (*block).logClass}})
	names := s.args
	var formatErr error
	if last := len(names) - 1; last >= 0 && strings.Contains(names[last], "{") {
		formatErr = fmt.Errorf("formats such as %s are not supported", quote(names[last]))
		names = names[:last]
	}
	for _, name := range names {
		if name == "common" || name == "combined" {
			b.note(s.line, fmt.Sprintf("log: %q is read as a zone, not as a format", name))
		}
	}
	if len(names) == 0 {
		names = []string{"."}
	}
	zones, err := b.zones(s.line, names)
	b.noteUnreachable(s, zones)
	b.Log = unique(append(b.Log, zones...))
	return errors.Join(err, formatErr)
}

func (*block) logClass(s statement) error {
	for _, class := range s.args {
		if !slices.Contains(logClasses, class) {
			return unknown("class", class, logClasses)
		}
	}
	if !slices.Contains(s.args, "all") {
		return fmt.Errorf(`logging only %s is not supported; write "class all"`, quote(strings.Join(s.args, " ")))
	}
	return nil
}
