package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"sync"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"
	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/rpcoffload"
)

const (
	subject      = "bench"
	requestLimit = 30 * time.Second

	onDisk   = jetstream.FileStorage
	inMemory = jetstream.MemoryStorage
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// receipt is every service's answer, by which the caller checks the body.
func receipt(body []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Checksum(body, castagnoli))
}

// A transport takes a body to a service on another connection.
type transport struct {
	request func(body []byte) (answer []byte, err error)
	tidy    func() error // waits until nothing of the requests is stored
	settle  func() error // does so where that waits for a timer, and is therefore not timed

	caller, service *nats.Conn // set by plain and overRPC
}

// A transportMaker is told how many requests the service must take at once.
type transportMaker func(ctx context.Context, in *installation, callers int) (transport, error)

func pair(in *installation) (caller, service *nats.Conn, err error) {
	if caller, err = in.connect(); err == nil {
		service, err = in.connect()
	}
	return caller, service, err
}

func offload(compress bool) transportMaker { return stored(rpcoffload.WithCompression(compress)) }

func stored(opts ...rpcoffload.Option) transportMaker {
	return func(ctx context.Context, in *installation, callers int) (transport, error) {
		emptied, err := in.serve(ctx)
		if err != nil {
			return transport{}, err
		}
		t, err := overRPC(in, callers, opts)
		t.tidy = emptied
		return t, err
	}
}

// overRPC is Blobbus, with options for the caller.
func overRPC(in *installation, callers int, opts []rpcoffload.Option) (transport, error) {
	callerConn, serviceConn, err := pair(in)
	if err != nil {
		return transport{}, err
	}
	caller, callerErr := rpcoffload.New(callerConn, opts...)
	service, err := rpcoffload.New(serviceConn)
	for i := 0; i < callers && err == nil; i++ {
		_, err = service.QueueSubscribe(subject, "q", func(m *rpcoffload.Msg) {
			time.Sleep(in.handling)
			_ = m.Respond(receipt(m.Data))
		})
	}
	return transport{caller: callerConn, service: serviceConn, request: func(body []byte) ([]byte, error) {
		reply, err := caller.Request(subject, body, requestLimit)
		if err != nil {
			return nil, err
		}
		return reply.Data, nil
	}}, errors.Join(callerErr, err, serviceConn.Flush())
}

func serve(nc *nats.Conn, callers int, handler nats.MsgHandler) error {
	for range callers {
		if _, err := nc.QueueSubscribe(subject, "q", handler); err != nil {
			return err
		}
	}
	return nc.Flush()
}

func ask(nc *nats.Conn, body []byte) ([]byte, error) {
	reply, err := nc.Request(subject, body, requestLimit)
	if err != nil {
		return nil, err
	}
	return reply.Data, nil
}

func plain(_ context.Context, in *installation, callers int) (transport, error) {
	caller, service, err := pair(in)
	if err != nil {
		return transport{}, err
	}
	return transport{caller: caller, service: service, request: func(body []byte) ([]byte, error) { return ask(caller, body) }},
		serve(service, callers, func(m *nats.Msg) { _ = m.Respond(receipt(m.Data)) })
}

// claimCheck is what a careful user writes: put, send the name, get into a
// slice of the right size, answer, and delete off the caller's path.
func claimCheck(storage jetstream.StorageType) transportMaker {
	return func(ctx context.Context, in *installation, callers int) (transport, error) {
		outbox, caller, err := in.bucket(ctx, storage)
		if err != nil {
			return transport{}, err
		}
		inbox, service, err := in.bucket(ctx, storage)
		if err != nil {
			return transport{}, err
		}
		var deleting sync.WaitGroup
		return transport{
				request: func(body []byte) ([]byte, error) {
					name := nuid.Next()
					if _, err := outbox.PutBytes(ctx, name, body); err != nil {
						return nil, err
					}
					return ask(caller, []byte(name))
				},
				tidy: func() error { deleting.Wait(); return nil },
			}, serve(service, callers, func(m *nats.Msg) {
				body, _ := fetch(ctx, inbox, string(m.Data)) // A failure gives a wrong receipt.
				deleting.Add(1)
				_ = m.Respond(receipt(body))
				go func() { defer deleting.Done(); _ = inbox.Delete(ctx, string(m.Data)) }()
			})
	}
}

