package main

import (
	"net"
	"sync"
)

// A link is a loopback proxy to one port of one node. While it is cut it is
// silent, as a broken network is: neither end is told.
type link struct {
	listener net.Listener
	running  sync.WaitGroup

	mu      sync.Mutex
	changed *sync.Cond
	target  string // empty while the node is down
	cuts    int
	conns   map[net.Conn]bool
}

func newLink() (*link, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	l := &link{listener: listener, conns: map[net.Conn]bool{}}
	l.changed = sync.NewCond(&l.mu)
	l.running.Go(func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			l.running.Go(func() { l.serve(conn) })
		}
	})
	return l, nil
}

func (l *link) address() string { return l.listener.Addr().String() }

func (l *link) edit(change func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	change()
	l.changed.Broadcast()
}

func (l *link) point(target string) { l.edit(func() { l.target = target }) }

func (l *link) cut() { l.edit(func() { l.cuts++ }) }

// heal undoes one cut. What was on its way arrives late, or with reset, never.
func (l *link) heal(reset bool) {
	l.edit(func() {
		if l.cuts--; reset {
			l.hangUp()
		}
	})
}

func (l *link) hangUp() {
	for conn := range l.conns {
		conn.Close()
	}
}

func (l *link) close() {
	l.listener.Close()
	l.edit(func() {
		l.target, l.cuts = "", 0
		l.hangUp()
	})
	l.running.Wait()
}

// passable waits until the link is not cut, and returns its target.
func (l *link) passable() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.cuts > 0 {
		l.changed.Wait()
	}
	return l.target
}

func (l *link) serve(near net.Conn) {
	l.edit(func() { l.conns[near] = true })
	defer l.edit(func() { delete(l.conns, near) })
	defer near.Close()
	target := l.passable()
	if target == "" {
		return
	}
	far, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	l.edit(func() { l.conns[far] = true })
	defer l.edit(func() { delete(l.conns, far) })
	l.running.Go(func() { l.carry(near, far) })
	l.carry(far, near)
}

func (l *link) carry(to, from net.Conn) {
	defer to.Close()
	defer from.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		l.passable() // Not even the end of a connection crosses a cut.
		if _, writeErr := to.Write(buffer[:n]); err != nil || writeErr != nil {
			return
		}
	}
}
