// Package provision makes and places a namespace's streams, and refuses a NATS
// that cannot serve.
package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/tier"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	// formatKey, in a stream's metadata, gives the version of all it holds.
	formatKey = "blobbus.format"
	// formLimit is how long start-up waits for a cluster to form.
	formLimit = 2 * time.Minute

	errNameInUse    = 10058
	errNotClustered = 10074
)

// Config has the settings of the same names in package server.
type Config struct {
	DisableHA                                     bool
	Replicas, LocalBuckets                        int
	LocalQuota, HAQuota, MemoryQuota, MaxBlobSize int64
}

// A provisioner makes and updates a namespace's streams at start-up.
type provisioner struct {
	tier.Plan
	api       *jsapi.API
	cfg       Config
	log       *slog.Logger
	namespace string
	account   jetstream.AccountInfo
	existing  []string // streams
}

// Run makes what is missing, and waits for a cluster to form.
func Run(ctx context.Context, api *jsapi.API, cfg Config, log *slog.Logger) (tier.Plan, error) {
	if err := checkVersion(api.Bus.Conn().ConnectedServerVersion()); err != nil {
		return tier.Plan{}, err
	}
	backoff := jsapi.Backoff{Limit: formLimit}
	for told := false; ; told = true {
		p := &provisioner{
			Plan: tier.Plan{Configs: map[string]jetstream.StreamConfig{}}, api: api,
			cfg: cfg, log: log, namespace: api.Bus.Namespace(),
		}
		err := p.run(ctx)
		if err == nil {
			return p.Plan, nil
		}
		if !errors.Is(err, wire.ErrUnavailable) || !backoff.Again(ctx) {
			return tier.Plan{}, fmt.Errorf("prepare namespace %q: %w", p.namespace, err)
		}
		if !told {
			log.Info("waiting for JetStream", "reason", err)
		}
	}
}

func (p *provisioner) run(ctx context.Context) (err error) {
	if p.account, err = accountInfo(ctx, p.api); err != nil {
		return err
	}
	if err := checkDomain(ctx, p.api, p.account.Domain); err != nil {
		return err
	}
	if err := p.listStreams(ctx); err != nil {
		return err
	}
	if err := p.ensureLedger(ctx); err != nil {
		return err
	}

	p.Layout = wire.Layout{
		Buckets: map[wire.Class][]string{}, MaxPayload: p.api.Bus.Conn().MaxPayload(), MaxBlob: p.cfg.MaxBlobSize,
		MaxMemory: p.cfg.MemoryQuota / 4, Domain: p.account.Domain,
	}
	var making sync.WaitGroup
	var mu sync.Mutex
	var errs []error
	for _, b := range p.plan() {
		making.Go(func() {
			cfg := p.bucketConfig(b)
			err := p.ensureBucket(ctx, b, cfg)
			mu.Lock()
			defer mu.Unlock()
			switch {
			case err == nil:
				p.Configs[b.name] = cfg
				if wire.TierOf(b.name) == wire.LocalTier {
					p.Layout.Buckets[b.class] = append(p.Layout.Buckets[b.class], b.name)
				}
			case b.class == wire.Memory && !errors.Is(err, wire.ErrUnavailable):
				p.log.Info("messages go to disk: this NATS account has no room for a memory bucket", "reason", err)
			default:
				errs = append(errs, fmt.Errorf("bucket %s: %w", b.name, err))
			}
		})
	}
	making.Wait()
	p.Names = slices.Collect(maps.Keys(p.Configs))
	for _, stream := range p.existing {
		if name, ok := strings.CutPrefix(stream, chunk.StreamName("")); ok && wire.IsBucket(p.namespace, name) && !slices.Contains(p.Names, name) {
			p.Names = append(p.Names, name)
		}
	}
	slices.Sort(p.Names)
	return cmp.Or(append(errs, nil)...)
}

