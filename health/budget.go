package health

import "time"

const (
	// A budget grows by a fifth of the queries, and by enough each second for a quiet
	// node to get past the dead backend of a ClusterIP.
	budgetShare     = 0.2
	budgetPerSecond = 25
	budgetBurst     = 50

	// A waste budget saves up a single message, since every node meets a stall at the same
	// moment. What it earns beyond that is gone within about wasteMemory.
	wasteShare     = 0.03
	wastePerSecond = 0.2
	wasteMemory    = time.Second
)

// budget is a token bucket for messages beyond a query's first. Its zero value is full.
type budget struct {
	spent float64
	at    time.Time
}

func (b *budget) earn() { b.spent = max(b.spent-budgetShare, 0) }

// take spends one message, and reports false if none is left.
func (b *budget) take(now time.Time) bool {
	if now.After(b.at) {
		b.spent = max(b.spent-now.Sub(b.at).Seconds()*budgetPerSecond, 0)
		b.at = now
	}
	if b.spent > budgetBurst-1 {
		return false
	}
	b.spent++
	return true
}

func (b *budget) refund(messages int) { b.spent = max(b.spent-float64(messages), 0) }

// wasteBudget is for messages that are sent on a guess. Each is paid for when it is sent,
// and refunded if the guess was right. Its zero value holds one message.
type wasteBudget struct {
	// surplus is how many it holds beyond that one, and may be negative.
	surplus float64
	at      time.Time
}

func (w *wasteBudget) advance(now time.Time) {
	passed := now.Sub(w.at)
	switch {
	case passed <= 0:
		return
	case w.surplus > 0:
		w.surplus *= max(1-float64(passed)/float64(wasteMemory), 0)
	default:
		w.surplus = min(w.surplus+passed.Seconds()*wastePerSecond, 0)
	}
	w.at = now
}

func (w *wasteBudget) earn(now time.Time) {
	w.advance(now)
	w.surplus += wasteShare
}

// holds reports whether so many messages could be spent.
func (w *wasteBudget) holds(messages int, now time.Time) bool {
	w.advance(now)
	return w.surplus+1 >= float64(messages)
}

// take spends one message, and reports false if none is left.
func (w *wasteBudget) take(now time.Time) bool {
	if !w.holds(1, now) {
		return false
	}
	w.surplus--
	return true
}

func (w *wasteBudget) refund(messages int) { w.surplus += float64(messages) }

const (
	maxCredit  = 4
	creditLife = 30 * time.Second
)

// credit is the hedges that a sole upstream has shown to be worth sending. It may be a
// ClusterIP with a dead backend, where several new flows in a row can lead nowhere.
type credit struct {
	hedges int
	until  time.Time
}

func (c *credit) left(now time.Time) bool { return c.hedges > 0 && now.Before(c.until) }

func (c *credit) renew(now time.Time) { *c = credit{hedges: maxCredit, until: now.Add(creditLife)} }
