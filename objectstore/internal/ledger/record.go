// Package ledger keeps the truth about which blobs exist and who holds them:
// the records, the pure rules that change them, and the KV stream that stores
// them by compare-and-set.
package ledger

import (
	"encoding/hex"
	"slices"
	"time"

	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A Time is JetStream's, in nanoseconds since 1970. Zero means never.
type Time int64

// Add returns the time d later.
func (t Time) Add(d time.Duration) Time { return t + Time(d) }

// Std converts t, and keeps zero zero.
func (t Time) Std() time.Time {
	if t == 0 {
		return time.Time{}
	}
	return time.Unix(0, int64(t)).UTC()
}

// A Record is all that is known of one blob. It is never changed in place: a
// rule returns a new one, or the same one if nothing changes.
type Record struct {
	Key     wire.Key `msgpack:"key"`
	Size    int64    `msgpack:"size"`
	Digest  []byte   `msgpack:"digest"`
	Head    uint32   `msgpack:"head,omitempty"`
	Label   string   `msgpack:"label,omitempty"`
	Created Time     `msgpack:"created"`

	Born   string `msgpack:"born"`             // the upload whose commit made the record
	Shared bool   `msgpack:"shared,omitempty"` // others rely on it, so Born's writer cannot take it back
	PutAt  uint64 `msgpack:"put_at,omitempty"` // the ledger's revision before the latest put

	Local *wire.Location `msgpack:"local,omitempty"`
	HA    *wire.Location `msgpack:"ha,omitempty"`
	// Next is a new copy that is safe from the sweep but not yet relied on.
	Next *wire.Location `msgpack:"next,omitempty"`

	Durable  bool   `msgpack:"durable,omitempty"`  // it should have an HA copy
	Copier   string `msgpack:"copier,omitempty"`   // the BlobServer that set out to make it
	Verified bool   `msgpack:"verified,omitempty"` // a BlobServer has seen the bytes match Digest
	Lost     bool   `msgpack:"lost,omitempty"`
	Deleting bool   `msgpack:"deleting,omitempty"` // final: nothing changes the record again

	Holds []Hold `msgpack:"holds,omitempty"`
	Idle  Time   `msgpack:"idle,omitempty"` // with no holds: when the retention began
	Marks []Mark `msgpack:"marks,omitempty"`
	// Floor is the revision up to which marks may be missing: they went with an
	// earlier record of this key, or made room for newer ones.
	Floor uint64 `msgpack:"floor,omitempty"`
}

// A Hold is a named claim on a blob.
type Hold struct {
	Name    string `msgpack:"name"`
	Expires Time   `msgpack:"expires,omitempty"`
	Lease   string `msgpack:"lease,omitempty"`
	At      uint64 `msgpack:"at,omitempty"` // the ledger's revision before it was made

	Receivers int      `msgpack:"receivers,omitempty"`
	Acked     []uint64 `msgpack:"acked,omitempty"` // hashes of those who are done

	// A hold by a stream has Subject and Since while it is pending, and the
	// rest once it is bound.
	Subject  string `msgpack:"subject,omitempty"`
	Since    Time   `msgpack:"since,omitempty"`
	Stream   string `msgpack:"stream,omitempty"`
	Created  Time   `msgpack:"created,omitempty"`
	Sequence uint64 `msgpack:"sequence,omitempty"`
}

// A Mark is the latest call by one client about one hold.
type Mark struct {
	Who uint64 `msgpack:"who"`
	Seq uint64 `msgpack:"seq"`
	At  uint64 `msgpack:"at,omitempty"` // the ledger's revision before it was made
}

// Live reports whether r, which may be nil, is a blob that exists.
func (r *Record) Live() bool { return r != nil && !r.Deleting }

// With returns a copy of r that edit has changed. Edit must replace slices and
// locations, not write into them.
func (r *Record) With(edit func(*Record)) *Record {
	next := *r
	edit(&next)
	return &next
}

// Copies returns the copies that readers may use, the local one first.
func (r *Record) Copies() []wire.Location { return present(r.Local, r.HA) }

// Uploads returns every copy that the record keeps from the sweep.
func (r *Record) Uploads() []wire.Location { return present(r.Local, r.HA, r.Next) }

func present(locations ...*wire.Location) (found []wire.Location) {
	for _, l := range locations {
		if l != nil {
			found = append(found, *l)
		}
	}
	return found
}

// Names reports whether r, which may be nil, keeps an upload.
func (r *Record) Names(upload string) bool {
	return r != nil && slices.ContainsFunc(r.Uploads(), func(l wire.Location) bool { return l.Upload == upload })
}

// Hold returns the hold of a name.
func (r *Record) Hold(name string) (Hold, bool) {
	if i := slices.IndexFunc(r.Holds, func(h Hold) bool { return h.Name == name }); i >= 0 {
		return r.Holds[i], true
	}
	return Hold{}, false
}

// AwaitsCopy reports whether the blob is not yet as safe as was asked. With no
// HA tier, that means only that it must leave memory.
func (r *Record) AwaitsCopy(hasHA bool) bool {
	if !r.Live() || !r.Durable || r.Lost || r.HA != nil {
		return false
	}
	return hasHA || wire.InMemory(r.Local.Bucket)
}

// RefCount counts the holds, a fan-out once for each receiver still due.
func (r *Record) RefCount() (n int) {
	for _, h := range r.Holds {
		n += max(1, h.Receivers-len(h.Acked))
	}
	return n
}

// Info describes the record to a user.
func (r *Record) Info(p Policy) wire.Info {
	info := wire.Info{
		Key: r.Key, Size: r.Size, Digest: hex.EncodeToString(r.Digest), Label: r.Label, Created: r.Created.Std(),
		RefCount: r.RefCount(), Holds: []wire.Hold{}, Copies: []wire.Copy{},
		Verified: r.Verified, AwaitingCopy: r.AwaitsCopy(p.HasHA), Lost: r.Lost,
	}
	for _, h := range r.Holds {
		info.Holds = append(info.Holds, wire.Hold{
			Name: h.Name, Expires: h.Expires.Std(), Lease: h.Lease, Receivers: h.Receivers - len(h.Acked), Stream: h.Stream, Sequence: h.Sequence,
		})
	}
	for _, l := range r.Copies() {
		info.Copies = append(info.Copies, wire.Copy{
			Tier: wire.TierOf(l.Bucket), Bucket: l.Bucket, Upload: l.Upload, Stored: l.Stored, Compressed: l.Codec != "",
			ChunkSize: l.ChunkSize, FirstSequence: l.First, LastSequence: l.Last,
		})
	}
	if len(r.Holds) == 0 {
		info.DeleteAt = r.Idle.Add(p.Retention).Std()
	}
	return info
}

// A Policy is the part of a BlobServer's settings that gives records meaning.
type Policy struct {
	Retention time.Duration
	HasHA     bool
}
