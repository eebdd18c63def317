package provision

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// formatKey, in a stream's metadata, gives the version of all it holds.
const formatKey = "blobbus.format"

func listStreams(ctx context.Context, api *jsapi.API) (names []string, err error) {
	for {
		var page struct {
			Total   int      `json:"total"`
			Streams []string `json:"streams"`
		}
		if err := api.Do(ctx, "STREAM.NAMES", map[string]int{"offset": len(names)}, &page); err != nil {
			return nil, err
		}
		if names = append(names, page.Streams...); len(names) >= page.Total || len(page.Streams) == 0 {
			return names, nil
		}
	}
}

// create makes a stream. One that another BlobServer has just made will do.
func (p *provisioner) create(ctx context.Context, cfg jetstream.StreamConfig) error {
	return p.explain(cfg, p.api.Create(ctx, cfg))
}

// update changes a stream, and then creates it again with its new configuration.
//
// The second step changes nothing, but protects the stream on nats-server
// 2.11.17. When a node of that version restarts, it replays the cluster's recent
// changes and forgets any stream whose last change is an update that follows
// its creation. Thirty seconds later it deletes that stream's data as orphaned.
func (p *provisioner) update(ctx context.Context, cfg jetstream.StreamConfig) error {
	if err := p.api.Do(ctx, "STREAM.UPDATE."+cfg.Name, cfg, nil); err != nil {
		return p.explain(cfg, err)
	}
	if err := p.api.Create(ctx, cfg); err != nil {
		p.log.Debug("could not confirm an updated stream", "stream", cfg.Name, "error", err)
	}
	return nil
}

// explain says what NATS would need in order to accept a stream that it refused.
func (p *provisioner) explain(cfg jetstream.StreamConfig, err error) error {
	limits := p.account.describe(cfg.Replicas)
	switch {
	case err == nil:
		return nil
	case jsapi.HasCode(err, jsapi.CodeNameInUse):
		return bus.Errorf(wire.ErrUnavailable, "another BlobServer is making stream %s", cfg.Name)
	case jsapi.HasCode(err, jsapi.CodeNoTier):
		return noTier(cfg.Replicas)
	case jsapi.HasCode(err, jsapi.CodeTooManyStreams):
		return bus.Errorf(wire.ErrFull, "%s allows no more streams, and Blobbus needs %s: raise its max_streams, or delete other streams", limits, cfg.Name)
	case jsapi.HasCode(err, jsapi.CodeStreamTooLarge):
		return bus.Errorf(wire.ErrFull, "%s allows no stream of %d bytes, as %s would be: lower the quota, or raise the account's limit for one stream", limits, cfg.MaxBytes, cfg.Name)
	case errors.Is(err, wire.ErrFull), jsapi.HasCode(err, jsapi.CodeNoPeers) && strings.Contains(err.Error(), "insufficient storage"):
		return bus.Errorf(wire.ErrFull, "there is no room for stream %s, which reserves %d bytes of %s storage: lower the quota, or raise the limit of %s or of its servers",
			cfg.Name, max(0, cfg.MaxBytes), strings.ToLower(cfg.Storage.String()), limits)
	case jsapi.HasCode(err, jsapi.CodeNoPeers):
		return bus.Errorf(wire.ErrUnavailable, "the cluster cannot place %d replicas: start more nodes, or ask for fewer (%w)", cfg.Replicas, err)
	}
	return fmt.Errorf("stream %s: %w", cfg.Name, err)
}

// checkFormat refuses a stream that is not Blobbus's, or is a later release's.
func checkFormat(cfg jetstream.StreamConfig) error {
	switch format, err := strconv.Atoi(cfg.Metadata[formatKey]); {
	case err != nil:
		return wire.Invalid("stream %s exists and is not Blobbus's: choose another namespace", cfg.Name)
	case format > ledger.Version:
		return bus.Errorf(bus.ErrVersion, "stream %s has format %d and this Blobbus knows format %d: upgrade it", cfg.Name, format, ledger.Version)
	}
	return nil
}

// adjust brings a stream's replicas and size limit up to date, and returns its
// new configuration.
func (p *provisioner) adjust(ctx context.Context, info *jetstream.StreamInfo, replicas int, maxBytes int64) (jetstream.StreamConfig, error) {
	cfg := info.Config
	cfg.Replicas, cfg.MaxBytes = replicas, safeLimit(info, maxBytes)
	if cfg.Replicas == info.Config.Replicas && cfg.MaxBytes == info.Config.MaxBytes {
		return cfg, nil
	}
	return cfg, p.update(ctx, cfg)
}

// safeLimit returns the size limit nearest to the wanted one that loses nothing.
// JetStream meets a lowered limit by dropping the oldest messages, held or not,
// so the limit stays well above what is there and what may be on its way.
func safeLimit(info *jetstream.StreamInfo, wanted int64) int64 {
	current, safe := info.Config.MaxBytes, max(wanted, int64(info.State.Bytes)+1<<30)
	switch {
	case wanted <= 0:
		return -1
	case current < 0:
		return safe
	case wanted < current:
		return min(safe, current)
	}
	return wanted
}
