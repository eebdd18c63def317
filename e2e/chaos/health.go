package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"time"
)

// awaitHealth waits until the cluster is whole and every BlobServer serves.
func (s *site) awaitHealth(ctx context.Context) error {
	return await(ctx, recoveryLimit, func() error {
		for _, m := range s.servers {
			if !m.isReady() {
				return fmt.Errorf("%s has not started: see %s", m.name, m.log)
			}
		}
		return s.clusterHealth(ctx)
	})
}

// clusterHealth is nil if every replica is up to date, so that the cluster can
// lose another node.
func (s *site) clusterHealth(ctx context.Context) error {
	copies := map[string]int{}
	for _, n := range s.nodes {
		if err := n.ask(ctx, "/healthz", nil); err != nil {
			return err
		}
		replicas, err := n.replicas(ctx)
		if err != nil {
			return err
		}
		for _, r := range replicas {
			copies[r.Name]++
			if r.Cluster.Leader == "" {
				return fmt.Errorf("stream %s has no leader on %s", r.Name, n.name)
			}
			for _, peer := range r.Cluster.Replicas {
				if r.Cluster.Leader == n.name && !peer.Current {
					return fmt.Errorf("stream %s is behind on %s", r.Name, peer.Name)
				}
			}
		}
	}
	if copies[ledgerStream] != nodeCount {
		return fmt.Errorf("the ledger is on %d nodes", copies[ledgerStream])
	}
	return nil
}

// A replica is one node's own account of a stream.
type replica struct {
	Name    string
	Cluster struct {
		Leader   string
		Replicas []struct {
			Name    string
			Current bool
		}
	}
	State struct {
		Messages, Bytes int64
		Consumers       int `json:"consumer_count"`
	}
}

func (n *node) replicas(ctx context.Context) (all []replica, err error) {
	var page struct {
		Accounts []struct {
			Streams []replica `json:"stream_detail"`
		} `json:"account_details"`
	}
	err = n.ask(ctx, "/jsz?streams=true", &page)
	for _, account := range page.Accounts {
		all = append(all, account.Streams...)
	}
	return all, err
}

// ask reads a page of the node's monitoring port.
func (n *node) ask(ctx context.Context, path string, page any) error {
	base := n.monitor.Load()
	if base == nil {
		return fmt.Errorf("%s has not started", n.name)
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, *base+path, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	switch {
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s: %s", n.name, body)
	case err != nil || page == nil:
		return err
	}
	return json.Unmarshal(body, page)
}
