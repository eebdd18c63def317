package nexmark

import (
	"errors"

	"github.com/blobbus/blobbus/cachenode/state"
)

// A Total is the sum of the winning prices of some auctions.
type Total struct {
	Prices   int64 `msgpack:"prices"`
	Auctions int64 `msgpack:"auctions"`
}

// Plus adds two totals.
func (t Total) Plus(u Total) Total {
	return Total{Prices: t.Prices + u.Prices, Auctions: t.Auctions + u.Auctions}
}

// A Query joins auctions with their bids, keeps the best price of each
// auction, and totals those by category.
type Query struct {
	join   *state.Join[uint64, Auction, Bid]
	best   *state.Value[uint64, int64]
	totals *state.Reducing[int, Total]
}

// NewQuery declares the query's states in store.
func NewQuery(store *state.Store) (q *Query, err error) {
	q = &Query{}
	if q.join, err = state.NewJoin(store, "auctions and bids", q.match); err != nil {
		return nil, err
	}
	if q.best, err = state.NewValue[uint64, int64](store, "best price"); err != nil {
		return nil, err
	}
	if q.totals, err = state.NewReducing[int](store, "category totals", Total.Plus); err != nil {
		return nil, err
	}
	return q, nil
}

// Add takes the next event.
func (q *Query) Add(e Event) error {
	switch {
	case e.Auction != nil:
		return q.join.AddLeft(e.Auction.ID, *e.Auction)
	case e.Bid != nil:
		return q.join.AddRight(e.Bid.Auction, *e.Bid)
	}
	return errors.New("the event is neither an auction nor a bid")
}

func (q *Query) match(id uint64, auction Auction, bid Bid) error {
	if bid.Time < auction.Start || bid.Time > auction.End {
		return nil
	}
	best, found, err := q.best.Get(id)
	if err != nil || bid.Price <= best {
		return err
	}
	change := Total{Prices: bid.Price - best}
	if !found {
		change.Auctions = 1
	}
	if err := q.totals.Add(auction.Category, change); err != nil {
		return err
	}
	return q.best.Set(id, bid.Price)
}

// Totals returns the answer so far, by category.
func (q *Query) Totals() (map[int]Total, error) {
	if err := q.join.Flush(); err != nil {
		return nil, err
	}
	totals := map[int]Total{}
	for category, err := range q.totals.Keys() {
		if err != nil {
			return nil, err
		}
		if totals[category], _, err = q.totals.Get(category); err != nil {
			return nil, err
		}
	}
	return totals, nil
}
