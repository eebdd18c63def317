package wire

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"strings"
)

// A Kind says how long a blob lives.
type Kind string

// The kinds of blob.
const (
	Artifact Kind = "artifact"
	Message  Kind = "message"
	Log      Kind = "log"
)

// Check accepts the three kinds.
func (k Kind) Check() error {
	if k != Artifact && k != Message && k != Log {
		return Invalid("%.32q is not a kind of blob: use artifact, message or log", string(k))
	}
	return nil
}

// Names with a fixed meaning.
const (
	DefaultJob    = "default"
	JobHold       = "job"
	DeliveryHold  = "delivery"
	RecoveredHold = "blobbus:recovered"
	RefHeader     = "Blobbus-Ref"
)

const idLength = 24

// NewID returns a random name for an upload, a lease or a BlobServer.
func NewID() string {
	var id [idLength / 2]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

// IsID reports whether NewID could have returned s.
func IsID(s string) bool { return isHex(s, idLength) }

func isHex(s string, length int) bool {
	return len(s) == length && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < '0' || r > '9') && (r < 'a' || r > 'f')
	})
}

// A Key names a blob. It is either valid or zero.
type Key struct {
	job  string
	kind Kind
	id   string
}

// NewKey names an artifact by its digest and any other blob by its upload.
func NewKey(job string, kind Kind, digest []byte, upload string) Key {
	if kind == Artifact {
		return Key{job, kind, hex.EncodeToString(digest)}
	}
	return Key{job, kind, upload}
}

// ParseKey reads a key as a person may paste it.
func ParseKey(text string) (Key, error) {
	text = strings.TrimSpace(text)
	slash := strings.LastIndexByte(text, '/')
	kind, id, _ := strings.Cut(strings.ToLower(text[slash+1:]), "-")
	length := idLength
	if Kind(kind) == Artifact {
		length = 2 * sha256.Size
	}
	if slash < 1 || Kind(kind).Check() != nil || !isHex(id, length) {
		return Key{}, Invalid("%.120q is not a key: it should look like JOB/artifact-<64 hex digits>, as put and ls print it", text)
	}
	job, err := url.PathUnescape(text[:slash])
	if err != nil {
		return Key{}, Invalid("%.120q is not a key: write a %% in its job name as %%25", text)
	}
	if err := CheckJob(job); err != nil {
		return Key{}, err
	}
	return Key{job, Kind(kind), id}, nil
}

// Escape percent-encodes text so that it is one harmless word in a header, a
// path or a shell command.
func Escape(text string) string {
	const digits = "0123456789ABCDEF"
	var out strings.Builder
	out.Grow(len(text))
	for i := range len(text) {
		c := text[i]
		if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || c == '_' || i > 0 && (c == '.' || c == '-') {
			out.WriteByte(c)
		} else {
			out.Write([]byte{'%', digits[c>>4], digits[c&15]})
		}
	}
	return out.String()
}

// JobPrefix is how the text of every key of a job begins.
func JobPrefix(job string) string { return Escape(job) + "/" }

// Job returns the name of the job that owns the blob.
func (k Key) Job() string { return k.job }

// Kind returns the blob's kind.
func (k Key) Kind() Kind { return k.kind }

// Name returns the part of the key after the job, such as "artifact-9f86…".
func (k Key) Name() string { return string(k.kind) + "-" + k.id }

// IsZero reports whether k names nothing.
func (k Key) IsZero() bool { return k == Key{} }

// Digest returns an artifact's SHA-256. Other keys have none.
func (k Key) Digest() (sum [sha256.Size]byte, ok bool) {
	if k.kind != Artifact {
		return sum, false
	}
	_, err := hex.Decode(sum[:], []byte(k.id))
	return sum, err == nil
}

// String returns the form that ParseKey reads; it is empty for the zero Key.
func (k Key) String() string {
	if k.IsZero() {
		return ""
	}
	return JobPrefix(k.job) + k.Name()
}

// MarshalText returns what String does.
func (k Key) MarshalText() ([]byte, error) { return []byte(k.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (k *Key) UnmarshalText(text []byte) (err error) {
	*k = Key{}
	if len(text) > 0 {
		*k, err = ParseKey(string(text))
	}
	return err
}

// CheckKey refuses the zero Key.
func CheckKey(k Key) error {
	if k.IsZero() {
		return Invalid("the key is empty: use one that a put returned")
	}
	return nil
}
