package doctor

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/keeldns/keeldns/internal/handover"
	"github.com/keeldns/keeldns/internal/hostfile"
)

const ownNet = "/proc/self/net"

// node is the machine as /proc shows it. Reading that, and not trying to bind, is
// what keeps doctor from taking a query or a port from anyone.
type node struct {
	root    string
	sockets []socket
	// claims are the addresses on which a keeldns listens, by the claim's inode.
	claims map[string]netip.AddrPort
	// processes are those in our network namespace that we may see.
	processes    []process
	inPodNetwork bool
}

// socket is a bound UDP socket or a TCP listener.
type socket struct {
	protocol string
	addr     netip.AddrPort
	inode    string
}

func (s socket) sameAddress(addr netip.AddrPort) bool { return s.addr == addr }

type process struct {
	dir, name string
	args      arguments
	// sockets are inodes. Without privilege, another user's process shows none.
	sockets []string
}

func (p process) String() string { return fmt.Sprintf("%s (pid %s)", p.name, filepath.Base(p.dir)) }

// root is where the process's own files are.
func (p process) root() string { return p.dir + "/root" }

// locate returns a path that the process was given, as one under its root.
func (p process) locate(file string) string {
	if file == "" || filepath.IsAbs(file) {
		return file
	}
	cwd, _ := os.Readlink(p.dir + "/cwd") // if that is hidden, so is its root
	return filepath.Join(cwd, file)
}

// findNode returns the machine if it is a node, and otherwise why not.
func findNode(o Options) (n *node, why string, err error) {
	switch {
	case o.Scope == Cluster:
		return nil, "-scope is cluster: leave it out, on a node", nil
	case runtime.GOOS != "linux":
		return nil, "this is no Linux node: run doctor on one, or in a keeldns pod", nil
	}
	if o.HostRoot != "" {
		if _, err := os.ReadDir(o.HostRoot); err != nil {
			return nil, "", fmt.Errorf("-host-root: %w", err)
		}
	}
	n = &node{root: o.HostRoot, claims: map[string]netip.AddrPort{}}
	if err := n.readSockets(); err != nil {
		return nil, "", fmt.Errorf("list this machine's sockets: %w", err)
	}
	n.readProcesses()
	told := o.Scope != Auto || len(o.KubeletConfig) > 0 || cmp.Or(o.HostRoot, o.ResolvConf, os.Getenv("NODE_NAME")) != ""
	if !told && len(n.claims) == 0 && n.process("kubelet") == nil && !n.has("/var/lib/kubelet") {
		return nil, "this is no node: run doctor on one or in a keeldns pod, or give -scope node", nil
	}
	// Beside a daemon in its pod, the node's files are where it finds them.
	if p := n.daemon(); n.root == "" && p != nil && sameFile(p.root(), "/") {
		n.root = p.args.value("host-root")
	}
	return n, "", nil
}

func (n *node) has(path string) bool {
	f, err := hostfile.Open(n.root, path)
	if err == nil {
		f.Close()
	}
	return err == nil
}

func (n *node) readSockets() error {
	const tcpListen = "0A"
	for _, table := range []string{"udp", "udp6", "tcp", "tcp6"} {
		err := eachRow(ownNet+"/"+table, func(fields []string) {
			if len(fields) < 10 || table[:3] == "tcp" && fields[3] != tcpListen {
				return
			}
			if addr, ok := parseSocketAddress(fields[1]); ok {
				n.sockets = append(n.sockets, socket{strings.ToUpper(table[:3]), addr, fields[9]})
			}
		})
		if withoutIPv6 := strings.HasSuffix(table, "6") && errors.Is(err, os.ErrNotExist); err != nil && !withoutIPv6 {
			return err
		}
	}
	return eachRow(ownNet+"/unix", func(fields []string) {
		if len(fields) == 8 {
			if addr, ok := handover.Claimed(fields[7]); ok {
				n.claims[fields[6]] = addr
			}
		}
	})
}

func eachRow(path string, visit func(fields []string)) error {
	table, err := os.Open(path)
	if err != nil {
		return err
	}
	defer table.Close()
	lines := bufio.NewScanner(table)
	for lines.Scan() {
		visit(strings.Fields(lines.Text()))
	}
	return lines.Err()
}

// parseSocketAddress reads "0100007F:0035": 32-bit words in the machine's byte order.
func parseSocketAddress(text string) (netip.AddrPort, bool) {
	words, portText, _ := strings.Cut(text, ":")
	raw, err := hex.DecodeString(words)
	port, portErr := strconv.ParseUint(portText, 16, 16)
	for word := range slices.Chunk(raw[:len(raw)&^3], 4) {
		binary.NativeEndian.PutUint32(word, binary.BigEndian.Uint32(word))
	}
	ip, ok := netip.AddrFromSlice(raw)
	return netip.AddrPortFrom(ip.Unmap(), uint16(port)), ok && err == nil && portErr == nil
}

// readProcesses prefers the node's /proc, if that is under the root. A process that
// ends meanwhile, or is hidden, is left out.
func (n *node) readProcesses() {
	proc := filepath.Join("/", "proc")
	if n.root != "" && n.has("/proc/1") {
		proc = filepath.Join(n.root, "proc")
	}
	ours := inode(ownNet + "/unix") // each namespace has its own, and anyone may look
	dirs, _ := filepath.Glob(proc + "/[0-9]*")
	for _, dir := range dirs {
		if inode(dir+"/net/unix") != ours {
			continue
		}
		cmdline, _ := os.ReadFile(dir + "/cmdline")
		if len(cmdline) == 0 {
			continue
		}
		args := strings.Split(string(bytes.TrimSuffix(cmdline, []byte{0})), "\x00")
		p := process{dir: dir, name: filepath.Base(args[0]), args: args[1:]}
		files, _ := os.ReadDir(dir + "/fd")
		for _, file := range files {
			target, _ := os.Readlink(dir + "/fd/" + file.Name())
			if number, ok := strings.CutPrefix(target, "socket:["); ok {
				p.sockets = append(p.sockets, strings.TrimSuffix(number, "]"))
			}
		}
		n.processes = append(n.processes, p)
	}
}

func (n *node) find(match func(process) bool) *process {
	if i := slices.IndexFunc(n.processes, match); i >= 0 {
		return &n.processes[i]
	}
	return nil
}

func (n *node) process(name string) *process {
	return n.find(func(p process) bool { return p.name == name })
}

func (n *node) holder(s socket) *process {
	return n.find(func(p process) bool { return slices.Contains(p.sockets, s.inode) })
}

// isDaemon reports whether p is a keeldns that serves, whatever it is called.
func (n *node) isDaemon(p process) bool {
	return slices.ContainsFunc(p.sockets, func(inode string) bool { return n.claims[inode].IsValid() })
}

// daemon returns a running keeldns, and one that serves pods before one that does not.
func (n *node) daemon() *process {
	forPods := n.find(func(p process) bool { return n.isDaemon(p) && p.args.has("localip") })
	return cmp.Or(forPods, n.find(n.isDaemon))
}

func (n *node) claimed(match func(netip.AddrPort) bool) bool {
	for _, addr := range n.claims {
		if match(addr) {
			return true
		}
	}
	return false
}
