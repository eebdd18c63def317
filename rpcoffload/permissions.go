package rpcoffload

import (
	"github.com/blobbus/blobbus/bus"
)

// Permissions returns the subjects that a role needs for direct bodies, for a
// user whose inboxes start with inboxPrefix, such as "_INBOX".
func Permissions(b *bus.Bus, role bus.Role, inboxPrefix string) bus.Permissions {
	own, all := []string{b.Subject("direct", inboxPrefix, ">")}, []string{b.Subject("direct", ">")}
	switch role {
	case bus.SenderRole:
		return bus.Permissions{Publish: own, Subscribe: own}
	case bus.ReceiverRole:
		return bus.Permissions{Publish: all}
	case bus.OperatorRole:
		return bus.Permissions{Publish: all, Subscribe: own}
	default:
		return bus.Permissions{}
	}
}
