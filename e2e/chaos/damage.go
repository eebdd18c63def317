package main

import (
	"bytes"
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// A damage is one way for the ledger to lose entries.
type damage struct {
	name string
	deal func(s *site, ctx context.Context, dice *rand.Rand) error
}

var damages = []damage{
	{"purged", purgeLedger(">")},
	{"deleted", (*site).deleteLedger},
	{"robbed of its leases", purgeLedger("lease.>")},
	{"robbed of its records", purgeLedger("blob.>")},
	{"cut short on one replica", editLedger(1, truncate)},
	{"robbed of its manifests", purgeLedger("manifest.>")},
	{"given a flipped byte on one replica", editLedger(1, flipRecord)},
	{"cut short on every replica", editEveryReplica(truncate)},
	{"given a flipped byte on every replica", editEveryReplica(flipRecord)},
}

// damageLedger deals the nth damage, on a cluster that is otherwise healthy.
func (s *site) damageLedger(ctx context.Context, n int, dice *rand.Rand) error {
	if err := s.awaitHealth(ctx); err != nil {
		return err
	}
	d := damages[n%len(damages)]
	s.logf("the ledger is %s", d.name)
	return d.deal(s, ctx, dice)
}

func (s *site) withJetStream(ctx context.Context, do func(jetstream.JetStream) error) error {
	return await(ctx, recoveryLimit, func() error {
		nc, err := connect(s.direct)
		if err != nil {
			return err
		}
		defer nc.Close()
		js, err := jetstream.New(nc)
		if err != nil {
			return err
		}
		return do(js)
	})
}

func purgeLedger(keys string) func(*site, context.Context, *rand.Rand) error {
	return func(s *site, ctx context.Context, _ *rand.Rand) error {
		return s.withJetStream(ctx, func(js jetstream.JetStream) error {
			ledger, err := js.Stream(ctx, ledgerStream)
			if err != nil {
				return err
			}
			return ledger.Purge(ctx, jetstream.WithPurgeSubject(ledgerPrefix+keys))
		})
	}
}

// deleteLedger also does what the error message then tells an operator to do.
func (s *site) deleteLedger(ctx context.Context, _ *rand.Rand) error {
	err := s.withJetStream(ctx, func(js jetstream.JetStream) error {
		if err := js.DeleteStream(ctx, ledgerStream); !errors.Is(err, jetstream.ErrStreamNotFound) {
			return err
		}
		return nil
	})
	return errors.Join(err, s.servers[0].suffer(ctx, killed, 2*time.Second, nil, false))
}

// editLedger changes the ledger's newest file on some nodes, while they are down.
func editLedger(replicas int, edit func(block []byte, dice *rand.Rand) []byte) func(*site, context.Context, *rand.Rand) error {
	return func(s *site, _ context.Context, dice *rand.Rand) (err error) {
		victims := dice.Perm(nodeCount)[:replicas]
		for _, i := range victims {
			s.nodes[i].kill()
		}
		for _, i := range victims {
			blocks, _ := filepath.Glob(filepath.Join(s.nodes[i].dir, "jetstream", "*", "streams", ledgerStream, "msgs", "*.blk"))
			if len(blocks) == 0 {
				return errors.New("the ledger has no file on " + s.nodes[i].name)
			}
			path := blocks[len(blocks)-1]
			block, readErr := os.ReadFile(path)
			err = errors.Join(err, readErr, os.WriteFile(path, edit(block, dice), 0o600), s.nodes[i].start())
		}
		return err
	}
}

// editEveryReplica can leave every replica behind its own Raft snapshot. Each then
// waits to catch up from a leader, and none can become one. It does what the manual
// tells an operator to do in that case.
func editEveryReplica(edit func(block []byte, dice *rand.Rand) []byte) func(*site, context.Context, *rand.Rand) error {
	return func(s *site, ctx context.Context, dice *rand.Rand) error {
		if err := editLedger(nodeCount, edit)(s, ctx, dice); err != nil {
			return err
		}
		if await(ctx, recoveryLimit/2, func() error { return s.clusterHealth(ctx) }) == nil {
			return nil
		}
		s.logf("the ledger has found no leader, and is deleted")
		return s.deleteLedger(ctx, dice)
	}
}

func truncate(block []byte, dice *rand.Rand) []byte { return block[:dice.IntN(len(block)+1)] }

// flipRecord damages the latest record in a file.
func flipRecord(block []byte, _ *rand.Rand) []byte {
	if at := bytes.LastIndex(block, []byte("digest")); at >= 0 {
		block[at+10] ^= 0xFF
	}
	return block
}

// checkForDamage makes sure that damage is reported if, and only if, there was some.
func (c checker) checkForDamage(ctx context.Context) error {
	errUnreported := errors.New("the damage to the ledger is not reported")
	err := await(ctx, c.patience, func() error {
		status, err := c.blobs.Status(ctx)
		switch {
		case err != nil:
			return err
		case c.damage && status.Damage == nil:
			return errUnreported
		case !c.damage && status.Damage != nil:
			c.v.misreported = append(c.v.misreported, "a sound ledger is said to be damaged: "+status.Damage.Cause)
		}
		return nil
	})
	if errors.Is(err, errUnreported) {
		c.v.misreported, err = append(c.v.misreported, err.Error()), nil
	}
	return err
}
