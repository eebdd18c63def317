package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/rpcoffload"
)

const probeSubject = "probe"

// directAndSealed is the work of bodies that stay with their sender, and of
// encrypted ones.
func directAndSealed(s settings) (all []contest) {
	sizes, middle, callers, flow := []int{2 * miB, 16 * miB}, 8*miB, 256, time.Second
	if s.quick {
		sizes, middle, callers, flow = sizes[:1], 2*miB, 8, 100*time.Millisecond
	}
	run := func(maker transportMaker, size int) entrant {
		return repeated(maker, randomBytes(size), max(2, 16*miB/size))
	}
	for _, size := range sizes {
		all = append(all,
			contest{work: "direct request, " + sizeName(size), rounds: 21, ours: run(direct(), size), peers: []peer{
				{"claim check", run(claimCheck(onDisk), size)}, {"relay, no checks", run(relay, size)}}})
	}
	const raised = "raised max_payload"
	loopback, limited := site{maxPayload: 9 * miB}, site{maxPayload: 9 * miB, limited: true}
	return append(all,
		contest{work: "direct request, " + sizeName(middle), site: loopback, rounds: 21, ours: run(direct(), middle), peers: []peer{{raised, run(plain, middle)}}},
		contest{work: "direct request, " + sizeName(middle) + ", limited link", site: limited, rounds: 7, ours: run(direct(), middle), peers: []peer{{raised, run(plain, middle)}}},
		contest{work: "p99 of 100-byte requests beside direct ones of " + sizeName(middle) + ", limited link", site: limited, rounds: 3,
			ours: beside(direct(), middle, flow), peers: []peer{{raised, beside(plain, middle, flow)}}},
		contest{work: "direct requests of 2 MiB, " + strconv.Itoa(callers) + " at once, one slow responder", rounds: 1,
			ours: burst(direct(), callers), peers: []peer{{"stored", burst(stored(), callers)}}},
		contest{work: "sealed direct request, " + sizeName(middle), rounds: 21, ours: run(direct(rpcoffload.Sealed()), middle), peers: []peer{{"not sealed", run(direct(), middle)}}},
		contest{work: "sealed stored request, " + sizeName(middle), rounds: 15, ours: run(stored(rpcoffload.Sealed()), middle), peers: []peer{{"not sealed", run(stored(), middle)}}},
	)
}

// direct runs with no BlobServer. Its threshold is the stock max_payload, so
// that it also offloads on a server where that is raised.
func direct(opts ...rpcoffload.Option) transportMaker {
	return func(_ context.Context, in *installation, callers int) (transport, error) {
		return overRPC(in, callers, append(opts, rpcoffload.Direct(), rpcoffload.WithThreshold(miB)))
	}
}

// beside times small requests that share both connections with a flow of large
// ones. It sends one every 2 ms, whether or not the last has been answered, and
// its figure is their 99th percentile.
func beside(maker transportMaker, size int, d time.Duration) entrant {
	return func(ctx context.Context, in *installation) (trial, error) {
		large, err := randomBytes(size)()
		if err != nil {
			return trial{}, err
		}
		t, err := maker(ctx, in, 1)
		if err == nil {
			_, err = t.service.Subscribe(probeSubject, func(m *nats.Msg) { _ = m.Respond(m.Data) })
			err = errors.Join(err, t.service.Flush())
		}
		times := make([]time.Duration, d/(2*time.Millisecond))
		return trial{
			work: func() (int, error) {
				var flow, probes errgroup.Group
				probing, stop := context.WithCancel(ctx)
				flow.Go(func() (err error) {
					for want := receipt(large); err == nil && probing.Err() == nil; {
						err = t.checked(large, want)
					}
					return err
				})
				start := time.Now()
				for i := range times {
					time.Sleep(time.Until(start.Add(time.Duration(i) * 2 * time.Millisecond)))
					probes.Go(func() error {
						sent := time.Now()
						_, err := t.caller.Request(probeSubject, large[:100], requestLimit)
						times[i] = time.Since(sent)
						return err
					})
				}
				err := probes.Wait()
				stop()
				return 1, errors.Join(err, flow.Wait())
			},
			figure: func() time.Duration {
				slices.Sort(times)
				return times[len(times)*99/100]
			},
		}, err
	}
}

// burst sends a request of 2 MiB from every caller at once, to one responder
// that takes 10 ms for each.
func burst(maker transportMaker, callers int) entrant {
	return func(ctx context.Context, in *installation) (trial, error) {
		body, err := randomBytes(2 * miB)()
		if err != nil {
			return trial{}, err
		}
		in.handling = 10 * time.Millisecond
		t, err := maker(ctx, in, 1)
		return trial{tidy: t.tidy, work: func() (int, error) {
			var group errgroup.Group
			for want, i := receipt(body), 0; i < callers; i++ {
				group.Go(func() error { return t.checked(body, want) })
			}
			return callers, group.Wait()
		}}, err
	}
}
