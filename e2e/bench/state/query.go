package main

import (
	"slices"

	"github.com/blobbus/blobbus/cachenode/state"
	"github.com/blobbus/blobbus/e2e/examples/auctions/nexmark"
)

// queryWork is the query of the auctions example. With byID the peer uses what
// a general join cannot know, that auctions are unique, and gets one by its ID
// instead of scanning for it.
func queryWork(size size, skewed, byID bool) work {
	events := slices.Collect(nexmark.Generate(size.keys, size.steps, skewed))
	build := func(add func(nexmark.Event) error, totals func() (map[int]nexmark.Total, error)) program {
		return program{
			load:   func(i int) error { return add(events[i]) },
			step:   func(i int) error { return add(events[size.keys+i]) },
			settle: func() error { _, err := totals(); return err },
			result: func() (any, error) { return totals() },
		}
	}
	return work{
		want: nexmark.Expected(slices.Values(events)),
		ours: func(s *state.Store) (program, error) {
			q, err := nexmark.NewQuery(s)
			return build(q.Add, q.Totals), err
		},
		peer: func(p *plain) program {
			q := &plainQuery{plain: p, byID: byID}
			return build(q.add, q.totals)
		},
	}
}

type plainQuery struct {
	*plain
	byID bool
	rows uint64
}

func (q *plainQuery) add(e nexmark.Event) error {
	q.rows++
	if e.Auction != nil {
		return q.addAuction(e.Auction)
	}
	if err := q.set(q.key('b', e.Bid.Auction, q.rows), e.Bid); err != nil {
		return err
	}
	withAuction := func(data []byte) error {
		var auction nexmark.Auction
		if err := q.decode(data, &auction); err != nil {
			return err
		}
		return q.match(&auction, e.Bid)
	}
	if q.byID {
		_, err := q.read(q.key('a', e.Bid.Auction), withAuction)
		return err
	}
	return q.scan('a', e.Bid.Auction, withAuction)
}

func (q *plainQuery) addAuction(auction *nexmark.Auction) error {
	key := q.key('a', auction.ID, q.rows)
	if q.byID {
		key = q.key('a', auction.ID)
	}
	if err := q.set(key, auction); err != nil {
		return err
	}
	return q.scan('b', auction.ID, func(data []byte) error {
		var bid nexmark.Bid
		if err := q.decode(data, &bid); err != nil {
			return err
		}
		return q.match(auction, &bid)
	})
}

func (q *plainQuery) match(auction *nexmark.Auction, bid *nexmark.Bid) error {
	if bid.Time < auction.Start || bid.Time > auction.End {
		return nil
	}
	var best int64
	found, err := q.get(q.key('p', auction.ID), &best)
	if err != nil || bid.Price <= best {
		return err
	}
	var total nexmark.Total
	if _, err := q.get(q.key('t', uint64(auction.Category)), &total); err != nil {
		return err
	}
	total.Prices += bid.Price - best
	if !found {
		total.Auctions++
	}
	if err := q.set(q.key('t', uint64(auction.Category)), &total); err != nil {
		return err
	}
	return q.set(q.key('p', auction.ID), bid.Price)
}

func (q *plainQuery) totals() (map[int]nexmark.Total, error) {
	totals := map[int]nexmark.Total{}
	for category := range 100 {
		var total nexmark.Total
		found, err := q.get(q.key('t', uint64(category)), &total)
		if err != nil {
			return nil, err
		}
		if found {
			totals[category] = total
		}
	}
	return totals, nil
}
