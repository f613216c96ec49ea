// Package health keeps what is known about a set of upstream nameservers, and
// decides whom to ask next.
//
// It is pure: it opens no socket, starts no goroutine and reads no clock. The
// caller passes the time, does what a [Race] or [Set.Probes] tells it to do, and
// reports what came back. A Set and its Races share state, so the caller
// serialises all calls to them.
//
// The rules rest on telling a slow name from a silent server:
//
//   - A late query proves nothing about the server. It only prompts a probe,
//     and only unanswered probes count against a server.
//   - Any timely reply, whatever its code, shows that the server is alive.
//   - The reply to a query can lower a server's round-trip time. Only the reply
//     to a probe can raise it.
//   - No verdict is final: when nobody is better, a server that is down is asked.
package health
