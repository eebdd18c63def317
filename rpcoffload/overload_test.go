package rpcoffload_test

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/rpcoffload"
)

func TestRequestsToAResponderThatFallsBehindFailEarlyUntilItCatchesUp(t *testing.T) {
	w := start(t)
	caller, stuck, body := w.peer(), make(chan struct{}), make([]byte, big)
	responder := w.peer(rpcoffload.WithErrorHandler(func(*rpcoffload.Msg, error) {})) // It finds the bodies of abandoned requests gone.
	must(responder.Subscribe("work", func(m *rpcoffload.Msg) {
		<-stuck
		_ = m.Respond(nil)
	}))
	require.NoError(t, responder.nc.Flush())

	refused, refuse := make(chan struct{}), sync.Once{}
	var callers sync.WaitGroup
	for range 16 {
		callers.Go(func() {
			for w.ctx.Err() == nil {
				select {
				case <-refused:
					return
				default:
				}
				if _, err := caller.Request("work", body, time.Second); errors.Is(err, objectstore.ErrOverloaded) {
					refuse.Do(func() { close(refused) })
				}
			}
		})
	}
	callers.Wait()
	close(stuck)
	require.NoError(t, w.ctx.Err(), "no request was refused")
	must(caller.Request("work", body, patience))
}
