// Package rules owns the nftables table "inet keeldns", by which the kernel
// decides for each query whether the daemon gets it. docs/fail-open.md explains
// the rules.
//
// The rules are a function of a [Spec] alone. All that changes while they stand
// is in sets and counters, which a rewrite keeps.
//
// Versions of keeldns meet in this table during an upgrade, so these must never
// change: its name, the sets "bypass" and "blocked", the lease ports, and the
// lines of the chain "record" (new kinds of line may be added).
package rules

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

const (
	// DNSPort is where the daemon listens on each local address.
	DNSPort = 53
	// FirstLeasePort is the lowest source port of self-queries. These ports are
	// privileged, so that no ordinary process can renew a lease.
	FirstLeasePort = 953
	// LastLeasePort is the highest.
	LastLeasePort = 960
	// LeaseTime is how long the reply to one self-query attracts traffic.
	LeaseTime = 500 * time.Millisecond
	// Zone is the conntrack zone of the tracked UDP flows that the daemon serves.
	Zone = 53
	// MaxSource keeps its line within the 128 bytes that nft allows a comment.
	MaxSource = 120
)

// Spec is everything that the rules depend on.
type Spec struct {
	// Local are the addresses on which a daemon serves, or once did.
	Local []netip.Addr
	// Fallback takes the queries that neither a daemon nor kube-proxy does.
	Fallback []netip.AddrPort
	// Source says what kind of servers those are, in at most MaxSource bytes.
	Source string
	// Listeners, at most one per family, get the host's queries to Nameservers.
	Listeners   []netip.AddrPort
	Nameservers []netip.Addr
	// Retired are a predecessor's listeners, whose replies must still get back.
	Retired []netip.AddrPort
	// Tracked keeps pods' UDP queries in conntrack.
	Tracked                 bool
	UpstreamMark, ProbeMark uint32
}

// Equal reports whether s and other give the same rules.
func (s Spec) Equal(other Spec) bool { return slices.Equal(s.record(), other.record()) }

// record returns s as lines of text, which are kept in the table as comments.
func (s Spec) record() []string {
	lines := []string{fmt.Sprintf("upstream-mark %#x", s.UpstreamMark), fmt.Sprintf("probe-mark %#x", s.ProbeMark)}
	if s.Tracked {
		lines = append(lines, "tracked")
	}
	if s.Source != "" {
		lines = append(lines, "source "+s.Source)
	}
	lines = appendLines(lines, "local", s.Local)
	lines = appendLines(lines, "fallback", s.Fallback)
	lines = appendLines(lines, "listener", s.Listeners)
	lines = appendLines(lines, "nameserver", s.Nameservers)
	return appendLines(lines, "retired", s.Retired)
}

func appendLines[T fmt.Stringer](lines []string, kind string, values []T) []string {
	for _, value := range values {
		lines = append(lines, kind+" "+value.String())
	}
	return lines
}

const writerPrefix = "writer "

// parseRecord skips the lines that it does not understand, which may be those of
// a later version.
func parseRecord(lines []string) (s Spec, writer uint64) {
	for _, line := range lines {
		kind, value, _ := strings.Cut(line, " ")
		switch kind {
		case strings.TrimSpace(writerPrefix):
			writer, _ = strconv.ParseUint(value, 10, 64)
		case "upstream-mark":
			s.UpstreamMark = parseMark(value)
		case "probe-mark":
			s.ProbeMark = parseMark(value)
		case "tracked":
			s.Tracked = true
		case "source":
			s.Source = value
		case "local":
			s.Local = appendParsed(s.Local, netip.ParseAddr, value)
		case "fallback":
			s.Fallback = appendParsed(s.Fallback, netip.ParseAddrPort, value)
		case "listener":
			s.Listeners = appendParsed(s.Listeners, netip.ParseAddrPort, value)
		case "nameserver":
			s.Nameservers = appendParsed(s.Nameservers, netip.ParseAddr, value)
		case "retired":
			s.Retired = appendParsed(s.Retired, netip.ParseAddrPort, value)
		}
	}
	return s, writer
}

func parseMark(text string) uint32 {
	mark, _ := strconv.ParseUint(text, 0, 32)
	return uint32(mark)
}

func appendParsed[T netip.Addr | netip.AddrPort](values []T, parse func(string) (T, error), text string) []T {
	if value, err := parse(text); err == nil {
		return append(values, value)
	}
	return values
}
