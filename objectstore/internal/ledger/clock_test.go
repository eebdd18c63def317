package ledger

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestClockMovesOnlyAsFarAsAnAnswerProves(t *testing.T) {
	t.Parallel()
	c := clock{epoch: time.Now()}
	local := func(ms time.Duration) time.Time { return c.epoch.Add(ms * time.Millisecond) }
	remote := func(ms int64) time.Time { return time.UnixMilli(1e12 + ms) }
	reads := func(want time.Time, why string) { require.Equal(t, Time(want.UnixNano()), c.at(local(1000)), why) }

	c.set(remote(1), local(0), local(5))
	reads(remote(996), "the first answer sets it")
	c.set(remote(11), local(10), local(11))
	reads(remote(1000), "a quicker answer improves it")
	c.set(remote(21), local(20), local(900))
	reads(remote(1000), "a slow answer leaves it")
	c.set(remote(410), local(910), local(911))
	reads(remote(500), "a leader whose clock is behind sets it back")
}
