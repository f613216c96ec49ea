package nodeagent

import (
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
)

const maxLocalIPs = 8

// HostConfig configures a [Host].
type HostConfig struct {
	// LocalIPs are the addresses, at most 8, on whose port 53 the daemon serves
	// the node.
	LocalIPs []netip.Addr
	// Logger is [slog.Default] if nil.
	Logger *slog.Logger
	// Metrics may be nil.
	Metrics prometheus.Registerer
}

// Host brings the node's DNS traffic to the daemon. It needs Linux, the node's
// network namespace and CAP_NET_ADMIN.
type Host struct {
	local []netip.Addr
	log   *slog.Logger
	added prometheus.Counter
}

// NewHost validates cfg. It changes nothing on the node.
func NewHost(cfg HostConfig) (*Host, error) {
	local, err := localIPs(cfg.LocalIPs)
	if err != nil {
		return nil, err
	}
	h := &Host{local: local, log: cfg.Logger, added: prometheus.NewCounter(prometheus.CounterOpts{
		Name: "keeldns_host_addresses_added_total",
		Help: "Addresses that this process put on the node.",
	})}
	if h.log == nil {
		h.log = slog.Default()
	}
	if cfg.Metrics != nil {
		if err := cfg.Metrics.Register(h.added); err != nil {
			return nil, fmt.Errorf("register host metrics: %w", err)
		}
	}
	return h, nil
}

// Attach puts the addresses on the loopback link. Bind the listeners first, with
// IP_FREEBIND, so that no query finds an address without a socket. An address
// that is already on the node is used as it is, unless kube-proxy holds it for
// IPVS. Attach is safe to repeat, and undoes its changes if it fails.
func (h *Host) Attach() error { return h.attach() }

// Cleanup removes every address that keeldns put on the node, and no other. It
// is safe to repeat.
func Cleanup() error { return cleanup() }

// localIPs returns ips sorted and without duplicates.
func localIPs(ips []netip.Addr) ([]netip.Addr, error) {
	var local []netip.Addr
	for _, ip := range ips {
		if ip = ip.Unmap(); !routable(ip) {
			return nil, fmt.Errorf("local IP %s is not an address that pods can reach: use one like 169.254.20.10 or fd00::10, or the DNS Service's ClusterIP", ip)
		}
		local = append(local, ip)
	}
	slices.SortFunc(local, netip.Addr.Compare)
	local = slices.Compact(local)
	if len(local) == 0 {
		return nil, errors.New("no local IP given")
	}
	if len(local) > maxLocalIPs {
		return nil, fmt.Errorf("%d local IPs given, and the limit is %d", len(local), maxLocalIPs)
	}
	return local, nil
}

// routable reports whether a packet for ip can cross from one link to another.
func routable(ip netip.Addr) bool {
	return ip.Zone() == "" && (ip.IsGlobalUnicast() || ip.Is4() && ip.IsLinkLocalUnicast())
}
