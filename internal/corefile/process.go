package corefile

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
)

// This file has the directives that configure the whole process, whichever
// block they are written in.

const (
	defaultReload, minReload = 30 * time.Second, 2 * time.Second
	defaultJitter, minJitter = 15 * time.Second, time.Second
	// maxEndpoints bounds the addresses of each kind of HTTP endpoint.
	maxEndpoints = 64
)

func (b *block) health(s statement) error {
	b.options(s, map[string]form[block]{"lameduck": {"DURATION", 1, 1, addsUp, (*block).lameduck}})
	return addEndpoint(&b.config.Health, s.args, ":8080")
}

func (b *block) ready(s statement) error {
	b.options(s, map[string]form[block]{"monitor": {}})
	return addEndpoint(&b.config.Ready, s.args, ":8181")
}

func (b *block) prometheus(s statement) error {
	b.options(s, map[string]form[block]{"runtime_metrics": {}, "tls": {}})
	return addEndpoint(&b.config.Metrics, s.args, "localhost:9153")
}

// addEndpoint adds the address in args to list, or addr if there is none.
func addEndpoint(list *[]string, args []string, addr string) (err error) {
	if len(args) > 0 {
		if addr, err = parseEndpoint(args[0]); err != nil {
			return err
		}
	}
	switch {
	case slices.Contains(*list, addr):
	case len(*list) == maxEndpoints:
		return fmt.Errorf("there are more than %d addresses", maxEndpoints)
	default:
		*list = append(*list, addr)
	}
	return nil
}

// parseEndpoint returns one spelling for each host and port. Names other than
// localhost are refused: resolving them could need the daemon that is starting.
func parseEndpoint(word string) (string, error) {
	host, portText, err := net.SplitHostPort(word)
	if err != nil {
		return "", fmt.Errorf(`%s is not HOST:PORT, such as ":8080", "127.0.0.1:8080" or "[::1]:8080"`, quote(word))
	}
	port, err := parsePort(portText)
	if err != nil {
		return "", err
	}
	switch addr, ok := parseAddr(host); {
	case host == "" || addr == wildcard:
		host = ""
	case ok:
		host = addr.String()
	case strings.EqualFold(host, "localhost"):
		host = "localhost"
	default:
		return "", fmt.Errorf("%s is neither an IP address nor localhost", quote(host))
	}
	return net.JoinHostPort(host, strconv.Itoa(int(port))), nil
}

func (b *block) lameduck(s statement) error {
	d, err := parseDuration(s.args[0], 0, forever)
	if err != nil {
		return err
	}
	loser := s.line
	differs := b.lameduckLine > 0 && d != b.config.Lameduck
	if b.lameduckLine == 0 || d > b.config.Lameduck {
		loser, b.lameduckLine, b.config.Lameduck = b.lameduckLine, s.line, d
	}
	if differs {
		b.note(loser, fmt.Sprintf("health: lameduck is overridden by the longer one on line %d", b.lameduckLine))
	}
	return nil
}

func (b *block) reload(s statement) error {
	b.options(s, nil)
	interval, jitter := defaultReload, defaultJitter
	var intervalErr, jitterErr error
	if len(s.args) > 0 {
		interval, intervalErr = parseDuration(s.args[0], minReload, forever)
	}
	if len(s.args) > 1 {
		if jitter, jitterErr = parseDuration(s.args[1], 0, forever); jitter > 0 && jitter < minJitter {
			jitterErr = fmt.Errorf("the jitter must be 0 or at least %s", minJitter)
		}
		if jitter > interval/2 {
			b.note(s.line, fmt.Sprintf("reload: the jitter is lowered to half the interval, %s", interval/2))
		}
	}
	jitter = min(jitter, interval/2)
	if b.reloadLine > 0 && (interval != b.config.Reload || jitter != b.config.ReloadJitter) {
		b.note(b.reloadLine, fmt.Sprintf("reload is overridden by line %d: there is one interval for the whole file", s.line))
	}
	b.config.Reload, b.config.ReloadJitter, b.reloadLine = interval, jitter, s.line
	return errors.Join(intervalErr, jitterErr)
}
