package wire

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestRangeOfTime(t *testing.T) {
	now := time.Date(2026, 1, 2, 14, 5, 0, 0, time.FixedZone("", 3600))
	for given, want := range map[[2]string]string{
		{"14:02", "14:07"}:                     "02 13:02, 02 13:07",
		{"23:50", "00:10"}:                     "01 22:50, 01 23:10",
		{"9:30:00", "10m"}:                     "02 08:30, 02 12:55",
		{"1d", "12:00Z"}:                       "01 13:05, 02 12:00",
		{"2026-01-01", "2026-01-01 10:30"}:     "31 23:00, 01 09:30",
		{"2026-01-01T10:00:00-05:00", "16:30"}: "01 15:00, 01 15:30",
		{"", "14:07"}:                          "01 00:00, 01 13:07",
	} {
		since, until, err := (&Query{Since: given[0], Until: given[1]}).Range(now)
		require.NoError(t, err, given)
		assert.Equal(t, want, time.Unix(0, since).UTC().Format("02 15:04, ")+time.Unix(0, until).UTC().Format("02 15:04"), given)
	}
	for _, bad := range []string{"noon", "-5m", "25:00", "01/02/2026", "5"} {
		assert.ErrorContains(t, (&Query{Since: bad}).Check(), "is not a time", bad)
	}
}
