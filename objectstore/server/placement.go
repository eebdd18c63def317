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

// A bucket gets so long for each step to its node, and so many tries, before it
// stays where it is.
const (
	placeLimit = 10 * time.Second
	placeTries = 3
)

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
	for try := 1; ; try++ {
		// An election at the last moment leaves it elsewhere.
		astray, err := p.moveToNode(ctx, cfg, n)
		if err != nil || !astray || try == placeTries {
			return err
		}
		if err := p.api.Do(ctx, "STREAM.UPDATE."+cfg.Name, wide, nil); err != nil {
			return err
		}
	}
}

// moveToNode shrinks a bucket to the nth of its nodes. It is astray if it ended
// up on another, and is still empty.
func (p *provisioner) moveToNode(ctx context.Context, cfg jetstream.StreamConfig, n int) (astray bool, err error) {
	var wanted string
	info, err := p.watchPlace(ctx, cfg.Name, func(cluster *jetstream.ClusterInfo) bool {
		nodes := []string{cluster.Leader}
		for _, peer := range cluster.Replicas {
			nodes = append(nodes, peer.Name)
		}
		slices.Sort(nodes)
		if wanted = nodes[n%len(nodes)]; wanted != cluster.Leader {
			// If this is refused, the next round asks again.
			_ = p.api.Do(ctx, "STREAM.LEADER.STEPDOWN."+cfg.Name, map[string]any{"placement": map[string]string{"preferred": wanted}}, nil)
		}
		return wanted == cluster.Leader
	})
	if err != nil || info != nil && info.Config.Replicas == 1 {
		return false, err
	}
	cfg.Replicas = 1
	if err := p.api.Do(ctx, "STREAM.UPDATE."+cfg.Name, cfg, nil); err != nil {
		return false, err
	}
	// A bucket that loses its node before it has shrunk never gets a leader again.
	info, err = p.watchPlace(ctx, cfg.Name, func(cluster *jetstream.ClusterInfo) bool { return len(cluster.Replicas) == 0 })
	return info != nil && info.Cluster != nil && info.Cluster.Leader != wanted && info.State.LastSeq == 0, err
}

// watchPlace describes a stream once NATS has finished changing its nodes and
// they are as wished. After placeLimit it returns nil.
func (p *provisioner) watchPlace(ctx context.Context, stream string, wished func(*jetstream.ClusterInfo) bool) (*jetstream.StreamInfo, error) {
	for deadline := time.Now().Add(placeLimit); time.Now().Before(deadline); {
		if info, err := p.api.Info(ctx, stream); err == nil && (info.Cluster == nil || info.Cluster.Desired == nil && wished(info.Cluster)) {
			return info, nil
		}
		if err := jsapi.Sleep(ctx, 50*time.Millisecond); err != nil {
			return nil, err
		}
	}
	return nil, nil
}
