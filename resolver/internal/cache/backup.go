package cache

import (
	"time"

	"github.com/miekg/dns"

	"github.com/keeldns/keeldns/resolver/internal/wire"
)

// A backup's answer is kept beside the first server's, under a key that no client can ask for.
const (
	// BackupTTL is the most seconds that it is kept.
	BackupTTL = 5
	backupBit = 1 << 7
	// RecentAnswer is how long after it expires the first server's answer may still be put
	// before a backup's different one.
	RecentAnswer = 5 * time.Minute
)

func backupKey(buf *[wire.MaxKey]byte, key []byte) []byte {
	k := buf[:copy(buf[:], key)]
	k[len(k)-1] |= backupBit
	return k
}

// StoreBackup keeps a backup's answer briefly, and returns the TTL to serve it with.
// It is never served stale, and disproves nothing.
func (c *Cache) StoreBackup(key wire.Key, a *wire.Answer, now time.Duration) uint32 {
	var buf [wire.MaxKey]byte
	k := backupKey(&buf, []byte(key))
	e := c.newEntry(k, a)
	ttl := min(c.lifetime(a), BackupTTL)
	if !c.enabled(e) || ttl == 0 {
		return ttl
	}
	e.ttl = ttl
	e.expires = now + time.Duration(ttl)*time.Second
	c.lastBackup.Store(int64(now))

	defer c.fitBudget(now)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.put(e, c.find(k, e.hash), now)
	return ttl
}

// OrBackup returns what a backup has said for key since the first server was last back,
// in the place of own, which is what [Cache.Lookup] had if that was not fresh.
func (c *Cache) OrBackup(own Hit, key []byte, firstBack, now time.Duration) Hit {
	if time.Duration(c.lastBackup.Load()) <= firstBack {
		return own
	}
	var buf [wire.MaxKey]byte
	e := c.find(backupKey(&buf, key), c.hash(wire.KeyName(key)))
	switch {
	case e == nil || e.fetched() <= firstBack:
		return own
	case now >= e.expires:
		own.Verify = true // or clients would get the two servers' answers in turn
		own.Refresh = false
		return own
	}
	return Hit{Answer: &e.answer, Class: e.class, TTL: uint32((e.expires - now + time.Second - 1) / time.Second)}
}

// dropBackup removes a backup's answer for key. It needs c.mu.
func (c *Cache) dropBackup(key []byte, hash uint32) {
	if c.lastBackup.Load() == 0 {
		return
	}
	var buf [wire.MaxKey]byte
	if e := c.find(backupKey(&buf, key), hash); e != nil {
		c.remove(e)
	}
}

// Previous is what the first server last answered for a key.
type Previous struct {
	Hit
	Took time.Duration
	// Recent means that the name existed, and no longer ago than [RecentAnswer] allows.
	Recent bool
}

// Previous finds records however old, and a denial if it is recent: a backup that does not
// know a zone would confirm that of any name made since. Its Answer is nil if there is none,
// or if the first server has since disproved it.
func (c *Cache) Previous(key []byte, now time.Duration) Previous {
	e := c.find(key, c.hash(wire.KeyName(key)))
	if e == nil || e.staleUntil.Load() == 0 {
		return Previous{}
	}
	recent := now < e.expires+RecentAnswer
	if !recent && e.answer.Kind != wire.Success {
		return Previous{}
	}
	return Previous{
		Hit:    Hit{Answer: &e.answer, Class: e.class, TTL: c.staleTTL(e), Stale: true, Rotate: e.order == rotating},
		Took:   time.Duration(e.took) * tookStep,
		Recent: recent && e.answer.Rcode() == dns.RcodeSuccess,
	}
}
