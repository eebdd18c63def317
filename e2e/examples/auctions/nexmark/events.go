// Package nexmark is a query shaped like query 4 of the Nexmark benchmark, the
// average winning price in each category of auction, and events to run it on.
package nexmark

import (
	"iter"
	"math/rand/v2"
)

// An Auction takes bids from Start to End.
type Auction struct {
	ID       uint64 `msgpack:"id"`
	Category int    `msgpack:"cat"`
	Start    int64  `msgpack:"start"`
	End      int64  `msgpack:"end"`
	Item     string `msgpack:"item"`
}

// A Bid may arrive before its auction, and counts only if made while it is open.
type Bid struct {
	Auction uint64 `msgpack:"id"`
	Price   int64  `msgpack:"price"`
	Time    int64  `msgpack:"time"`
	Note    string `msgpack:"note"`
}

// An Event has either an auction or a bid.
type Event struct {
	Auction *Auction `msgpack:"auction,omitempty"`
	Bid     *Bid     `msgpack:"bid,omitempty"`
}

// Keys draws keys below n, uniformly or by Zipf's law with exponent 1.1. The
// hot keys are scattered over the range.
func Keys(random *rand.Rand, n int, skewed bool) func() uint64 {
	if !skewed {
		return func() uint64 { return random.Uint64N(uint64(n)) }
	}
	zipf := rand.NewZipf(random, 1.1, 1, uint64(n-1))
	const prime = 2654435761
	return func() uint64 { return (zipf.Uint64() + 1) * prime % uint64(n) }
}

// Texts draws texts of random letters.
func Texts(random *rand.Rand) func(length int) string {
	letters := make([]byte, 1<<20)
	for i := range letters {
		letters[i] = 'a' + byte(random.IntN(26))
	}
	text := string(letters)
	return func(length int) string {
		at := random.IntN(len(text) - length)
		return text[at : at+length]
	}
}

// Generate yields the same events every time: first the opening auctions, then
// more events, of which 3 in 49 are auctions and the rest bids. One bid in 50
// is for an auction about to open, and the others are for the opening ones.
func Generate(opening, more int, skewed bool) iter.Seq[Event] {
	return func(yield func(Event) bool) {
		random := rand.New(rand.NewPCG(4, 4))
		key, text := Keys(random, opening, skewed), Texts(random)
		var nextID uint64
		for i := range opening + more {
			var e Event
			if now := int64(i); i < opening || i%49 < 3 {
				end := now + random.Int64N(int64(4*(opening+more)))
				e.Auction = &Auction{ID: nextID, Category: 10 + random.IntN(5), Start: now - 100, End: end, Item: text(200)}
				nextID++
			} else {
				e.Bid = &Bid{Auction: key(), Price: 100 + random.Int64N(1_000_000), Time: now, Note: text(64)}
				if random.IntN(50) == 0 {
					e.Bid.Auction = nextID + random.Uint64N(10)
				}
			}
			if !yield(e) {
				return
			}
		}
	}
}

// Expected answers the query in memory, to check other answers against.
func Expected(events iter.Seq[Event]) map[int]Total {
	var auctions []*Auction
	bids := map[uint64][]*Bid{}
	for e := range events {
		if e.Auction != nil {
			auctions = append(auctions, e.Auction)
		} else {
			bids[e.Bid.Auction] = append(bids[e.Bid.Auction], e.Bid)
		}
	}
	totals := map[int]Total{}
	for _, a := range auctions {
		var best int64
		for _, b := range bids[a.ID] {
			if a.Start <= b.Time && b.Time <= a.End {
				best = max(best, b.Price)
			}
		}
		if best > 0 {
			t := totals[a.Category]
			totals[a.Category] = Total{Prices: t.Prices + best, Auctions: t.Auctions + 1}
		}
	}
	return totals
}
