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

// listen subscribes to every call, both in the queue group and under this
// server's own id, for a caller that wants no other.
func (s *Server) listen() error {
	for _, subscribe := range []func() error{
		route(s, wire.OpLayout, s.layout),
		route(s, wire.OpBegin, s.begin),
		route(s, wire.OpCommit, s.commit),
		route(s, wire.OpCopy, s.stillCopying),
		route(s, wire.OpAbort, s.abort),
		route(s, wire.OpUnsend, s.unsend),
		route(s, wire.OpMakeRoom, s.makeRoom),
		route(s, wire.OpLocate, s.locate),
		route(s, wire.OpReport, s.report),
		route(s, wire.OpStat, s.stat),
		route(s, wire.OpList, s.list),
		route(s, wire.OpHold, s.hold),
		route(s, wire.OpRenew, s.renew),
		route(s, wire.OpRelease, s.release),
		route(s, wire.OpAck, s.ack),
		route(s, wire.OpBind, s.bind),
		route(s, wire.OpRevision, s.revision),
		route(s, wire.OpDelete, s.delete),
		route(s, wire.OpFinish, s.finish),
		route(s, wire.OpLease, s.lease),
		route(s, wire.OpManifest, s.manifest),
		route(s, wire.OpSwap, s.swap),
		route(s, wire.OpStatus, s.status),
		route(s, wire.OpScrub, s.scrub),
	} {
		if err := subscribe(); err != nil {
			return err
		}
	}
	sub, err := bus.Handle(s.bus, s.bus.Subject("call", wire.OpPing), "", 1, func(context.Context, wire.None) (string, error) { return s.id, nil })
	if err == nil {
		s.subs = append(s.subs, sub)
	}
	return err
}

func route[Req, Resp any](s *Server, op string, serve func(context.Context, Req) (Resp, error)) func() error {
	handler := func(ctx context.Context, req Req) (Resp, error) {
		start := time.Now()
		ctx, cancel := context.WithTimeout(ctx, callLimit)
		defer cancel()
		resp, err := serve(ctx, req)
		if errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded) {
			err = bus.Errorf(wire.ErrUnavailable, "the BlobServer could not finish the call: %w", err)
		}
		var bytes int64
		if placed, ok := any(resp).(wire.Placed); ok {
			bytes = placed.Added
		}
		s.observe(op, bytes, start, err)
		return resp, err
	}
	return func() error {
		// Its own subject has no queue group, or a frozen node that it has left
		// would still be handed a share.
		for subject, queue := range map[string]string{s.bus.Subject("call", op): queueGroup, s.bus.Subject("call", op, s.id): ""} {
			sub, err := bus.Handle(s.bus, subject, queue, callsAtOnce, handler)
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
