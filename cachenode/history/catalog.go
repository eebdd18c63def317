package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
)

// The catalog's keys. Each unpacking has a serial number, so it disturbs nothing
// that is being served, and Pebble receives documents in key order:
//
//	documents/<serial>/root<path below the job>
//	records/<serial>
const (
	documentsPrefix = "documents"
	recordsPrefix   = "records"
)

var errDamaged = errors.New("the unpacked archive is damaged")

// A record describes an unpacked archive. It is written empty before the archive's
// documents, in full after them, and empty again before they are deleted. So the
// next start finds whatever a crash left, and serves it only if the record is full.
type record struct {
	Archive          Archive `json:"archive"`
	Overview         string  `json:"overview"`
	Checksum         uint64  `json:"checksum"` // the sum of the documents' checksums
	OverviewChecksum uint32  `json:"seal"`
}

// An unpacked is an archive whose documents are on this node's disk.
type unpacked struct {
	record
	serial uint64

	checking sync.Mutex
	checked  atomic.Bool // written or verified by this process
}

func (u *unpacked) recordKey() string { return fmt.Sprintf("%s/%012d", recordsPrefix, u.serial) }
func (u *unpacked) prefix() string    { return fmt.Sprintf("%s/%012d", documentsPrefix, u.serial) }

func documentKey(prefix, rest string) string { return prefix + "/root" + rest }

func checksum(key string, document []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(key)), crc32.IEEETable, document)
}

// catalog holds at most one unpacked archive for each job and application. Reads
// are safe at any time; changes to one subject must come one at a time.
type catalog struct {
	storage backend
	serial  atomic.Uint64

	mu        sync.RWMutex
	served    map[subject]*unpacked
	overviews map[Type][]byte // merged on demand
}

// openCatalog loads the records and clears away what a crash left.
func openCatalog(storage backend) (*catalog, error) {
	c := &catalog{storage: storage, served: map[subject]*unpacked{}, overviews: map[Type][]byte{}}
	var leftovers []*unpacked
	err := storage.ScanPrefix(recordsPrefix, func(key string, value []byte) error {
		u := new(unpacked)
		var err error
		if u.serial, err = strconv.ParseUint(strings.TrimPrefix(key, recordsPrefix+"/"), 10, 64); err != nil {
			return nil // not written by a node
		}
		c.serial.Store(max(c.serial.Load(), u.serial))
		if json.Unmarshal(value, &u.record) != nil || u.OverviewChecksum != checksum(u.Archive.ID, []byte(u.Overview)) || u.Overview == "" {
			leftovers = append(leftovers, u)
			return nil
		}
		if other := c.served[u.Archive.subject()]; other != nil {
			if other.serial > u.serial {
				u, other = other, u
			}
			leftovers = append(leftovers, other)
		}
		c.served[u.Archive.subject()] = u
		return nil
	})
	for _, u := range leftovers {
		_ = c.erase(u) // A full disk must not stop the node. The next start tries again.
	}
	return c, err
}

// add unpacks an archive from its stored form, and then serves it in place of
// any other of its subject.
func (c *catalog) add(a Archive, stored io.Reader) error {
	u := &unpacked{record: record{Archive: a}, serial: c.serial.Add(1)}
	u.checked.Store(true)
	if err := c.unpack(u, stored); err != nil {
		if eraseErr := c.erase(u); !errors.Is(err, eraseErr) {
			err = errors.Join(err, eraseErr)
		}
		return err
	}
	return c.replace(a.subject(), u)
}

