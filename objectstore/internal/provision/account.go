package provision

import (
	"fmt"
	"strconv"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/ledger"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

// unboundedShare is each stream's size in an account that requires a size but
// has no bound of its own.
const unboundedShare = 1 << 30

// An account is the JetStream limits and usage of a NATS account.
//
// An account has either one set of limits for all its streams, or one set for
// each number of replicas, named R1, R3 and so on. NATS calls these sets tiers.
// They have nothing to do with Blobbus's local and HA tiers.
type account struct{ jetstream.AccountInfo }

// tierName returns the tier of a stream, or "" if the account has no tiers.
func (a account) tierName(replicas int) string {
	if len(a.Tiers) == 0 {
		return ""
	}
	return "R" + strconv.Itoa(replicas)
}

// tierFor returns the limits and usage that a stream counts against.
func (a account) tierFor(replicas int) jetstream.Tier {
	if len(a.Tiers) == 0 {
		return a.Tier
	}
	return a.Tiers[a.tierName(replicas)]
}

// allows reports whether a stream may have this many replicas.
func (a account) allows(replicas int) bool {
	_, found := a.Tiers[a.tierName(replicas)]
	return found || len(a.Tiers) == 0
}

// share returns the size limit for a stream on disk that has no quota. It is
// zero unless the account requires one. Blobbus's streams, whose replica counts
// are in all, then divide half of the free storage of their tier.
func (a account) share(replicas int, all []int) int64 {
	tier := a.tierFor(replicas)
	if !tier.Limits.MaxBytesRequired {
		return 0
	}
	size := int64(unboundedShare)
	if tier.Limits.MaxStore > 0 {
		var shares int64
		for _, other := range all {
			if len(a.Tiers) == 0 {
				shares += int64(other) // Without tiers, NATS counts each replica.
			} else if other == replicas {
				shares++
			}
		}
		free := tier.Limits.MaxStore - int64(tier.ReservedStore)
		size = max(1, free/2/shares)
	}
	if tier.Limits.StoreMaxStreamBytes > 0 {
		size = min(size, tier.Limits.StoreMaxStreamBytes)
	}
	return size
}

// localCountThatFits returns over how many nodes to spread the local tier. Unless
// the settings give a number, it takes fewer in an account that allows few streams.
func (p *provisioner) localCountThatFits() (int, error) {
	for count := p.wantedLocalCount(); ; count-- {
		err := p.checkStreamLimits(p.diskBuckets(count))
		if err == nil || count == 1 || p.cfg.LocalBuckets > 0 {
			return count, err
		}
	}
}

// checkStreamLimits refuses buckets that would be more streams than the account allows.
func (p *provisioner) checkStreamLimits(buckets []*bucket) error {
	added := map[string]int{} // by tier, since the account was read
	if !p.exists(ledger.Stream(p.namespace)) {
		added[p.account.tierName(p.replicas)]++
	}
	for _, b := range buckets {
		if !p.exists(b.config.Name) {
			added[p.account.tierName(b.config.Replicas)]++
		}
	}
	for _, replicas := range []int{1, p.replicas} {
		name, tier := p.account.tierName(replicas), p.account.tierFor(replicas)
		if needed := tier.Streams + added[name]; added[name] > 0 && tier.Limits.MaxStreams > 0 && needed > tier.Limits.MaxStreams {
			return bus.Errorf(wire.ErrFull, "%s allows %d streams, and needs %d with those of Blobbus: raise its max_streams, or delete other streams",
				p.account.describe(replicas), tier.Limits.MaxStreams, needed)
		}
	}
	return nil
}

// describe names the limits of a stream, for an error.
func (a account) describe(replicas int) string {
	if name := a.tierName(replicas); name != "" {
		return fmt.Sprintf("the %s tier of this NATS account", name)
	}
	return "this NATS account"
}

func noTier(replicas int) error {
	if replicas == 1 {
		return wire.Invalid("this NATS account has no R1 tier, which Blobbus needs for its local buckets: add one to the account")
	}
	return wire.Invalid("this NATS account has no R%d tier: add one to the account, or ask for another number of replicas", replicas)
}
