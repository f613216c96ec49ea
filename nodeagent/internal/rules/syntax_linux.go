package rules

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// A term is one match or statement. Every term here is one that nft(8) can print
// and parse again, so that the table survives being saved and reloaded.
type term []expr.Any

const (
	loopbackIndex = 1
	dynsetDelete  = 2      // NFT_DYNSET_OP_DELETE
	statusDNAT    = 1 << 5 // IPS_DST_NAT
	counterObject = 1      // NFT_OBJECT_COUNTER

	flagSYN, flagRST, flagACK = 0x02, 0x04, 0x10
)

// Fields. Each loads register 1.
var (
	nfproto  = meta(expr.MetaKeyNFPROTO)
	l4proto  = meta(expr.MetaKeyL4PROTO)
	mark     = meta(expr.MetaKeyMARK)
	iif      = meta(expr.MetaKeyIIF)
	oif      = meta(expr.MetaKeyOIF)
	user     = meta(expr.MetaKeySKUID)
	sport    = payload(expr.PayloadBaseTransportHeader, 0, 2)
	dport    = payload(expr.PayloadBaseTransportHeader, 2, 2)
	sequence = payload(expr.PayloadBaseTransportHeader, 4, 4)
	tcpFlags = payload(expr.PayloadBaseTransportHeader, 13, 1)
)

// Matches.
var (
	udp        = l4proto.is(unix.IPPROTO_UDP)
	tcp        = l4proto.is(unix.IPPROTO_TCP)
	toDNS      = dport.is(port(DNSPort)...)
	fromDNS    = sport.is(port(DNSPort)...)
	toLease    = dport.between(expr.CmpOpEq, FirstLeasePort, LastLeasePort)
	notToLease = dport.between(expr.CmpOpNeq, FirstLeasePort, LastLeasePort)
	fromHost   = iif.is(word(loopbackIndex)...)
	fromPod    = iif.isNot(word(loopbackIndex)...)
	toHost     = oif.is(word(loopbackIndex)...)
	offHost    = oif.isNot(word(loopbackIndex)...)
	opening    = tcpFlags.masked(flagSYN | flagACK).is(flagSYN)
	// Only the answer to a SYN for a closed port has sequence number 0.
	refusal    = join(tcpFlags.is(flagRST|flagACK), sequence.is(word(0)...))
	untracked  = ct(expr.CtKeySTATE).masked(word(expr.CtStateBitUNTRACKED)...).isNot(word(0)...)
	translated = ct(expr.CtKeySTATUS).masked(word(statusDNAT)...).isNot(word(0)...)
	wasToDNS   = ct(expr.CtKeyPROTODST).is(port(DNSPort)...)
	inZone     = ct(expr.CtKeyZONE).is(zone...)
)

// Statements.
var (
	accept     = verdict(expr.VerdictAccept, "")
	drop       = verdict(expr.VerdictDrop, "")
	notrack    = term{&expr.Notrack{}}
	masquerade = term{&expr.Masq{}}
	setZone    = term{&expr.Immediate{Register: 1, Data: zone}, &expr.Ct{Key: expr.CtKeyZONE, Register: 1, SourceRegister: true}}
)

var zone = binary.NativeEndian.AppendUint16(nil, Zone)

// A family is IPv4 or IPv6. A rule must match is before it uses saddr or daddr.
type family struct {
	number          byte
	is              term
	saddr, daddr    term
	alive, fallback string // the names of its lease set and its chain of backends
}

var (
	ipv4 = family{
		number: unix.NFPROTO_IPV4, is: nfproto.is(unix.NFPROTO_IPV4), alive: setAlive4, fallback: "fallback4",
		saddr: payload(expr.PayloadBaseNetworkHeader, 12, 4), daddr: payload(expr.PayloadBaseNetworkHeader, 16, 4),
	}
	ipv6 = family{
		number: unix.NFPROTO_IPV6, is: nfproto.is(unix.NFPROTO_IPV6), alive: setAlive6, fallback: "fallback6",
		saddr: payload(expr.PayloadBaseNetworkHeader, 8, 16), daddr: payload(expr.PayloadBaseNetworkHeader, 24, 16),
	}
)

