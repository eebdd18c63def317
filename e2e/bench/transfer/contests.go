package main

import (
	"fmt"
	"time"

	"github.com/blobbus/blobbus/objectstore"
	"github.com/blobbus/blobbus/rpcoffload"
)

const (
	kiB = 1 << 10
	miB = 1 << 20
)

func sizeName(size int) string {
	switch {
	case size >= 1<<30:
		return fmt.Sprintf("%d GiB", size>>30)
	case size >= miB:
		return fmt.Sprintf("%d MiB", size/miB)
	}
	return fmt.Sprintf("%d KiB", size/kiB)
}

// headline is the everyday work on stored blobs.
func headline(s settings) []contest {
	large, medium, sustain, many := 256*miB, 16*miB, 2*time.Second, 1000
	if s.quick {
		large, medium, sustain, many = 8*miB, 4*miB, 100*time.Millisecond, 50
	}
	limited := site{limited: true}
	stockPeer := func(e entrant) []peer { return []peer{{"stock", e}} }
	claimPeer := func(body payload) []peer {
		return []peer{{"claim check", once(claimCheck(onDisk), body)}}
	}

	var all []contest
	for _, size := range []int{2 * miB, medium} {
		// Requests come in short runs, so that one's clean-up weighs on the next.
		run := func(maker transportMaker) entrant { return repeated(maker, randomBytes(size), max(2, 16*miB/size)) }
		all = append(all,
			contest{work: "request, " + sizeName(size), rounds: 21, ours: run(offload(false)), peers: []peer{
				{"claim check", run(claimCheck(onDisk))}, {"claim check in memory", run(claimCheck(inMemory))}, {"relay, no storage", run(relay)}}},
			contest{work: "pipelined request, " + sizeName(size), rounds: 15, ours: run(stored(rpcoffload.Pipelined())), peers: []peer{{"claim check", run(claimCheck(onDisk))}}},
			contest{work: "request, " + sizeName(size) + ", tuned NATS", site: site{tuned: true}, rounds: 15, ours: run(offload(false)), peers: []peer{
				{"claim check", run(claimCheck(onDisk))}}})
	}
	all = append(all,
		contest{work: "requests of 2 MiB, 16 callers, sustained", rounds: 6, ours: sustained(offload(false), 2*miB, 16, sustain), peers: []peer{
			{"claim check", sustained(claimCheck(onDisk), 2*miB, 16, sustain)}, {"claim check in memory", sustained(claimCheck(inMemory), 2*miB, 16, sustain)}}},
		contest{work: "get, message, " + sizeName(large), rounds: 9, ours: get(ours(objectstore.Message), large), peers: stockPeer(get(stock, large))},
		contest{work: "get, artifact, " + sizeName(large), rounds: 9, ours: get(ours(objectstore.Artifact), large), peers: stockPeer(get(stock, large))},
		contest{work: "put, one copy, " + sizeName(large), rounds: 9, ours: put(ours(objectstore.Artifact), large), peers: stockPeer(put(stock, large))},
		contest{work: "put, one copy, 4 KiB", rounds: 201, ours: put(ours(objectstore.Artifact), 4*kiB), peers: stockPeer(put(stock, 4*kiB))},
		contest{work: "put, one copy, 4 KiB, limited link", site: limited, rounds: 51, ours: put(ours(objectstore.Artifact), 4*kiB), peers: stockPeer(put(stock, 4*kiB))},
		contest{work: "put, one copy, 1 MiB", rounds: 51, ours: put(ours(objectstore.Artifact), miB), peers: stockPeer(put(stock, miB))},
		contest{work: fmt.Sprintf("%d puts of 4 KiB, 16 at a time", many), rounds: 5, ours: putMany(ours(objectstore.Artifact), many), peers: stockPeer(putMany(stock, many))},
		contest{work: "get, message, 4 KiB", rounds: 201, ours: get(ours(objectstore.Message), 4*kiB), peers: stockPeer(get(stock, 4*kiB))},
		contest{work: "get, artifact, 4 KiB", rounds: 201, ours: get(ours(objectstore.Artifact), 4*kiB), peers: stockPeer(get(stock, 4*kiB))},
		contest{work: "1 MiB from the middle of " + sizeName(large), rounds: 9, ours: getRange(ours(objectstore.Artifact), large), peers: stockPeer(getRange(stock, large))},
	)
	all = append(all, throughStreams(sustain)...)
	all = append(all, contest{work: "request, " + sizeName(medium) + ", limited link", site: limited, rounds: 5,
		ours: once(offload(false), randomBytes(medium)), peers: claimPeer(randomBytes(medium))},
		contest{work: "pipelined request, " + sizeName(medium) + ", limited link", site: limited, rounds: 5,
			ours: once(stored(rpcoffload.Pipelined()), randomBytes(medium)), peers: claimPeer(randomBytes(medium))})
	for _, c := range []struct {
		name string
		body payload
	}{
		{"JSON", fileOr(s.json, medium, generatedJSON)}, {"logs", fileOr(s.log, medium, generatedLog)}, {"a binary", executable(medium)},
	} {
		all = append(all, contest{work: fmt.Sprintf("request, %s of %s, compressed, limited link", sizeName(medium), c.name), site: limited, rounds: 9,
			ours: once(offload(true), c.body), peers: claimPeer(c.body)})
	}
	json := fileOr(s.json, medium, generatedJSON)
	atLinkRate := []peer{{"the link's rate", nil}}
	return append(all,
		contest{work: "request, " + sizeName(medium) + " of JSON, compressed", rounds: 21, ours: once(offload(true), json), peers: claimPeer(json)},
		contest{work: "put, message, " + sizeName(medium) + ", limited link", site: limited, rounds: 9, bytes: medium, ours: put(ours(objectstore.Message), medium), peers: atLinkRate},
		contest{work: "get, message, " + sizeName(medium) + ", limited link", site: limited, rounds: 9, bytes: medium, ours: get(ours(objectstore.Message), medium), peers: atLinkRate},
		contest{work: "durable put, three nodes, " + sizeName(medium), site: site{nodes: 3, ha: true}, rounds: 15, ours: put(ours(objectstore.Artifact), medium),
			peers: []peer{{"stock, 3 replicas", put(stock, medium)}}},
		contest{work: "put of a known file, limited link, " + sizeName(large), site: limited, rounds: 3, ours: putKnown(ours(objectstore.Artifact), large), peers: stockPeer(putKnown(stock, large))},
		contest{work: "request, 100 bytes", rounds: 101, ours: small(offload(false)), peers: []peer{{"plain nats.go", small(plain)}}},
	)
}

// growth is how cost follows size, callers and nodes.
func growth(s settings) (all []contest) {
	sizes, sustain := []int{miB, 16 * miB, 256 * miB, 4 << 30}, time.Second
	if s.quick {
		sizes, sustain = sizes[:2], 100*time.Millisecond
	}
	artifacts := ours(objectstore.Artifact)
	for _, size := range sizes {
		rounds := max(1, min(21, (1<<30)/size))
		all = append(all,
			contest{work: "put, " + sizeName(size), rounds: rounds, ours: put(artifacts, size), peers: []peer{{"stock", put(stock, size)}}},
			contest{work: "get, " + sizeName(size), rounds: rounds, ours: get(artifacts, size), peers: []peer{{"stock", get(stock, size)}}})
	}
	for _, nodes := range []int{1, 3} {
		for _, callers := range []int{1, 16, 256} {
			all = append(all, contest{work: fmt.Sprintf("requests of 2 MiB; callers: %d, nodes: %d", callers, nodes), site: site{nodes: nodes}, rounds: 3,
				ours: sustained(offload(false), 2*miB, callers, sustain), peers: []peer{{"claim check", sustained(claimCheck(onDisk), 2*miB, callers, sustain)}}})
		}
	}
	return all
}
