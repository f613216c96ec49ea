// Lookup prints a name's addresses, one on each line, or "not found". The
// end-to-end tests run it in a pod, as a client with Go's own resolver.
package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
)

func main() {
	if len(os.Args) != 2 {
		fmt.Fprintln(os.Stderr, "usage: lookup NAME")
		os.Exit(2)
	}
	resolver := net.Resolver{PreferGo: true, StrictErrors: true}
	addrs, err := resolver.LookupHost(context.Background(), os.Args[1])
	if failure, ok := errors.AsType[*net.DNSError](err); ok && failure.IsNotFound {
		fmt.Println("not found")
		return
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(strings.Join(addrs, "\n"))
}
