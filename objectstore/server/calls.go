package server

import (
	"context"
	"errors"
	"time"

	"github.com/blobbus/blobbus/bus"
	"github.com/blobbus/blobbus/objectstore/internal/wire"
)

const (
	queueGroup  = "blobservers"
	callsAtOnce = 256 // of each kind
	callLimit   = 20 * time.Second
)

// listen subscribes to every call.
func (s *Server) listen() error {
	// A call that can take long is also served under this server's own name,
	// so that its repeats come to where the work is.
	const short, long = false, true
	for _, subscribe := range []func() error{
		route(s, wire.OpLayout, short, s.layout),
		route(s, wire.OpBegin, short, s.begin),
		route(s, wire.OpCommit, long, s.commit),
		route(s, wire.OpCopy, long, s.stillCopying),
		route(s, wire.OpAbort, short, s.abort),
		route(s, wire.OpMakeRoom, short, s.makeRoom),
		route(s, wire.OpLocate, long, s.locate),
		route(s, wire.OpReport, short, s.report),
		route(s, wire.OpStat, short, s.stat),
		route(s, wire.OpList, short, s.list),
		route(s, wire.OpHold, long, s.hold),
		route(s, wire.OpRenew, short, s.renew),
		route(s, wire.OpRelease, short, s.release),
		route(s, wire.OpAck, short, s.ack),
		route(s, wire.OpBind, short, s.bind),
		route(s, wire.OpRevision, short, s.revision),
		route(s, wire.OpDelete, short, s.delete),
		route(s, wire.OpFinish, long, s.finish),
		route(s, wire.OpLease, short, s.lease),
		route(s, wire.OpManifest, short, s.manifest),
		route(s, wire.OpSwap, short, s.swap),
		route(s, wire.OpStatus, short, s.status),
		route(s, wire.OpScrub, long, s.scrub),
	} {
		if err := subscribe(); err != nil {
			return err
		}
	}
	return nil
}

func route[Req, Resp any](s *Server, op string, long bool, serve func(context.Context, Req) (Resp, error)) func() error {
	handler := func(ctx context.Context, req Req) (Resp, error) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(ctx, callLimit)
		defer cancel()
		resp, err := serve(ctx, req)
		if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
			err = bus.Errorf(wire.ErrUnavailable, "the BlobServer could not finish the call: %w", err)
		}
		var bytes int64
		if placed, ok := any(resp).(wire.Placed); ok && op == wire.OpCommit {
			bytes = placed.Info.Size
		}
		s.observe(op, bytes, start, err)
		return resp, err
	}
	return func() error {
		subjects := []string{s.bus.Subject("call", op)}
		if long {
			subjects = append(subjects, s.bus.Subject("call", op, s.id))
		}
		for _, subject := range subjects {
			sub, err := bus.Handle(s.bus, subject, queueGroup, callsAtOnce, handler)
			if err != nil {
				return err
			}
			s.subs = append(s.subs, sub)
		}
		return nil
	}
}

// pending is the answer that makes the caller ask this server again.
func (s *Server) pending() wire.Wait { return wire.Wait{Pending: true, Server: s.id} }