func (c *catalog) unpack(u *unpacked, stored io.Reader) error {
	if err := c.storage.Put(u.recordKey(), nil); err != nil {
		return err
	}
	limit, prefix := defaultLimits(), u.prefix()
	found := contents{limit: limit.documents, subject: u.Archive.subject()}
	sums := map[string]uint32{} // If a path repeats, its last document counts, as in Flink.
	err := readStored(stored, limit, func(path string, document []byte) error {
		rest, ordinary, err := found.add(path, document)
		if err != nil || !ordinary {
			return err
		}
		key := documentKey(prefix, rest)
		sums[key] = checksum(key, document)
		return c.storage.Put(key, document)
	})
	if err == nil {
		err = found.finish()
	}
	if err != nil {
		return err
	}
	for _, sum := range sums {
		u.Checksum += uint64(sum)
	}
	u.Overview, u.OverviewChecksum = string(found.overview), checksum(u.Archive.ID, found.overview)
	value, err := json.Marshal(u.record)
	if err != nil {
		return err
	}
	return c.storage.Put(u.recordKey(), value)
}

// replace serves u, which may be nil, for a subject and erases what it served before.
func (c *catalog) replace(sub subject, u *unpacked) error {
	c.mu.Lock()
	old := c.served[sub]
	if u == nil {
		delete(c.served, sub)
	} else {
		c.served[sub] = u
	}
	delete(c.overviews, sub.typ)
	c.mu.Unlock()
	if old == nil {
		return nil
	}
	return c.erase(old)
}

func (c *catalog) erase(u *unpacked) error {
	// This write fails on a full disk, which only deleting can cure. Should a
	// crash then leave a whole record over some documents, verify notices.
	_ = c.storage.Put(u.recordKey(), nil)
	if err := c.storage.DeletePrefix(u.prefix()); err != nil {
		return err
	}
	return c.storage.Delete(u.recordKey())
}

func (c *catalog) unpacked(sub subject) *unpacked {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.served[sub]
}

func (c *catalog) archives() []Archive {
	c.mu.RLock()
	defer c.mu.RUnlock()
	archives := make([]Archive, 0, len(c.served))
	for _, u := range c.served {
		archives = append(archives, u.Archive)
	}
	return archives
}

// document fails with errNoKey, or with errDamaged and the archive at fault.
func (c *catalog) document(sub subject, rest string) ([]byte, *unpacked, error) {
	for {
		u := c.unpacked(sub)
		if u == nil {
			return nil, nil, errNoKey
		}
		var document []byte
		err := c.verify(u)
		if err == nil {
			document, err = c.storage.Get(documentKey(u.prefix(), rest))
		}
		switch {
		case err == nil:
			return document, u, nil
		case c.unpacked(sub) != u: // erased under this read: try its successor
		case errors.Is(err, errNoKey):
			return nil, u, err
		default:
			return nil, u, fmt.Errorf("%w: %w", errDamaged, err)
		}
	}
}

// verify checks an archive from an earlier run before its first use. Nothing is
// synced, so a power loss can leave a whole record over missing documents.
func (c *catalog) verify(u *unpacked) error {
	if u.checked.Load() {
		return nil
	}
	u.checking.Lock()
	defer u.checking.Unlock()
	if u.checked.Load() {
		return nil
	}
	var sum uint64
	err := c.storage.ScanPrefix(u.prefix(), func(key string, document []byte) error {
		sum += uint64(checksum(key, document))
		return nil
	})
	if err == nil && sum != u.Checksum {
		err = errors.New("documents are missing or altered")
	}
	u.checked.Store(err == nil)
	return err
}

// overview merges the overviews of one type, in id order. The result is shared.
func (c *catalog) overview(t Type) []byte {
	c.mu.RLock()
	merged := c.overviews[t]
	c.mu.RUnlock()
	if merged != nil {
		return merged
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	subjects := slices.DeleteFunc(slices.Collect(maps.Keys(c.served)), func(sub subject) bool { return sub.typ != t })
	slices.SortFunc(subjects, func(a, b subject) int { return strings.Compare(a.id, b.id) })
	merged = fmt.Appendf(nil, `{%q:[`, t.plural())
	for _, sub := range subjects {
		merged = append(append(merged, c.served[sub].Overview...), ',')
	}
	c.overviews[t] = append(bytes.TrimSuffix(merged, []byte(",")), "]}"...)
	return c.overviews[t]
}
