package ledger

import (
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// view answers a question from one state of the mirror.
func view[T any](m *Mirror, answer func(*index) T) T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return answer(m.index)
}

// collect returns up to limit entries of an order, from a slot on, while more
// holds.
func collect(o *order, from slot, limit int, more func(slot) bool) (entries []Entry) {
	if o != nil {
		o.AscendGreaterOrEqual(from, func(s slot) bool {
			if len(entries) == limit || more != nil && !more(s) {
				return false
			}
			entries = append(entries, s.blob.Entry)
			return true
		})
	}
	return entries
}

func (m *Mirror) upTo(pick func(*index) *order, rank int64, limit int) []Entry {
	return view(m, func(x *index) []Entry {
		return collect(pick(x), slot{}, limit, func(s slot) bool { return s.rank <= rank })
	})
}

// Peek returns what the mirror has of a key.
func (m *Mirror) Peek(key wire.Key) Entry {
	name := blobKey(key)
	return view(m, func(x *index) Entry { return entryOf(x.blobs[name]) })
}

// Owner returns the record that names an upload, if any.
func (m *Mirror) Owner(upload string) Entry {
	return view(m, func(x *index) Entry { return entryOf(x.owners[upload]) })
}

func entryOf(b *blob) Entry {
	if b == nil {
		return Entry{}
	}
	return b.Entry
}

// mayName errs on the side of yes: while a new load lacks keys, and for an entry
// that this version cannot read.
func (m *Mirror) mayName(upload string) bool {
	return view(m, func(x *index) bool { return x.owners[upload] != nil || len(x.unreadable) > 0 || m.cursor < m.whole })
}

// Unreadable returns the error of some entry that this version cannot read.
func (m *Mirror) Unreadable() error {
	return view(m, func(x *index) error {
		for _, err := range x.unreadable {
			return err
		}
		return nil
	})
}

// After returns live records in key order, of one job or, with "", of all.
func (m *Mirror) After(job string, after wire.Key, limit int) []Entry {
	prefix := ""
	if job != "" {
		prefix = wire.JobPrefix(job)
	}
	from := slot{text: max(prefix, after.String()+"\x00")}
	return view(m, func(x *index) []Entry {
		return collect(x.byKey, from, limit, func(s slot) bool { return strings.HasPrefix(s.text, prefix) })
	})
}

// Expired returns records with a hold that has run out, once for each such time.
func (m *Mirror) Expired(now Time, limit int) []Entry {
	return m.upTo(func(x *index) *order { return x.byExpiry }, int64(now), limit)
}

// Idle returns records with no hold since a time, oldest first.
func (m *Mirror) Idle(since Time, limit int) []Entry {
	return m.upTo(func(x *index) *order { return x.byIdle }, int64(since), limit)
}

// Unfinished returns records, last written up to a revision, that are being
// deleted or that await a copy.
func (m *Mirror) Unfinished(revision uint64, limit int) []Entry {
	return m.upTo(func(x *index) *order { return x.unfinished }, int64(revision), limit)
}

// Lost returns records with no good copy.
func (m *Mirror) Lost(limit int) []Entry {
	return m.upTo(func(x *index) *order { return x.lost }, 0, limit)
}

// Leased returns the records with a hold that names a lease.
func (m *Mirror) Leased(id string) []Entry {
	return m.upTo(func(x *index) *order { return x.byLease[id] }, 0, math.MaxInt)
}

// Streams returns the streams that hold blobs.
func (m *Mirror) Streams() []string {
	return view(m, func(x *index) []string { return slices.Collect(maps.Keys(x.byStream)) })
}

// A Binding is one hold by a stream.
type Binding struct {
	Key  wire.Key
	Hold Hold
}

// Bindings returns a stream's holds from a sequence on, in order.
func (m *Mirror) Bindings(stream string, from uint64, limit int) (found []Binding) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if o := m.index.byStream[stream]; o != nil {
		o.AscendGreaterOrEqual(slot{rank: int64(from)}, func(s slot) bool {
			for _, h := range s.blob.Holds {
				if h.Stream == stream && h.Sequence == uint64(s.rank) {
					found = append(found, Binding{s.blob.Key, h})
				}
			}
			return len(found) < limit
		})
	}
	return found
}

// DueLeases returns the leases that seem to have run out, with those that
// holds name but the ledger does not have.
func (m *Mirror) DueLeases(now Time) []string {
	return view(m, func(x *index) (ids []string) {
		for name, le := range x.leases {
			id := strings.TrimPrefix(name, leaseTable)
			if listing := x.manifests[le.Manifest]; le.Expires <= now && (listing == nil || !slices.Contains(listing.Leases, id)) {
				ids = append(ids, id)
			}
		}
		for id := range x.byLease {
			if x.leases[leaseTable+id] == nil {
				ids = append(ids, id)
			}
		}
		return ids
	})
}

// Claims returns the bucket of each upload that has had a claim since a revision.
func (m *Mirror) Claims(revision uint64) map[string]string {
	return view(m, func(x *index) map[string]string {
		buckets := map[string]string{}
		for name, c := range x.claims {
			if x.revisions[name] <= revision {
				buckets[strings.TrimPrefix(name, claimTable)] = c.Bucket
			}
		}
		return buckets
	})
}

func (m *Mirror) manifestsOf(job string) []string {
	return view(m, func(x *index) []string {
		return slices.DeleteFunc(slices.Collect(maps.Keys(x.manifests)), func(name string) bool {
			return !strings.HasPrefix(name, manifestPrefix(job))
		})
	})
}

func (m *Mirror) deletedManifests() map[string]uint64 {
	return view(m, func(x *index) map[string]uint64 {
		revisions := map[string]uint64{}
		for name, entry := range x.manifests {
			if entry.Deleted {
				revisions[name] = x.revisions[name]
			}
		}
		return revisions
	})
}

// Familiar reports whether a job has an artifact of this size and head.
func (m *Mirror) Familiar(job string, size int64, head uint32) bool {
	return view(m, func(x *index) bool { return x.heads[fingerprint{job, size, head}] > 0 })
}

// Messages returns how many chunks and meta messages a bucket should hold.
func (m *Mirror) Messages(bucket string) int64 {
	return view(m, func(x *index) int64 { return x.messages[bucket] })
}

// Totals returns the sums over all live records.
func (m *Mirror) Totals() Totals { return view(m, func(x *index) Totals { return x.totals }) }

// Job returns the sums of one job.
func (m *Mirror) Job(job string) JobTotals {
	return view(m, func(x *index) JobTotals { return x.jobs[job] })
}

// Jobs returns the sums of every job that has a blob.
func (m *Mirror) Jobs() map[string]JobTotals {
	return view(m, func(x *index) map[string]JobTotals { return maps.Clone(x.jobs) })
}
