package corefile

import (
	"fmt"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
)

// maxNumber bounds counts and TTLs. It is the longest TTL of RFC 2181.
const maxNumber = math.MaxInt32

// forever is the upper bound on a duration that has none of its own.
const forever = maxNumber * time.Second

// otherSchemes are the transports of CoreDNS besides plain DNS.
var otherSchemes = []string{"tls", "https", "https3", "quic", "grpc", "unix"}

func parseNumber(word string, least, most int) (int, error) {
	n, err := strconv.Atoi(word)
	if err != nil || n < least || n > most {
		return 0, fmt.Errorf("%s is not a whole number from %d to %d", quote(word), least, most)
	}
	return n, nil
}

// parseTTL parses a number of seconds, which is written without a unit.
func parseTTL(word string, least int) (time.Duration, error) {
	n, err := parseNumber(word, least, maxNumber)
	if err != nil {
		return 0, fmt.Errorf("%s is not a TTL: write a whole number of seconds, at least %d, with no unit", quote(word), least)
	}
	return time.Duration(n) * time.Second, nil
}

func parseDuration(word string, least, most time.Duration) (time.Duration, error) {
	d, err := time.ParseDuration(word)
	switch {
	case err != nil:
		return 0, fmt.Errorf("%s is not a duration such as 500ms, 30s, 5m or 1h", quote(word))
	case d < least:
		return 0, fmt.Errorf("%s is less than %s", quote(word), least)
	case d > most:
		return 0, fmt.Errorf("%s is more than %s", quote(word), most)
	}
	return d, nil
}

func parsePort(word string) (uint16, error) {
	n, err := strconv.ParseUint(word, 10, 16)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%s is not a port from 1 to 65535", quote(word))
	}
	return uint16(n), nil
}

// parseAddr parses an IP address into the one form in which it is compared.
func parseAddr(word string) (netip.Addr, bool) {
	addr, err := netip.ParseAddr(word)
	// netip takes any text for a zone id.
	if err != nil || strings.ContainsFunc(addr.Zone(), func(r rune) bool { return !isNameCharacter(r) }) {
		return netip.Addr{}, false
	}
	if addr.WithZone("").Unmap().IsUnspecified() {
		return wildcard, true
	}
	return addr.Unmap(), true
}

// cutScheme removes "dns://" from word. Any other scheme is a mistake, for which
// valid lists what the caller takes.
func cutScheme(word string, valid ...string) (string, error) {
	scheme, rest, found := strings.Cut(word, "://")
	switch {
	case !found:
		return word, nil
	case scheme == "dns":
		return rest, nil
	case slices.Contains(otherSchemes, scheme):
		return "", unsupported("transport", scheme+"://")
	}
	return "", unknown("scheme", scheme, valid)
}
