package logship

import (
	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/logship/internal/wire"
)

// Permissions returns this package's subjects that a role needs.
func Permissions(b *bus.Bus, role bus.Role) (p bus.Permissions) {
	switch role {
	case bus.AgentRole:
		p.Publish = []string{wire.EveryAnnounceSubject(b), wire.EveryHelloSubject(b)}
		p.Subscribe = []string{wire.EverySubject(b)}
	case bus.OperatorRole:
		p.Publish = []string{wire.EverySubject(b)}
		p.Subscribe = []string{wire.EveryAnnounceSubject(b)}
	}
	return p
}
