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
)

// Bounds that keep a status inside one message.
const (
	statusJobs = 1000
	statusLost = 20
)

func (s *Server) status(ctx context.Context, _ wire.None) (wire.Status, error) {
	if _, err := s.ledger.Sync(ctx); err != nil {
		return wire.Status{}, err
	}
	housekeeper, err := s.ledger.Housekeeper(ctx)
	if err != nil {
		return wire.Status{}, err
	}
	totals := s.ledger.Totals()
	st := wire.Status{
		Namespace: s.bus.Namespace(), Housekeeper: housekeeper, HA: s.policy.HasHA, Retention: s.cfg.Retention,
		Blobs: int(totals.Blobs), Holds: int(totals.Holds), Bytes: totals.Bytes, BytesPut: s.bytesPut.Load(),
		AwaitingCopy: totals.AwaitingCopy, MaxAwaitingCopy: s.cfg.MaxAwaitingCopy,
		LostCount: int(totals.Lost), Lost: []wire.Key{}, Jobs: s.jobStatuses(), Buckets: s.bucketStatuses(ctx),
		Tiers: []wire.TierStatus{{Tier: wire.LocalTier, Bytes: totals.Local, Quota: s.cfg.LocalQuota}},
	}
	if st.HA || totals.HA > 0 {
		st.Tiers = append(st.Tiers, wire.TierStatus{Tier: wire.HATier, Bytes: totals.HA, Quota: s.cfg.HAQuota})
	}
	for _, e := range s.ledger.Lost(statusLost) {
		st.Lost = append(st.Lost, e.Key)
	}
	return st, nil
}

// jobStatuses lists jobs by name: all of them, or else the largest open ones.
func (s *Server) jobStatuses() []wire.JobStatus {
	jobs := []wire.JobStatus{}
	for name, job := range s.ledger.Jobs() {
		jobs = append(jobs, wire.JobStatus{Name: name, Open: job.Held > 0, Blobs: int(job.Blobs), Bytes: job.Bytes})
	}
	if most := min(statusJobs, int(s.buckets.layout.MaxPayload/512)); len(jobs) > most {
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

func (s *Server) bucketStatuses(ctx context.Context) []wire.BucketStatus {
	ctx, cancel := context.WithTimeout(ctx, pollLimit)
	defer cancel()
	statuses := make([]wire.BucketStatus, len(s.buckets.names))
	var asking sync.WaitGroup
	for i, name := range s.buckets.names {
		asking.Go(func() {
			b := &statuses[i]
			b.Name, b.Tier, b.Memory = name, wire.TierOf(name), wire.InMemory(name)
			info, err := s.api.Info(ctx, chunk.StreamName(name))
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
