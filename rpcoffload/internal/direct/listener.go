package direct

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/blobbus/blobbus/bus"
)

const confirmTimeout = 5 * time.Second

// A listener receives what receivers send to a Sender, for as long as the
// connection is open.
//
// That includes a drain, during which nats.go ends every subscription and
// refuses new ones, while handlers still make replies. So a draining client
// listens on a second connection, which closes with the first.
type listener struct {
	nc     *nats.Conn
	prefix string
	serve  nats.MsgHandler
	busy   func() bool // reports whether any body is left
	idle   func()      // returns once none is

	mu         sync.Mutex
	subscribed bool
	standIn    *nats.Conn
}

// listen makes sure that pulls arrive.
func (l *listener) listen() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.subscribed && !l.nc.IsDraining() {
		if err := l.subscribe(); !errors.Is(err, nats.ErrConnectionDraining) {
			return err
		}
	}
	if l.nc.IsDraining() && l.standIn == nil {
		return l.connectStandIn()
	}
	return nil
}

func (l *listener) subscribe() error {
	before := l.nc.LastError()
	sub, err := l.nc.Subscribe(l.prefix+"*", l.serve)
	if err != nil {
		return err
	}
	ended := make(chan struct{})
	sub.SetClosedHandler(func(string) { close(ended) })
	if l.nc.IsConnected() && l.nc.FlushTimeout(confirmTimeout) == nil {
		if last := l.nc.LastError(); !errors.Is(last, before) && errors.Is(last, nats.ErrPermissionViolation) && strings.Contains(last.Error(), l.prefix) {
			_ = sub.Unsubscribe()
			return bus.Errorf(bus.ErrDenied, `this NATS user may not subscribe to %q: give it what "blobbus permissions sender" prints`, sub.Subject)
		}
	}

	// A drain waits for running callbacks and nothing else. This one starts with
	// the first message below the prefix, and lasts until the bodies are served.
	anchor, err := l.nc.Subscribe(l.prefix+"*", func(*nats.Msg) {
		<-ended
		l.idle()
	})
	if err != nil {
		return err
	}
	_ = anchor.AutoUnsubscribe(1)
	_ = l.nc.Publish(l.prefix+"start", nil)
	l.subscribed = true
	go func() {
		<-ended
		if l.busy() {
			_ = l.listen() // If it fails, the receivers report that the sender has gone.
		}
	}()
	return nil
}

func (l *listener) connectStandIn() error {
	opts := l.nc.Opts
	opts.Url, opts.Servers, opts.NoRandomize = cmp.Or(l.nc.ConnectedUrl(), opts.Url), slices.Clone(opts.Servers), true
	opts.AllowReconnect, opts.RetryOnFailedConnect = false, false
	// The application's callbacks are about its own connection.
	opts.ConnectedCB, opts.ClosedCB, opts.DisconnectedCB, opts.DisconnectedErrCB = nil, nil, nil, nil
	opts.DiscoveredServersCB, opts.LameDuckModeHandler, opts.AsyncErrorCB = nil, nil, nil
	standIn, err := opts.Connect()
	if err != nil {
		return fmt.Errorf("opening a second connection to serve direct bodies during the drain: %w", err)
	}
	if _, err = standIn.Subscribe(l.prefix+"*", l.serve); err == nil {
		err = standIn.FlushTimeout(confirmTimeout)
	}
	if err != nil {
		standIn.Close()
		return err
	}
	l.standIn = standIn
	closed := l.nc.StatusChanged(nats.CLOSED)
	go func() {
		if !l.nc.IsClosed() {
			<-closed
		}
		standIn.Close()
	}()
	return nil
}
