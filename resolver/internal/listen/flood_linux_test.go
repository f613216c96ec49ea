package listen

import (
	"bufio"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"testing"
	"time"
)

// The test runs itself as the server, which needs a process with one processor.
func TestFloodOnOneSocketDoesNotStarveAnother(t *testing.T) {
	const role = "KEELDNS_TEST_FLOODED"
	if os.Getenv(role) != "" {
		serveFlooded(t)
		return
	}
	server := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	server.Env = append(os.Environ(), role+"=1", "GOMAXPROCS=1")
	in, inErr := server.StdinPipe()
	out, outErr := server.StdoutPipe()
	if err := server.Start(); err != nil || inErr != nil || outErr != nil {
		t.Fatal(err, inErr, outErr)
	}
	t.Cleanup(func() {
		in.Close()
		if err := server.Wait(); err != nil {
			t.Error(err)
		}
	})
	var flooded, other uint16
	if _, err := fmt.Fscanln(bufio.NewReader(out), &flooded, &other); err != nil {
		t.Fatal(err)
	}
	time.Sleep(100 * time.Millisecond) // the test means more if the server has gone idle
	p := dial(t, "udp", "", at("127.0.0.1", flooded))
	for range 4 * batchSize {
		p.send("again")
	}
	p.echoes("now")
	dial(t, "udp", "", at("127.0.0.1", other)).echoes("now")
}

// serveFlooded serves until its input ends. One of its sockets sends "again" back
// to itself, and so is never empty.
func serveFlooded(t *testing.T) {
	var addrs [2]netip.AddrPort
	end := time.Now().Add(2 * patience)
	for i := range addrs {
		addrs[i] = at("127.0.0.1", freePort(t))
		bind(t, addrs[i], Options{}).Serve(func(out, packet []byte, c *Client) []byte {
			if string(packet) == "again" && time.Now().Before(end) {
				c.Addr = addrs[i]
			}
			return append(out, packet...)
		})
	}
	fmt.Println(addrs[0].Port(), addrs[1].Port())
	_, _ = io.Copy(io.Discard, os.Stdin) // however it ends, the test is over
}
