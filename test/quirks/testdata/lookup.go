// Command lookup is lookup.c with Go's own resolver.
package main

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
)

func lookup(name string) string {
	addrs, err := net.LookupHost(name)
	if dnsErr, ok := errors.AsType[*net.DNSError](err); ok && dnsErr.IsNotFound {
		return "denied"
	}
	if err != nil {
		return "failed"
	}
	return strings.Join(addrs, " ")
}

func main() {
	names := bufio.NewScanner(os.Stdin)
	for names.Scan() {
		name := names.Text()
		go func() { fmt.Println(name, lookup(name)) }()
	}
}
