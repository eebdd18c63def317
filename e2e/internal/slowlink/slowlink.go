// Package slowlink gives the benchmarks a network of 1 Gbit/s with a round trip of 2 ms.
package slowlink

import (
	"net"
	"sync"
	"time"
)

const (
	linkRate  = 125_000_000 // bytes a second: 1 Gbit/s
	linkDelay = time.Millisecond
	linkBlock = 64 << 10
	linkQueue = 32 // blocks: several times what the link holds
)

// Time returns how long the link takes to carry some bytes.
func Time(bytes int) time.Duration { return time.Duration(bytes) * time.Second / linkRate }

// A Link is a proxy that limits each direction of a connection and delays it.
type Link struct {
	net.Listener
	carrying sync.WaitGroup
}

// New starts a link to a TCP address. The caller closes it.
func New(target string) (*Link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &Link{Listener: listener}
	l.carrying.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", target)
			if err != nil {
				near.Close()
				continue
			}
			l.carry(near, far)
			l.carry(far, near)
		}
	})
	return l, nil
}

// Close returns once the connections through the link have closed too.
func (l *Link) Close() {
	l.Listener.Close()
	l.carrying.Wait()
}

func (l *Link) carry(from, to net.Conn) {
	type block struct {
		data    []byte
		arrives time.Time
	}
	queue, spare := make(chan block, linkQueue), make(chan []byte, linkQueue)
	for range linkQueue {
		spare <- make([]byte, linkBlock)
	}
	l.carrying.Go(func() {
		defer close(queue)
		var free time.Time // when the wire has sent what it was given
		for {
			room := <-spare
			n, err := from.Read(room[:linkBlock])
			if err != nil {
				return
			}
			if now := time.Now(); free.Before(now) {
				free = now
			}
			free = free.Add(Time(n))
			queue <- block{room[:n], free.Add(linkDelay)}
		}
	})
	l.carrying.Go(func() {
		defer to.Close()
		for b := range queue {
			time.Sleep(time.Until(b.arrives))
			if _, err := to.Write(b.data); err != nil {
				from.Close()
			}
			spare <- b.data
		}
	})
}
