package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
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

// nodeShare is how many faults are asked for for each that hits a node.
const nodeShare = 6

// A tally counts faults by the kind of victim and of fault.
type tally struct {
	mu     sync.Mutex
	counts map[[2]string]int
	total  int
}

func (t *tally) add(victim, fault string) int {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.counts[[2]string{victim, fault}]++
	t.total++
	return t.total
}

func (t *tally) sum() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.total
}

// injectFaults breaks one node at a time, which is what three replicas allow.
// Meanwhile each BlobServer and client fails on a schedule of its own, so all
// of them may be down at once. It returns with everything running again.
func (s *site) injectFaults(ctx context.Context) (*tally, error) {
	t := &tally{counts: map[[2]string]int{}}
	group, ctx := errgroup.WithContext(ctx)
	nodesDone, finishNodes := context.WithCancel(context.Background())
	group.Go(func() error {
		defer finishNodes()
		return s.troubleNodes(ctx, t)
	})
	for kind, members := range map[string][]*member{"BlobServer": s.servers, "client": s.clients} {
		for _, m := range members {
			group.Go(func() error {
				dice := newDice(s.seed, m.name)
				for {
					err := sleep(ctx, upTo(dice, 3*s.longest/2))
					if err != nil || nodesDone.Err() != nil && t.sum() >= s.faults {
						return err
					}
					fault, length := []string{killed, paused, cutOff}[dice.IntN(3)], upTo(dice, s.longest*2/3)
					s.logf("%3d  %s is %s for %s", t.add(kind, fault), m.name, fault, length)
					if err := m.suffer(ctx, fault, length, m.links, dice.IntN(2) == 0); err != nil {
						return err
					}
				}
			})
		}
	}
	return t, group.Wait()
}

func (s *site) troubleNodes(ctx context.Context, t *tally) error {
	dice := newDice(s.seed, "nodes")
	for i := range max(1, s.faults/nodeShare) {
		n, fault, length := s.nodes[dice.IntN(nodeCount)], []string{wiped, cutOff, paused, killed}[i%4], upTo(dice, s.longest)
		// A node that keeps its clients goes on answering them from what it knows.
		links, how := n.routes, ""
		if dice.IntN(2) == 0 {
			links = slices.Concat(n.routes, n.doors)
		} else if fault == cutOff {
			how = ", but not from its clients"
		}
		s.logf("%3d  %s is %s for %s%s", t.add("NATS node", fault), n.name, fault, length, how)
		var err error
		switch reset := dice.IntN(2) == 0; fault {
		case killed, wiped:
			if n.kill(); fault == wiped {
				err = os.RemoveAll(n.dir)
			}
			err = errors.Join(err, sleep(ctx, length), n.start())
		default:
			err = n.suffer(ctx, fault, length, links, reset)
		}
		// The cluster takes a moment to notice that it is not well.
		if err = errors.Join(err, sleep(ctx, s.longest/4)); err != nil {
			return err
		}
		if err := await(ctx, recoveryLimit, func() error { return s.clusterHealth(ctx) }); err != nil {
			return fmt.Errorf("the cluster did not recover: %w", err)
		}
	}
	return nil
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