// fetch reads an object into a slice of the right size.
func fetch(ctx context.Context, bucket jetstream.ObjectStore, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestLimit)
	defer cancel()
	r, err := bucket.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	defer r.Close()
	info, err := r.Info()
	if err != nil {
		return nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, info.Size+bytes.MinRead))
	_, err = body.ReadFrom(r)
	return body.Bytes(), err
}

// relay is the ceiling: chunks over core NATS, stored nowhere and with no
// protection against loss. It takes one caller.
func relay(_ context.Context, in *installation, _ int) (transport, error) {
	caller, service, err := pair(in)
	if err != nil {
		return transport{}, err
	}
	var body []byte
	return transport{request: func(data []byte) ([]byte, error) {
			err := caller.Publish(subject, binary.BigEndian.AppendUint64(nil, uint64(len(data))))
			for ; len(data) > 512*kiB && err == nil; data = data[512*kiB:] {
				err = caller.Publish(subject, data[:512*kiB])
			}
			if err != nil {
				return nil, err
			}
			return ask(caller, data)
		}}, serve(service, 1, func(m *nats.Msg) {
			if body == nil {
				body = make([]byte, 0, binary.BigEndian.Uint64(m.Data))
			} else if body = append(body, m.Data...); m.Reply != "" {
				_ = m.Respond(receipt(body))
				body = nil
			}
		})
}

func (t transport) checked(body, want []byte) error {
	got, err := t.request(body)
	if err == nil && !bytes.Equal(got, want) {
		return errWrong
	}
	return err
}

// repeated times a number of requests, one after another.
func repeated(maker transportMaker, source payload, times int) entrant {
	return func(ctx context.Context, in *installation) (trial, error) {
		body, err := source()
		if err != nil {
			return trial{}, err
		}
		t, err := maker(ctx, in, 1)
		bodies, wants := make([][]byte, times), make([][]byte, times)
		for i := range bodies {
			bodies[i] = bytes.Clone(body)
		}
		return trial{
			prepare: func() error {
				for i, body := range bodies {
					vary(body)
					wants[i] = receipt(body)
				}
				return nil
			},
			work: func() (_ int, err error) {
				for i := 0; i < times && err == nil; i++ {
					err = t.checked(bodies[i], wants[i])
				}
				return times, err
			},
			tidy: t.tidy,
		}, err
	}
}

func once(maker transportMaker, source payload) entrant { return repeated(maker, source, 1) }

func small(maker transportMaker) entrant { return repeated(maker, randomBytes(100), 200) }

// sustained keeps callers busy for a while, and counts the clean-up that is
// left at the end as part of the time.
func sustained(maker transportMaker, size, callers int, d time.Duration) entrant {
	return func(ctx context.Context, in *installation) (trial, error) {
		t, err := maker(ctx, in, callers)
		bodies := make([][]byte, callers)
		for i := 0; i < callers && err == nil; i++ {
			bodies[i], err = randomBytes(size)()
		}
		return trial{tidy: t.settle, work: func() (int, error) {
			var done atomic.Int64
			var group errgroup.Group
			end := time.Now().Add(d)
			for _, body := range bodies {
				group.Go(func() (err error) {
					for first := true; err == nil && (first || time.Now().Before(end)); first = false {
						vary(body)
						err = t.checked(body, receipt(body))
						done.Add(1)
					}
					return err
				})
			}
			err := group.Wait()
			return int(done.Load()), errors.Join(err, maybe(t.tidy))
		}}, err
	}
}