func (p *provisioner) listStreams(ctx context.Context) error {
	for {
		var page struct {
			Total   int      `json:"total"`
			Streams []string `json:"streams"`
		}
		if err := p.api.Do(ctx, "STREAM.NAMES", map[string]int{"offset": len(p.existing)}, &page); err != nil {
			return err
		}
		if p.existing = append(p.existing, page.Streams...); len(p.existing) >= page.Total || len(page.Streams) == 0 {
			return nil
		}
	}
}

func (p *provisioner) ensureLedger(ctx context.Context) error {
	stored, feed := ledger.Subjects(p.namespace)
	cfg := jetstream.StreamConfig{
		Name: ledger.Stream(p.namespace), Description: "Blobbus ledger", Subjects: []string{stored},
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowDirect: true, DenyDelete: true,
		RePublish: &jetstream.RePublish{Source: stored, Destination: feed},
		Metadata:  map[string]string{formatKey: strconv.Itoa(ledger.Version)},
	}
	if slices.Contains(p.existing, cfg.Name) {
		info, err := p.api.Info(ctx, cfg.Name)
		if err != nil {
			return err
		}
		p.Replicas = cmp.Or(p.cfg.Replicas, info.Config.Replicas)
		return p.adjust(ctx, info, p.Replicas, info.Config.MaxBytes)
	}
	var err error
	for _, p.Replicas = range []int{cmp.Or(p.cfg.Replicas, 3), cmp.Or(p.cfg.Replicas, 1)} {
		cfg.Replicas, cfg.MaxBytes = p.Replicas, min(p.requiredSize(jetstream.FileStorage), 1<<30)
		if err = p.create(ctx, cfg); !hasCode(err, errNotClustered) {
			return err
		}
	}
	return wire.Invalid("%d replicas need a cluster and this nats-server is alone: ask for 1", p.Replicas)
}

func hasCode(err error, code jetstream.ErrorCode) bool {
	apiErr, ok := errors.AsType[*jetstream.APIError](err)
	return ok && apiErr.ErrorCode == code
}

// create makes a stream. One that another BlobServer has just made will do.
func (p *provisioner) create(ctx context.Context, cfg jetstream.StreamConfig) error {
	switch err := p.api.Do(ctx, "STREAM.CREATE."+cfg.Name, cfg, nil); {
	case hasCode(err, errNameInUse):
		return bus.Errorf(wire.ErrUnavailable, "another BlobServer is making stream %s", cfg.Name)
	case hasCode(err, 10005):
		return bus.Errorf(wire.ErrUnavailable, "the cluster cannot place %d replicas: start more nodes, or ask for fewer (%w)", cfg.Replicas, err)
	default:
		return err
	}
}

// A plannedBucket is a bucket that the settings ask for.
type plannedBucket struct {
	name     string
	class    wire.Class
	node     int // which of the nodes, in the order of their names
	replicas int
	quota    int64
}

func (p *provisioner) localBuckets() int { return cmp.Or(p.cfg.LocalBuckets, p.Replicas) }

func (p *provisioner) plan() (plan []plannedBucket) {
	// A tier's quota is enforced at commit. A bucket's own limit only stops
	// uploads that are not committed yet, and leaves room for headers.
	roomFor := func(quota int64) int64 { return quota + quota/16 + min(quota, 1<<20) }
	for _, class := range []wire.Class{wire.Artifacts, wire.Messages} {
		for i := range p.localBuckets() {
			plan = append(plan, plannedBucket{wire.LocalBucket(p.namespace, class, i), class, i, 1, roomFor(p.cfg.LocalQuota / int64(p.localBuckets()))})
		}
		if !p.cfg.DisableHA {
			plan = append(plan, plannedBucket{wire.HABucket(p.namespace, class), class, 0, p.Replicas, roomFor(p.cfg.HAQuota)})
		}
	}
	for i := 0; i < p.localBuckets() && p.cfg.MemoryQuota > 0; i++ {
		plan = append(plan, plannedBucket{wire.LocalBucket(p.namespace, wire.Memory, i), wire.Memory, i, 1, p.cfg.MemoryQuota})
	}
	return plan
}

