package server

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// placeLimit is how long a bucket may take to reach its node before it stays
// where it is.
const placeLimit = 10 * time.Second

// createOnNode makes a local bucket on the nth node of a cluster. JetStream
// gives every new stream to the node with the most free storage and takes no
// node's name. So the bucket begins replicated, its leadership is moved, and it
// is then shrunk to its leader.
func (p *provisioner) createOnNode(ctx context.Context, cfg jetstream.StreamConfig, n int) error {
	wide := cfg
	wide.Replicas = p.replicas
	switch err := p.create(ctx, wide); {
	case errors.Is(err, wire.ErrUnavailable):
		return err
	case err != nil:
		return p.create(ctx, cfg) // The account has no room for the detour.
	}
	return p.moveToNode(ctx, cfg, n)
}

func (p *provisioner) moveToNode(ctx context.Context, cfg jetstream.StreamConfig, n int) error {
	for deadline := time.Now().Add(placeLimit); time.Now().Before(deadline); {
		info, err := p.api.Info(ctx, cfg.Name)
		if err == nil && (info.Config.Replicas == 1 || info.Cluster == nil) {
			return nil
		}
		if err == nil {
			nodes := []string{info.Cluster.Leader}
			for _, peer := range info.Cluster.Replicas {
				nodes = append(nodes, peer.Name)
			}
			slices.Sort(nodes)
			wanted := nodes[n%len(nodes)]
			if wanted == info.Cluster.Leader {
				break
			}
			// If this is refused, the next round asks again.
			_ = p.api.Do(ctx, "STREAM.LEADER.STEPDOWN."+cfg.Name, map[string]any{"placement": map[string]string{"preferred": wanted}}, nil)
		}
		if err := jsapi.Sleep(ctx, 50*time.Millisecond); err != nil {
			return err
		}
	}
	cfg.Replicas = 1
	return p.api.Do(ctx, "STREAM.UPDATE."+cfg.Name, cfg, nil)
}
