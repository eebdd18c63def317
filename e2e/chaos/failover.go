package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/objectstore/server"
)

const probes = 20

// A death is a way to lose a process. A frozen one stands for a machine that
// goes without closing its connections.
type death struct {
	title        string
	node, frozen bool
}

var deaths = []death{
	{"The housekeeping BlobServer is killed", false, false},
	{"The housekeeping BlobServer freezes", false, true},
	{"The NATS leader of the ledger is killed", true, false},
	{"The NATS leader of the ledger freezes", true, true},
}

// delays are the times from a death until calls, puts and housekeeping work.
type delays [3][]time.Duration

// measureFailover uses a BlobServer's default settings, and no other load.
func measureFailover(ctx context.Context, cfg settings, w io.Writer) error {
	s, err := openSite(ctx, cfg, server.Config{})
	if err != nil {
		return err
	}
	defer s.close()
	fmt.Fprintln(w, "| Fault | Calls are served again | Durable puts succeed again | Housekeeping resumes |\n|---|---|---|---|")
	for _, d := range deaths {
		var columns delays
		for range cfg.failovers {
			times, err := s.failOver(ctx, d)
			if err != nil {
				return fmt.Errorf("%s: %w", d.title, err)
			}
			for i, t := range times {
				columns[i] = append(columns[i], t...)
			}
		}
		fmt.Fprintf(w, "| %s |", d.title)
		for _, times := range columns {
			slices.Sort(times)
			fmt.Fprintf(w, " %.2f s (worst %.2f) |", times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
		}
		fmt.Fprintln(w)
	}
	return nil
}

// failOver measures one death, and starts the victim again.
func (s *site) failOver(ctx context.Context, d death) (times delays, err error) {
	if err := s.awaitHealth(ctx); err != nil {
		return times, err
	}
	replicas, err := s.nodes[0].replicas(ctx)
	if err != nil {
		return times, err
	}
	ledger := replicas[slices.IndexFunc(replicas, func(r replica) bool { return r.Name == ledgerStream })]
	leader := slices.IndexFunc(s.nodes, func(n *node) bool { return n.name == ledger.Cluster.Leader })
	// The prober's own node stays up.
	nc, err := connect([]string{s.direct[(leader+1)%nodeCount]})
	if err != nil {
		return times, err
	}
	defer nc.Close()
	blobs, err := objectstore.New(nc)
	if err != nil {
		return times, err
	}
	p := &prober{blobs: blobs}
	if err := p.prepare(ctx); err != nil {
		return times, err
	}

	victim, kill := s.nodes[leader].member, s.nodes[leader].kill
	if !d.node {
		if victim, err = s.housekeeper(ctx, blobs); err != nil {
			return times, err
		}
		kill = victim.kill
	}
	// This runs out just after the death, and only housekeeping deletes it.
	due, err := p.expiring(ctx)
	if err != nil {
		return times, err
	}
	if p.died = time.Now(); !d.frozen {
		kill()
	} else if err := pause(victim.cmd.Process); err != nil {
		return times, err
	}
	times, err = p.watch(ctx, due)
	kill()
	return times, errors.Join(err, victim.start())
}

// housekeeper finds the process that logs under the housekeeper's id.
func (s *site) housekeeper(ctx context.Context, blobs *objectstore.Client) (*member, error) {
	status, err := blobs.Status(ctx)
	if err != nil {
		return nil, err
	}
	for _, m := range s.servers {
		if log, _ := os.ReadFile(m.log); status.Housekeeper != "" && strings.Contains(string(log), "server="+status.Housekeeper) {
			return m, nil
		}
	}
	return nil, fmt.Errorf("no BlobServer is the housekeeper %q", status.Housekeeper)
}

// A prober is the client that times a failover.
type prober struct {
	blobs *objectstore.Client
	key   objectstore.Key // of a blob to hold
	died  time.Time
}

// prepare returns once housekeeping is seen to work.
func (p *prober) prepare(ctx context.Context) error {
	return await(ctx, recoveryLimit, func() error {
		info, err := p.blobs.PutBytes(ctx, sharedJob, content(0).bytes())
		if p.key = info.Key; err != nil {
			return err
		}
		due, err := p.expiring(ctx)
		if err != nil {
			return err
		}
		return p.awaitSweep(ctx, due)
	})
}

func (p *prober) expiring(ctx context.Context) (objectstore.Key, error) {
	info, err := p.blobs.PutBytes(ctx, sharedJob, []byte("due"), objectstore.WithKind(objectstore.Message), objectstore.WithTTL(200*time.Millisecond))
	return info.Key, err
}

func (p *prober) awaitSweep(ctx context.Context, key objectstore.Key) error {
	return await(ctx, recoveryLimit, func() error {
		ctx, cancel := context.WithTimeout(ctx, 250*time.Millisecond)
		defer cancel()
		if _, err := p.blobs.Stat(ctx, key); !errors.Is(err, objectstore.ErrNotFound) {
			return errors.New("a blob whose hold ran out has not been deleted")
		}
		return nil
	})
}

func (p *prober) watch(ctx context.Context, due objectstore.Key) (times delays, err error) {
	var errs [3]error
	var watching sync.WaitGroup
	watching.Go(func() {
		times[0], errs[0] = p.recovery(ctx, func(n int) error {
			_, err := p.blobs.Hold(ctx, p.key, fmt.Sprint("probe-", n), objectstore.WithTTL(time.Second))
			return err
		})
	})
	watching.Go(func() {
		times[1], errs[1] = p.recovery(ctx, func(n int) error {
			_, err := p.blobs.PutBytes(ctx, sharedJob, fmt.Append(nil, p.died, n))
			return err
		})
	})
	errs[2] = p.awaitSweep(ctx, due)
	times[2] = []time.Duration{time.Since(p.died)}
	watching.Wait()
	return times, errors.Join(errs[:]...)
}

// recovery makes several calls at the moment of the death, so that some go to
// the dead process if any can, and repeats one that fails. It returns how long
// after the death each succeeded.
func (p *prober) recovery(ctx context.Context, call func(n int) error) ([]time.Duration, error) {
	times, errs := make([]time.Duration, probes), make([]error, probes)
	var calling sync.WaitGroup
	for n := range probes {
		calling.Go(func() {
			errs[n] = await(ctx, recoveryLimit, func() error { return call(n) })
			times[n] = time.Since(p.died)
		})
	}
	calling.Wait()
	return times, errors.Join(errs...)
}