// bucketConfig is that of a stock object store with roll-ups off, since one
// roll-up message can empty a bucket.
func (p *provisioner) bucketConfig(b plannedBucket) jetstream.StreamConfig {
	cfg := jetstream.StreamConfig{
		Name: chunk.StreamName(b.name), Description: "Blobbus " + string(b.class),
		Subjects: []string{chunk.Subject(b.name, ">"), "$O." + b.name + ".M.>"},
		Replicas: b.replicas, Discard: jetstream.DiscardNew, AllowDirect: true,
		Metadata: map[string]string{formatKey: strconv.Itoa(ledger.Version)},
	}
	if b.class == wire.Memory {
		cfg.Storage = jetstream.MemoryStorage
	}
	cfg.MaxBytes = cmp.Or(b.quota, p.requiredSize(cfg.Storage))
	return cfg
}

// requiredSize is zero unless the account insists on a limit for each stream.
// The streams then share half of its storage, or have 1 GiB each if it has no
// bound.
func (p *provisioner) requiredSize(storage jetstream.StorageType) int64 {
	limits := p.account.Limits
	if limitsTier, ok := p.account.Tiers["R"+strconv.Itoa(p.Replicas)]; ok {
		limits = limitsTier.Limits
	}
	if !limits.MaxBytesRequired || storage != jetstream.FileStorage {
		return 0
	}
	size := int64(1 << 30)
	if limits.MaxStore > 0 {
		size = limits.MaxStore / 2 / int64(2*p.localBuckets()+3*p.Replicas)
	}
	if limits.StoreMaxStreamBytes > 0 {
		size = min(size, limits.StoreMaxStreamBytes)
	}
	return size
}

func (p *provisioner) ensureBucket(ctx context.Context, b plannedBucket, cfg jetstream.StreamConfig) error {
	local := wire.TierOf(b.name) == wire.LocalTier
	if !slices.Contains(p.existing, cfg.Name) {
		if err := checkNameIsFree(ctx, p.api, b.name); err != nil {
			return err
		}
		if local && p.Replicas > 1 {
			return p.createOnNode(ctx, cfg, b.node)
		}
		return p.create(ctx, cfg)
	}
	info, err := p.api.Info(ctx, cfg.Name)
	switch {
	case local && errors.Is(err, wire.ErrUnavailable):
		p.log.Warn("a local bucket does not answer; serving without it for now", "bucket", b.name)
		return nil
	case err != nil:
		return err
	case local && info.Config.Replicas > 1:
		return p.moveToNode(ctx, info.Config, b.node)
	case b.quota == 0 && cfg.MaxBytes > 0:
		cfg.MaxBytes = info.Config.MaxBytes
	}
	return p.adjust(ctx, info, cfg.Replicas, cfg.MaxBytes)
}

// adjust checks a stream's format and brings its replicas and limit up to date.
func (p *provisioner) adjust(ctx context.Context, info *jetstream.StreamInfo, replicas int, maxBytes int64) error {
	cfg := info.Config
	switch format, err := strconv.Atoi(cfg.Metadata[formatKey]); {
	case err != nil:
		return wire.Invalid("stream %s exists and is not Blobbus's: choose another namespace", cfg.Name)
	case format > ledger.Version:
		return bus.Errorf(bus.ErrVersion, "stream %s has format %d and this Blobbus knows format %d: upgrade it", cfg.Name, format, ledger.Version)
	}
	if maxBytes <= 0 {
		maxBytes = -1
	} else if cfg.MaxBytes < 0 || maxBytes < cfg.MaxBytes {
		// JetStream meets a lowered limit by dropping the oldest messages, held
		// or not, so stay well above what is there and what may be on its way.
		if maxBytes = max(maxBytes, int64(info.State.Bytes)+1<<30); cfg.MaxBytes > 0 {
			maxBytes = min(maxBytes, cfg.MaxBytes)
		}
	}
	if cfg.Replicas == replicas && cfg.MaxBytes == maxBytes {
		return nil
	}
	cfg.Replicas, cfg.MaxBytes = replicas, maxBytes
	return p.api.Do(ctx, "STREAM.UPDATE."+cfg.Name, cfg, nil)
}
