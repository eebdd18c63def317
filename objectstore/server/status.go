package server

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/chunk"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
	"github.com/blobbus/blobbus/objectstore/internal/work"
)

// Bounds that keep a status inside one message.
const (
	statusJobs = 1000
	statusLost = 20
)

// statusCalls serves the call that describes the installation.
type statusCalls struct{ *parts }

func (c statusCalls) status(ctx context.Context, _ wire.None) (wire.Status, error) {
	if _, err := c.cat.Ledger.Sync(ctx); err != nil {
		return wire.Status{}, err
	}
	housekeeper, err := c.cat.Ledger.Election.Housekeeper(ctx)
	if err != nil {
		return wire.Status{}, err
	}
	totals := c.cat.Ledger.View.Totals()
	st := wire.Status{
		Namespace: c.cat.API.Bus.Namespace(), Housekeeper: housekeeper, HA: c.cat.Ledger.Policy.HasHA, Retention: c.cfg.Retention,
		Blobs: int(totals.Blobs), Holds: int(totals.Holds), Bytes: totals.Bytes, BytesPut: c.committer.BytesPut(),
		AwaitingCopy: totals.AwaitingCopy, MaxAwaitingCopy: c.cfg.MaxAwaitingCopy,
		LostCount: int(totals.Lost), Lost: []wire.Key{}, Jobs: c.jobStatuses(), Buckets: c.bucketStatuses(ctx),
		Tiers: []wire.TierStatus{{Tier: wire.LocalTier, Bytes: totals.Local, Quota: c.cfg.LocalQuota}},
	}
	if st.HA || totals.HA > 0 {
		st.Tiers = append(st.Tiers, wire.TierStatus{Tier: wire.HATier, Bytes: totals.HA, Quota: c.cfg.HAQuota})
	}
	for _, e := range c.cat.Ledger.View.Lost(statusLost) {
		st.Lost = append(st.Lost, e.Key)
	}
	return st, nil
}

// jobStatuses lists jobs by name: all of them, or else the largest open ones.
func (c statusCalls) jobStatuses() []wire.JobStatus {
	jobs := []wire.JobStatus{}
	for name, job := range c.cat.Ledger.View.Jobs() {
		jobs = append(jobs, wire.JobStatus{Name: name, Open: job.Held > 0, Blobs: int(job.Blobs), Bytes: job.Bytes})
	}
	if most := min(statusJobs, int(c.cat.Buckets.Layout.MaxPayload/512)); len(jobs) > most {
		weight := func(j wire.JobStatus) int64 {
			if j.Open {
				return j.Bytes + 1<<62
			}
			return j.Bytes
		}
		slices.SortFunc(jobs, func(a, b wire.JobStatus) int { return cmp.Compare(weight(b), weight(a)) })
		jobs = jobs[:most]
	}
	slices.SortFunc(jobs, func(a, b wire.JobStatus) int { return strings.Compare(a.Name, b.Name) })
	return jobs
}

func (c statusCalls) bucketStatuses(ctx context.Context) []wire.BucketStatus {
	ctx, cancel := context.WithTimeout(ctx, work.PollLimit)
	defer cancel()
	statuses := make([]wire.BucketStatus, len(c.cat.Buckets.Names))
	var asking sync.WaitGroup
	for i, name := range c.cat.Buckets.Names {
		asking.Go(func() {
			b := &statuses[i]
			b.Name, b.Tier, b.Memory = name, wire.TierOf(name), wire.InMemory(name)
			info, err := c.cat.API.Info(ctx, chunk.StreamName(name))
			if err != nil {
				b.Error = "it does not answer: check that its NATS node is up"
				return
			}
			b.Replicas, b.Bytes, b.MaxBytes, b.Messages = info.Config.Replicas, int64(info.State.Bytes), max(0, info.Config.MaxBytes), info.State.Msgs
			if info.Cluster != nil {
				b.Node = info.Cluster.Leader
				if i := slices.IndexFunc(info.Cluster.Replicas, func(p *jetstream.PeerInfo) bool { return p.Offline }); i >= 0 {
					b.Error = "its replica on " + info.Cluster.Replicas[i].Name + " is offline"
				}
			}
		})
	}
	asking.Wait()
	return statuses
}
