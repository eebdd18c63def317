package provision

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// placeLimit is how long a bucket may take for each step to its node, before it
// stays where it is.
const placeLimit = 10 * time.Second

// createOnNode makes a local bucket on the nth node of a cluster. JetStream
// gives every new stream to the node with the most free storage and takes no
// node's name. So the bucket begins replicated, its leadership is moved, and it
// is then shrunk to its leader.
func (p *provisioner) createOnNode(ctx context.Context, cfg jetstream.StreamConfig, n int) error {
	wide := cfg
	wide.Replicas = p.Replicas
	switch err := p.create(ctx, wide); {
	case errors.Is(err, wire.ErrUnavailable):
		return err
	case err != nil:
		return p.create(ctx, cfg) // The account has no room for the detour.
	}
	return p.moveToNode(ctx, cfg, n)
}

func (p *provisioner) moveToNode(ctx context.Context, cfg jetstream.StreamConfig, n int) error {
	if err := p.awaitPlace(ctx, cfg.Name, func(cluster *jetstream.ClusterInfo) bool {
		nodes := []string{cluster.Leader}
		for _, peer := range cluster.Replicas {
			if peer.Name == cluster.Leader {
				return false // A leader that has just stepped down answers, and leaves itself out.
			}
			nodes = append(nodes, peer.Name)
		}
		slices.Sort(nodes)
		wanted := nodes[n%len(nodes)]
		if wanted != cluster.Leader {
			// If this is refused, the next round asks again.
			_ = p.api.Do(ctx, "STREAM.LEADER.STEPDOWN."+cfg.Name, map[string]any{"placement": map[string]string{"preferred": wanted}}, nil)
		}
		return wanted == cluster.Leader
	}); err != nil {
		return err
	}
	cfg.Replicas = 1
	if err := p.api.Do(ctx, "STREAM.UPDATE."+cfg.Name, cfg, nil); err != nil {
		return err
	}
	// A bucket that loses its node before it has shrunk never gets a leader again.
	return p.awaitPlace(ctx, cfg.Name, func(cluster *jetstream.ClusterInfo) bool { return len(cluster.Replicas) == 0 })
}

// awaitPlace waits, for placeLimit at most, until NATS has finished changing a
// stream's nodes and they are as wished.
func (p *provisioner) awaitPlace(ctx context.Context, stream string, wished func(*jetstream.ClusterInfo) bool) error {
	for deadline := time.Now().Add(placeLimit); time.Now().Before(deadline); {
		if info, err := p.api.Info(ctx, stream); err == nil && (info.Cluster == nil || info.Cluster.Desired == nil && wished(info.Cluster)) {
			break
		}
		if err := jsapi.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	return nil
}
