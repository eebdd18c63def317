package objectstore

import "github.com/blobbus/blobbus/objectstore/internal/wire"

// SealedHold returns what to give in place of a hold's name, to [WithHold], to
// the Client's methods or as a [Ref]'s Hold, for a hold that only those who know
// secret can change or drop. Others see it as "sealed-" and the SHA-256 of the
// secret, and get [bus.ErrDenied]. A forced [Client.Delete] still removes it.
func SealedHold(secret string) string { return wire.MarkSecret(secret) }
