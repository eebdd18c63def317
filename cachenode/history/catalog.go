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

// record is written empty before an archive's documents, whole after them, and
// empty again before they are deleted. So whatever a crash leaves has a record,
// and is served only if that is whole.
type record struct {
	Archive  Archive `json:"archive"`
	Overview string  `json:"overview"`
	Checksum uint64  `json:"checksum"` // the sum of the documents' checksums
	Seal     uint32  `json:"seal"`     // the overview's checksum
}

// An unpacked is an archive whose documents are on this node's disk.
type unpacked struct {
	record
	serial uint64

	checking sync.Mutex
	checked  atomic.Bool // written or verified by this process
}

func (v *unpacked) recordKey() string { return fmt.Sprintf("%s/%012d", recordsPrefix, v.serial) }
func (v *unpacked) prefix() string    { return fmt.Sprintf("%s/%012d", documentsPrefix, v.serial) }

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
	s := &catalog{storage: storage, served: map[subject]*unpacked{}, overviews: map[Type][]byte{}}
	var leftovers []*unpacked
	err := storage.ScanPrefix(recordsPrefix, func(key string, value []byte) error {
		v := new(unpacked)
		var err error
		if v.serial, err = strconv.ParseUint(strings.TrimPrefix(key, recordsPrefix+"/"), 10, 64); err != nil {
			return nil // not written by a node
		}
		s.serial.Store(max(s.serial.Load(), v.serial))
		if json.Unmarshal(value, &v.record) != nil || v.Seal != checksum(v.Archive.ID, []byte(v.Overview)) || v.Overview == "" {
			leftovers = append(leftovers, v)
			return nil
		}
		if other := s.served[v.Archive.subject()]; other != nil {
			if other.serial > v.serial {
				v, other = other, v
			}
			leftovers = append(leftovers, other)
		}
		s.served[v.Archive.subject()] = v
		return nil
	})
	for _, v := range leftovers {
		_ = s.erase(v) // A full disk must not stop the node. The next start tries again.
	}
	return s, err
}

// add unpacks an archive from its stored form, and then serves it in place of
// any other of its subject.
func (s *catalog) add(a Archive, stored io.Reader) error {
	v := &unpacked{record: record{Archive: a}, serial: s.serial.Add(1)}
	v.checked.Store(true)
	if err := s.unpack(v, stored); err != nil {
		if eraseErr := s.erase(v); !errors.Is(err, eraseErr) {
			err = errors.Join(err, eraseErr)
		}
		return err
	}
	return s.replace(a.subject(), v)
}

func (s *catalog) unpack(v *unpacked, stored io.Reader) error {
	if err := s.storage.Put(v.recordKey(), nil); err != nil {
		return err
	}
	limit, prefix := defaultLimits(), v.prefix()
	found := contents{limit: limit.documents, subject: v.Archive.subject()}
	sums := map[string]uint32{} // of a path that repeats, the last counts, as in Flink
	err := readStored(stored, limit, func(path string, document []byte) error {
		rest, ordinary, err := found.add(path, document)
		if err != nil || !ordinary {
			return err
		}
		key := documentKey(prefix, rest)
		sums[key] = checksum(key, document)
		return s.storage.Put(key, document)
	})
	if err == nil {
		err = found.finish()
	}
	if err != nil {
		return err
	}
	for _, sum := range sums {
		v.Checksum += uint64(sum)
	}
	v.Overview, v.Seal = string(found.overview), checksum(v.Archive.ID, found.overview)
	value, err := json.Marshal(v.record)
	if err != nil {
		return err
	}
	return s.storage.Put(v.recordKey(), value)
}

// replace serves v, which may be nil, for a subject and erases what it served before.
func (s *catalog) replace(sub subject, v *unpacked) error {
	s.mu.Lock()
	old := s.served[sub]
	if v == nil {
		delete(s.served, sub)
	} else {
		s.served[sub] = v
	}
	delete(s.overviews, sub.typ)
	s.mu.Unlock()
	if old == nil {
		return nil
	}
	return s.erase(old)
}

func (s *catalog) erase(v *unpacked) error {
	// This write fails on a full disk, which only deleting can cure. Should a
	// crash then leave a whole record over some documents, verify notices.
	_ = s.storage.Put(v.recordKey(), nil)
	if err := s.storage.DeletePrefix(v.prefix()); err != nil {
		return err
	}
	return s.storage.Delete(v.recordKey())
}

func (s *catalog) unpacked(sub subject) *unpacked {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.served[sub]
}

func (s *catalog) archives() []Archive {
	s.mu.RLock()
	defer s.mu.RUnlock()
	archives := make([]Archive, 0, len(s.served))
	for _, v := range s.served {
		archives = append(archives, v.Archive)
	}
	return archives
}

// document fails with errNoKey, or with errDamaged and the archive at fault.
func (s *catalog) document(sub subject, rest string) ([]byte, *unpacked, error) {
	for {
		v := s.unpacked(sub)
		if v == nil {
			return nil, nil, errNoKey
		}
		var document []byte
		err := s.verify(v)
		if err == nil {
			document, err = s.storage.Get(documentKey(v.prefix(), rest))
		}
		switch {
		case err == nil:
			return document, v, nil
		case s.unpacked(sub) != v: // erased under this read: try its successor
		case errors.Is(err, errNoKey):
			return nil, v, err
		default:
			return nil, v, fmt.Errorf("%w: %w", errDamaged, err)
		}
	}
}

// verify checks an archive from an earlier run before its first use. Nothing is
// synced, so a power loss can leave a whole record over missing documents.
func (s *catalog) verify(v *unpacked) error {
	if v.checked.Load() {
		return nil
	}
	v.checking.Lock()
	defer v.checking.Unlock()
	if v.checked.Load() {
		return nil
	}
	var sum uint64
	err := s.storage.ScanPrefix(v.prefix(), func(key string, document []byte) error {
		sum += uint64(checksum(key, document))
		return nil
	})
	if err == nil && sum != v.Checksum {
		err = errors.New("documents are missing or altered")
	}
	v.checked.Store(err == nil)
	return err
}

// overview merges the overviews of one type, in id order. The result is shared.
func (s *catalog) overview(t Type) []byte {
	s.mu.RLock()
	merged := s.overviews[t]
	s.mu.RUnlock()
	if merged != nil {
		return merged
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	subjects := slices.DeleteFunc(slices.Collect(maps.Keys(s.served)), func(sub subject) bool { return sub.typ != t })
	slices.SortFunc(subjects, func(a, b subject) int { return strings.Compare(a.id, b.id) })
	merged = fmt.Appendf(nil, `{%q:[`, t.plural())
	for _, sub := range subjects {
		merged = append(append(merged, s.served[sub].Overview...), ',')
	}
	s.overviews[t] = append(bytes.TrimSuffix(merged, []byte(",")), "]}"...)
	return s.overviews[t]
}
