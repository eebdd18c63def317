package discovery_test

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/discovery"
	"github.com/blobbus/blobbus/objectstore/blobtest"
)

func TestServiceAnswersWithItsCountsUntilItStops(t *testing.T) {
	nc, service := blobtest.Start(t).Conn, discovery.New(discovery.Worker, "abc1234-dirty", nil)
	stop := service.Answer(nc)
	service.Count("tail", "logs.tail", time.Second, "")
	service.Count("tail", "logs.tail", 3*time.Second, "not_found")

	answer, err := nc.Request("$SRV.STATS.blobbus-worker", nil, time.Minute)
	require.NoError(t, err)
	var stats micro.Stats
	require.NoError(t, json.Unmarshal(answer.Data, &stats))
	require.Equal(t, "0.0.0-devel", stats.Version)
	require.Equal(t, []*micro.EndpointStats{{
		Name: "tail", Subject: "logs.tail", NumRequests: 2, NumErrors: 1, LastError: "not_found", ProcessingTime: 4 * time.Second, AverageProcessingTime: 2 * time.Second,
	}}, stats.Endpoints)

	stop()
	_, err = nc.Request("$SRV.PING", nil, time.Minute)
	require.ErrorIs(t, err, nats.ErrNoResponders)
}
