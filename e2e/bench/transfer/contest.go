package main

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/blobbus/blobbus/e2e/internal/proc"
	"github.com/blobbus/blobbus/e2e/internal/slowlink"
)

// A contest is one piece of work, done by Blobbus and by its peers in turns.
type contest struct {
	work   string
	site   site
	rounds int
	bytes  int // for a peer that is the link's rate
	ours   entrant
	peers  []peer
}

type peer struct {
	name    string
	entrant entrant // nil for the link's rate
}

// An entrant sets itself up on an installation of its own.
type entrant func(context.Context, *installation) (trial, error)

// A trial is one round. Only work is timed; the processor time also covers
// tidy, which includes whatever Blobbus defers.
type trial struct {
	prepare func() error
	work    func() (operations int, err error)
	tidy    func() error
	check   func() error
	figure  func() time.Duration // if set, it stands for the time that work took
}

// A result is what one entrant's rounds came to, for each operation.
type result struct {
	times  []time.Duration
	cpu    time.Duration
	memory int64
	failed error
}

type runner struct {
	*installation
	trial
	result
}

func (c contest) run(ctx context.Context) ([]row, error) {
	entrants := []entrant{c.ours}
	for _, p := range c.peers {
		entrants = append(entrants, p.entrant)
	}
	runners := make([]*runner, len(entrants))
	for i, enter := range entrants {
		if enter == nil {
			continue
		}
		in, err := c.site.start()
		if err != nil {
			return nil, err
		}
		defer in.close()
		runners[i] = &runner{installation: in}
		if runners[i].trial, err = enter(ctx, in); err != nil {
			return nil, err
		}
	}

	for round := range c.rounds + 1 {
		for turn := range runners {
			switch r := runners[(round+turn)%len(runners)]; {
			case r == nil || r.failed != nil:
			case round == 0:
				r.failed = r.warmUp()
			default:
				r.failed = r.round(false)
			}
		}
		if err := runners[0].failed; err != nil || ctx.Err() != nil {
			return nil, fmt.Errorf("round %d: %w", round, err)
		}
	}

	var rows []row
	for i, p := range c.peers {
		r := row{work: c.work, peer: p.name, ours: runners[0].finish()}
		if p.entrant == nil {
			r.theirs.times = []time.Duration{slowlink.Time(c.bytes)}
		} else {
			r.theirs = runners[i+1].finish()
		}
		rows = append(rows, r)
	}
	return rows, nil
}

// warmUp takes the client's memory in a first round, and goes on for a moment,
// until the processes' heaps have their size.
func (r *runner) warmUp() error {
	start := time.Now()
	err := r.round(true)
	for err == nil && time.Since(start) < 500*time.Millisecond {
		err = r.round(false)
	}
	r.times, r.cpu = nil, 0
	return err
}

func (r *runner) round(first bool) error {
	if err := maybe(r.prepare); err != nil {
		return err
	}
	var resident int64
	if first {
		runtime.GC()
		debug.FreeOSMemory()
		proc.ResetPeakRSS(os.Getpid())
		resident = proc.PeakRSS(os.Getpid())
	}
	cpu, start := r.cpuTime(), time.Now()
	operations, err := r.work()
	took := time.Since(start)
	if r.figure != nil {
		took = r.figure()
	}
	if err == nil {
		err = maybe(r.tidy)
	}
	cpu = r.cpuTime() - cpu
	if err != nil {
		return err
	}
	if first {
		r.memory = proc.PeakRSS(os.Getpid()) - resident
	} else {
		r.times = append(r.times, took/time.Duration(operations))
		r.cpu += cpu / time.Duration(operations)
	}
	return maybe(r.check)
}

func maybe(step func() error) error {
	if step == nil {
		return nil
	}
	return step()
}

func (r *runner) finish() result {
	res := r.result
	slices.Sort(res.times)
	res.cpu /= time.Duration(max(1, len(res.times)))
	for _, p := range r.Processes {
		res.memory += p.PeakRSS()
	}
	return res
}

func (r result) median() time.Duration { return r.times[len(r.times)/2] }

// spread is half the interquartile range, as a share of the median.
func (r result) spread() float64 {
	n := len(r.times)
	return float64(r.times[3*n/4]-r.times[n/4]) / 2 / float64(r.median())
}