func familyOf(ip netip.Addr) family {
	if ip.Is4() {
		return ipv4
	}
	return ipv6
}

// leased matches a packet for an address whose lease holds.
func (f family) leased() term { return join(f.is, f.daddr.in(f.alive)) }

// keepDestination is a DNAT that changes nothing, but ends the search for one.
func (f family) keepDestination() term {
	return join(f.daddr, term{&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(f.number), RegAddrMin: 1}})
}

// unreachable matches the ICMP error for a datagram that found listener closed.
func unreachable(listener netip.AddrPort) term {
	protocol, kind, ipHeader := byte(unix.IPPROTO_ICMP), byte(3), uint32(20)
	if listener.Addr().Is6() {
		protocol, kind, ipHeader = unix.IPPROTO_ICMPV6, 1, 40
	}
	const icmpHeader = 8
	icmpType := payload(expr.PayloadBaseTransportHeader, 0, 1)
	quotedPort := payload(expr.PayloadBaseTransportHeader, icmpHeader+ipHeader+2, 2)
	return join(l4proto.is(protocol), from(listener.Addr()), icmpType.is(kind), quotedPort.is(port(listener.Port())...))
}

func to(ip netip.Addr) term {
	f := familyOf(ip)
	return join(f.is, f.daddr.is(ip.AsSlice()...))
}

func from(ip netip.Addr) term {
	f := familyOf(ip)
	return join(f.is, f.saddr.is(ip.AsSlice()...))
}

func dnat(target netip.AddrPort) term {
	return term{
		&expr.Immediate{Register: 1, Data: target.Addr().AsSlice()},
		&expr.Immediate{Register: 2, Data: port(target.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: uint32(familyOf(target.Addr()).number), RegAddrMin: 1, RegProtoMin: 2},
	}
}

func oneIn(n int) term {
	return term{&expr.Numgen{Register: 1, Modulus: uint32(n), Type: unix.NFT_NG_RANDOM}}.is(word(0)...)
}

func addMark(bits uint32) term {
	return join(mark, term{
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: word(^bits), Xor: word(bits)},
		&expr.Meta{Key: expr.MetaKeyMARK, Register: 1, SourceRegister: true},
	})
}

func count(counter string) term { return term{&expr.Objref{Type: counterObject, Name: counter}} }
func jump(chain string) term    { return verdict(expr.VerdictJump, chain) }
func goTo(chain string) term    { return verdict(expr.VerdictGoto, chain) }

func verdict(kind expr.VerdictKind, chain string) term {
	return term{&expr.Verdict{Kind: kind, Chain: chain}}
}

func meta(key expr.MetaKey) term { return term{&expr.Meta{Key: key, Register: 1}} }
func ct(key expr.CtKey) term     { return term{&expr.Ct{Key: key, Register: 1}} }

func payload(base expr.PayloadBase, offset, length uint32) term {
	return term{&expr.Payload{DestRegister: 1, Base: base, Offset: offset, Len: length}}
}

func (t term) is(value ...byte) term {
	return join(t, term{&expr.Cmp{Op: expr.CmpOpEq, Register: 1, Data: value}})
}

func (t term) isNot(value ...byte) term {
	return join(t, term{&expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: value}})
}

func (t term) between(op expr.CmpOp, first, last uint16) term {
	return join(t, term{&expr.Range{Op: op, Register: 1, FromData: port(first), ToData: port(last)}})
}

func (t term) masked(mask ...byte) term {
	return join(t, term{&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: uint32(len(mask)), Mask: mask, Xor: make([]byte, len(mask))}})
}

func (t term) in(set string) term {
	return join(t, term{&expr.Lookup{SourceRegister: 1, SetName: set}})
}

func (t term) keepIn(set string, timeout time.Duration) term {
	return join(t, term{&expr.Dynset{SrcRegKey: 1, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout}})
}

func (t term) deleteFrom(set string) term {
	return join(t, term{&expr.Dynset{SrcRegKey: 1, SetName: set, Operation: dynsetDelete}})
}

func join(terms ...term) term { return slices.Concat(terms...) }
func port(n uint16) []byte    { return binary.BigEndian.AppendUint16(nil, n) }
func word(n uint32) []byte    { return binary.NativeEndian.AppendUint32(nil, n) }
