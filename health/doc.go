// Package health keeps what is known about a set of upstream nameservers, and
// decides whom to ask next.
//
// It is pure: it opens no socket, starts no goroutine and reads no clock. The
// caller passes the time, does what a [Race] or [Set.Probes] tells it to do, and
// reports what came back. A Set and its Races share state, so the caller
// serialises all calls to them.
//
// The rules rest on telling a slow name, and a busy service, from a silent server:
//
//   - A query is late only by what names of its class have lately taken.
//   - A late query proves nothing about the server. Only unanswered probes count
//     against it, and any reply shows that it is alive.
//   - A replica is judged quickly only while another is there to take its load. When
//     all are silent at once the cause may be overload, and little more is sent.
//   - A further copy that turns out not to have been needed is paid for from a small
//     budget. Whatever one node may send, a fleet sends thousands of times.
//   - The reply to a query can lower a server's round-trip time. Only the reply
//     to a probe can raise it.
//   - No verdict is final: when nobody is better, a server that is down is asked.
package health
