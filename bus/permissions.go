package bus

import "slices"

// A Role is the part that a NATS user plays in an installation.
type Role string

// The roles. A user may have several.
const (
	SenderRole   Role = "sender"   // puts blobs and sends oversized messages
	ReceiverRole Role = "receiver" // reads blobs and acknowledges messages
	CacheRole    Role = "cache"    // a cache node
	AgentRole    Role = "agent"    // a log agent
	OperatorRole Role = "operator" // the console and the commands
	ServerRole   Role = "server"   // a BlobServer
)

// Permissions are the subjects that a NATS user may use. Each package that
// defines subjects has a function that says which of them a role needs.
type Permissions struct {
	Publish   []string `json:"publish"`
	Subscribe []string `json:"subscribe"`
}

// Add adds other's subjects to p, and leaves p's sorted and without repeats.
func (p *Permissions) Add(other Permissions) {
	union := func(a, b []string) []string { return slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b)))) }
	p.Publish, p.Subscribe = union(p.Publish, other.Publish), union(p.Subscribe, other.Subscribe)
}
