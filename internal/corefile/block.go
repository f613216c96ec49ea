package corefile

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/keeldns/keeldns/resolver"
)

// maxRoutes bounds the pairs of zone and listen address in a file.
const maxRoutes = 1 << 16

// host is what a Corefile can refer to outside itself.
type host struct {
	lookupEnv func(name string) (string, bool)
	// interfaces returns the addresses of each network interface, by name.
	interfaces func() (map[string][]netip.Addr, error)
}

// parser holds what the server blocks of a file share.
type parser struct {
	*report
	host
	config    Config
	zoneCount int
	// served has the line of the block that serves each route.
	served map[resolver.Route]int
	// bound and unbound have the line of a block that serves a key with a bind
	// directive, and without.
	bound, unbound map[key]int
	// upstreams are the literal addresses of every forward.
	upstreams []upstream
	// reloadLine and lameduckLine are where the values in force were set.
	reloadLine, lameduckLine int
}

// key is a zone and a port, from the header of a server block.
type key struct {
	zone string
	port uint16
}

type upstream struct {
	line int
	addr netip.AddrPort
}

// block is a server block in the making.
type block struct {
	*parser
	resolver.Block
	keys  []key
	addrs []netip.Addr
	// forwardLines has the line of each of Forwards.
	forwardLines []int
}

func parse(name string, data []byte, h host) (*Config, error) {
	r := &report{file: name}
	words := lex(data, r)
	if err := r.err(); err != nil {
		return nil, err
	}
	p := &parser{
		report:  r,
		host:    h,
		config:  Config{Sources: map[string]Source{}, Places: map[string]string{}},
		served:  map[resolver.Route]int{},
		bound:   map[key]int{},
		unbound: map[key]int{},
	}
	g := grammar{report: r, lookupEnv: h.lookupEnv, words: words}
	for _, s := range g.serverBlocks() {
		p.serverBlock(s)
	}
	p.refuseOwnAddresses()
	if err := r.err(); err != nil {
		return nil, err
	}
	config := p.config
	config.Notes = r.notes.lines(name)
	return &config, nil
}

func (p *parser) serverBlock(s statement) {
	b := &block{parser: p}
	switch {
	case s.damaged:
	case s.name == "import":
		p.fail(s.line, unsupported("directive", s.name).Error())
		return
	case strings.HasPrefix(s.name, "("):
		p.fail(s.line, "snippets such as "+quote(s.name)+" are not supported; write the directives in each block")
		return
	case directives[s.name].apply != nil:
		p.fail(s.line, fmt.Sprintf("%s must be inside a server block; for a zone of that name, write %q", s.name, s.name+"."))
		return
	default:
		b.parseKeys(s)
	}
	applyAll(p.report, "directive", s, directives, b)
	if len(b.Forwards) == 0 {
		p.note(s.line, "this block has no forward, so it answers every query with SERVFAIL")
	}
	hasBind := slices.ContainsFunc(s.body, func(d statement) bool { return d.name == "bind" })
	b.route(s.line, hasBind)
	p.config.Resolver.Blocks = append(p.config.Resolver.Blocks, b.Block)
}

func (b *block) parseKeys(s statement) {
	for _, word := range append([]string{s.name}, s.args...) {
		zones, port, err := b.zonesAndPort(word)
		if err != nil {
			b.fail(s.line, err.Error())
		}
		for _, zone := range zones {
			b.keys = append(b.keys, key{zone, port})
		}
	}
}

// route gives the block each of its zones on each of its addresses.
func (b *block) route(line int, hasBind bool) {
	mine, others := b.bound, b.unbound
	if !hasBind {
		b.addrs = []netip.Addr{wildcard}
		mine, others = others, mine
	}
	if len(b.served)+len(b.keys)*len(b.addrs) > maxRoutes {
		b.fail(line, fmt.Sprintf("the file has more than %d pairs of zone and listen address", maxRoutes))
		return
	}
	for _, k := range b.keys {
		if other, ok := others[k]; ok && len(b.addrs) > 0 {
			b.fail(line, fmt.Sprintf("zone %s on port %d is already served by line %d, and a block without bind takes every address", k.zone, k.port, other))
			continue
		}
		for _, addr := range b.addrs {
			route := resolver.Route{Zone: k.zone, Addr: netip.AddrPortFrom(addr, k.port)}
			if other, ok := b.served[route]; ok {
				b.fail(line, fmt.Sprintf("zone %s on %s is already served by line %d", k.zone, route.Addr, other))
				break
			}
			b.served[route], mine[k] = line, line
			b.Routes = append(b.Routes, route)
		}
	}
}

// refuseOwnAddresses reports each forward that would send queries back to us.
func (p *parser) refuseOwnAddresses() {
	listening := map[netip.AddrPort]bool{}
	for route := range p.served {
		listening[route.Addr] = true
	}
	for _, u := range p.upstreams {
		if listening[u.addr] || u.addr.Addr().IsLoopback() && listening[netip.AddrPortFrom(wildcard, u.addr.Port())] {
			p.fail(u.line, fmt.Sprintf("forward: keeldns itself listens on %s, so queries would loop", u.addr))
		}
	}
}

// noteUnreachable notes each of zones that has no name in common with the block.
func (b *block) noteUnreachable(s statement, zones []string) {
	for _, zone := range zones {
		if !slices.ContainsFunc(b.keys, func(k key) bool { return overlap(k.zone, zone) }) {
			b.note(s.line, fmt.Sprintf("%s: %s has no effect: it is outside the zones of this block", s.name, zone))
		}
	}
}
