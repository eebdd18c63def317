package connection

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestURLsLoseTheirSecrets(t *testing.T) {
	for urls, want := range map[string]string{
		"nats://a:4222,tls://b":            "nats://a:4222,tls://b",
		"nats://u:s3cret@a,tls://s3cret@b": "nats://a,tls://b",
		"nats://u:s3,cr@et%zz@a:4222":      "nats://a:4222",
		"nats://u:s3://cret@a":             "nats://a",
		"u:s3cret@a:4222":                  "a:4222",
	} {
		require.Equal(t, want, RedactURLs(urls))
	}
}
