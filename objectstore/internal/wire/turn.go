package wire

import (
	"time"

	"github.com/blobbus/blobbus/bus"
)

const (
	// TurnsToken ends the subject <namespace>.call.begin.turns, on which every
	// BlobServer hears each [TurnNews]. Whoever may call begin may publish there.
	TurnsToken = "turns"
	// TurnHeartbeat is how often a writer says that it still has its turn.
	TurnHeartbeat = 2 * time.Second
)

// ErrOverloaded refuses a writer whose turn would come too late.
var ErrOverloaded = &bus.Error{Code: "overloaded", Message: "the store is overloaded"}

// A Ticket asks for a turn to upload.
type Ticket struct {
	ID string `msgpack:"id"`
	// Space is what the blob will take on disk in the local tier. It is zero if
	// that is not known, as for a stream or a blob that will be compressed.
	Space  int64 `msgpack:"space,omitempty"`
	Kind   Kind  `msgpack:"kind"`
	Copied bool  `msgpack:"copied,omitempty"`   // it will have an HA copy
	Joins  bool  `msgpack:"may_join,omitempty"` // it needs no turn if the job has a similar artifact
	// Subject is that of the request whose body this is. Its turn then lasts
	// until the request is answered.
	Subject string        `msgpack:"subject,omitempty"`
	Timeout time.Duration `msgpack:"timeout,omitempty"` // what the writer had left when it first asked
	// Early is the subject to which the writer would send its reference before the commit.
	Early string `msgpack:"early,omitempty"`
}

// Check accepts a well-formed ticket.
func (t Ticket) Check() error {
	if !IsID(t.ID) || t.Space < 0 || t.Space > MaxBlobSize || t.Timeout < 0 || len(t.Subject) > MaxSubject {
		return Invalid("ticket %.64q is malformed: check its id, space, timeout and subject", t.ID)
	}
	return t.Kind.Check()
}

// A TurnState is what a writer says of its turn.
type TurnState string

// The states. The last three end the turn.
const (
	TurnAlive    TurnState = "alive"
	TurnUploaded TurnState = "uploaded"
	TurnAnswered TurnState = "answered"
	TurnTimedOut TurnState = "timed_out"
	TurnEnded    TurnState = "ended"
)

// TurnNews is published without a reply subject. A turn lapses if its news is lost.
type TurnNews struct {
	ID    string    `msgpack:"id"`
	State TurnState `msgpack:"state"`
}
