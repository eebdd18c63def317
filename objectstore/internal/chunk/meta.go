package chunk

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/objectstore/internal/jsapi"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// A meta message is what makes an upload an object for stock clients. Blobbus
// itself never reads blobs by it.

// MetaSubject returns where the meta message of a key is.
func MetaSubject(bucket string, key wire.Key) string {
	return "$O." + bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(key.String()))
}

// ParseSubject returns the upload of a chunk subject or the key of a meta
// subject. Both are zero for a subject that Blobbus did not write.
func ParseSubject(bucket, subject string) (upload string, key wire.Key) {
	if id, ok := strings.CutPrefix(subject, Subject(bucket, "")); ok && wire.IsID(id) {
		return id, key
	}
	if encoded, ok := strings.CutPrefix(subject, MetaSubject(bucket, wire.Key{})); ok {
		if name, err := base64.URLEncoding.DecodeString(encoded); err == nil {
			key, _ = wire.ParseKey(string(name))
		}
	}
	return "", key
}

// WriteMeta publishes a blob's meta message, provided that the upload's last
// chunk is still there; otherwise the error is wire.ErrExpired.
func (m *Mover) WriteMeta(ctx context.Context, key wire.Key, size int64, digest []byte, loc wire.Location) error {
	info := jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: key.String(), Opts: &jetstream.ObjectMetaOptions{ChunkSize: uint32(loc.ChunkSize)}},
		Bucket:     loc.Bucket,
		NUID:       loc.Upload,
		Size:       uint64(size),
		ModTime:    time.Now().UTC(),
		Chunks:     uint32(loc.Chunks(size)),
		Digest:     "SHA-256=" + base64.URLEncoding.EncodeToString(digest),
	}
	if loc.Codec != "" {
		info.Metadata = map[string]string{"blobbus-codec": string(loc.Codec)}
	}
	data, err := json.Marshal(info)
	if err != nil {
		return err
	}
	_, err = m.api.Publish(ctx, &nats.Msg{Subject: MetaSubject(loc.Bucket, key), Header: jsapi.Expect(Subject(loc.Bucket, loc.Upload), loc.Last), Data: data})
	if errors.Is(err, jsapi.ErrMismatch) {
		return Expired(loc.Upload)
	}
	return err
}

// ReadMeta returns the upload that a key's newest meta message names, and that
// message's sequence, which is zero if there is none.
func (m *Mover) ReadMeta(ctx context.Context, bucket string, key wire.Key) (upload string, seq uint64, err error) {
	msg, err := m.api.Get(ctx, StreamName(bucket), jsapi.Query{LastOn: MetaSubject(bucket, key)})
	if errors.Is(err, jsapi.ErrNoMessage) {
		return "", 0, nil
	}
	var info jetstream.ObjectInfo
	_ = json.Unmarshal(msg.Data, &info) // An unreadable one names no upload.
	return info.NUID, msg.Seq, err
}

// PurgeMeta removes a key's meta messages up to a sequence, sparing newer ones.
func (m *Mover) PurgeMeta(ctx context.Context, bucket string, key wire.Key, upTo uint64) error {
	if upTo == 0 {
		return nil
	}
	return m.api.Purge(ctx, StreamName(bucket), MetaSubject(bucket, key), upTo)
}

// PurgeChunks removes all of an upload's chunks.
func (m *Mover) PurgeChunks(ctx context.Context, bucket, upload string) error {
	return m.api.Purge(ctx, StreamName(bucket), Subject(bucket, upload), 0)
}

// Discard removes one copy of a blob. The chunks go first, so that a late
// WriteMeta for them fails. A newer upload of the same key keeps its meta.
func (m *Mover) Discard(ctx context.Context, key wire.Key, loc wire.Location) error {
	if err := m.PurgeChunks(ctx, loc.Bucket, loc.Upload); err != nil {
		return err
	}
	upload, seq, err := m.ReadMeta(ctx, loc.Bucket, key)
	if err != nil {
		return err
	}
	if upload != loc.Upload && seq > 0 {
		seq--
	}
	return m.PurgeMeta(ctx, loc.Bucket, key, seq)
}

// DiscardLast removes a copy of a key that will never be used again.
func (m *Mover) DiscardLast(ctx context.Context, key wire.Key, loc wire.Location) error {
	if err := m.PurgeChunks(ctx, loc.Bucket, loc.Upload); err != nil {
		return err
	}
	return m.api.Purge(ctx, StreamName(loc.Bucket), MetaSubject(loc.Bucket, key), 0)
}

// CountSubjects counts the messages on each subject of a bucket. NATS sorts all the
// subjects that match for every page of them, so the two kinds are asked apart.
func (m *Mover) CountSubjects(ctx context.Context, bucket string) (map[string]uint64, error) {
	counts, err := m.api.Subjects(ctx, StreamName(bucket), Subject(bucket, ">"))
	if err != nil {
		return nil, err
	}
	metas, err := m.api.Subjects(ctx, StreamName(bucket), MetaSubject(bucket, wire.Key{})+">")
	maps.Copy(counts, metas)
	return counts, err
}
