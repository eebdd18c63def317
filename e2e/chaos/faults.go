package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
)

// The faults.
const (
	killed = "killed"
	paused = "paused"
	cutOff = "cut off"
	wiped  = "wiped"
)

// calmOps is how many operations must succeed between two storms. Without a
// calm, most faults would hit a load that has stalled already.
const calmOps = 100

// A tally counts faults by the kind of victim and of fault.
type tally struct {
	counts  map[[2]string]int
	damages int // to the ledger
	total   int
}

// A blow is one fault of a storm.
type blow struct {
	kind, victim, fault string
	after, length       time.Duration
	deal                func(ctx context.Context, length time.Duration) error
}

// injectFaults runs storms of overlapping faults, and returns with everything
// running again.
func (s *site) injectFaults(ctx context.Context) (*tally, error) {
	t, dice := &tally{counts: map[[2]string]int{}}, newDice(s.seed, "faults")
	for storm := 0; t.total < s.faults; storm++ {
		if err := s.awaitCalm(ctx); err != nil {
			return nil, err
		}
		var group errgroup.Group
		for _, b := range s.planStorm(storm, dice) {
			t.counts[[2]string{b.kind, b.fault}]++
			t.total++
			number := t.total
			group.Go(func() error {
				if err := sleep(ctx, b.after); err != nil {
					return err
				}
				s.logf("fault %d, for %s: %s is %s", number, b.length, b.victim, b.fault)
				return b.deal(ctx, b.length)
			})
		}
		if err := group.Wait(); err != nil {
			return nil, err
		}
		if s.damage {
			t.damages++
			t.total++
			if err := s.damageLedger(ctx, storm, dice); err != nil {
				return nil, err
			}
		}
	}
	return t, nil
}

// awaitCalm also shows that the installation recovers by itself.
func (s *site) awaitCalm(ctx context.Context) error {
	before := s.journal.succeeded()
	if err := await(ctx, recoveryLimit, func() error {
		if n := s.journal.succeeded() - before; n < calmOps {
			return fmt.Errorf("the load has stalled: only %d operations succeeded", n)
		}
		return nil
	}); err != nil {
		return err
	}
	return s.awaitHealth(ctx)
}

// planStorm hits any number of BlobServers and clients. Every other storm also
// hits one node, which is as many as three replicas allow.
func (s *site) planStorm(storm int, dice *rand.Rand) (blows []blow) {
	if storm%2 == 0 {
		blows = append(blows, s.nodeBlow([]string{wiped, cutOff, paused, killed}[storm/2%4], dice))
	}
	for _, m := range slices.Concat(s.servers, s.clients) {
		if dice.IntN(5) < 2 {
			continue
		}
		kind, fault, reset := "client", []string{killed, paused, cutOff}[dice.IntN(3)], dice.IntN(2) == 0
		if slices.Contains(s.servers, m) {
			kind = "BlobServer"
		}
		blows = append(blows, blow{kind, m.name, fault, upTo(dice, s.longest/6), upTo(dice, s.longest*2/3), func(ctx context.Context, length time.Duration) error {
			return m.suffer(ctx, fault, length, m.links, reset)
		}})
	}
	return blows
}

func (s *site) nodeBlow(fault string, dice *rand.Rand) blow {
	n, reset := s.nodes[dice.IntN(nodeCount)], dice.IntN(2) == 0
	victim, links := n.name, slices.Concat(n.routes, n.doors)
	if fault == cutOff && dice.IntN(2) == 0 {
		// It goes on answering its clients from what it knows.
		victim, links = n.name+", with its clients,", n.routes
	}
	return blow{"NATS node", victim, fault, upTo(dice, s.longest/12), upTo(dice, s.longest), func(ctx context.Context, length time.Duration) (err error) {
		if fault == paused || fault == cutOff {
			return n.suffer(ctx, fault, length, links, reset)
		}
		if n.kill(); fault == wiped {
			err = os.RemoveAll(n.dir)
		}
		return errors.Join(err, sleep(ctx, length), n.start())
	}}
}

// suffer makes one fault and, after a while, undoes it.
func (m *member) suffer(ctx context.Context, fault string, length time.Duration, links []*link, reset bool) error {
	switch fault {
	case killed:
		m.kill()
		return errors.Join(sleep(ctx, length), m.start())
	case paused:
		if err := errors.Join(pause(m.cmd.Process), sleep(ctx, length), resume(m.cmd.Process)); err != nil {
			return fmt.Errorf("pause %s: %w", m.name, err)
		}
		return nil
	}
	for _, l := range links {
		l.cut()
		defer l.heal(reset)
	}
	return sleep(ctx, length)
}

func upTo(dice *rand.Rand, most time.Duration) time.Duration {
	return time.Duration(dice.Float64() * float64(most)).Round(10 * time.Millisecond)
}
