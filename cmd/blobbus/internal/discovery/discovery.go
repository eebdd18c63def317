// Package discovery makes a process visible to "nats micro ls", "info" and
// "stats", by answering the $SRV requests of the NATS service API.
//
// It uses the subjects and types of package micro but not its Service, which
// counts only the requests that it has dispatched itself.
package discovery

import (
	"encoding/json"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/nats-io/nuid"

	"github.com/blobbus/blobbus/bus"
)

// A Kind is a sort of process.
type Kind struct {
	name, description string
	role              bus.Role // that of its NATS user
}

// The kinds of process that can be discovered.
var (
	BlobServer = Kind{"blobbus-server", "A Blobbus BlobServer", bus.ServerRole}
	Worker     = Kind{"blobbus-worker", "A Blobbus worker, with a log agent and perhaps a cache", bus.AgentRole}
	History    = Kind{"blobbus-history", "A Blobbus history node", bus.OperatorRole}
)

// Permissions returns the subjects on which a role's process is discovered.
func Permissions(role bus.Role) (p bus.Permissions) {
	for _, kind := range []Kind{BlobServer, Worker, History} {
		if kind.role == role {
			p.Subscribe = []string{micro.APIPrefix + ".*", micro.APIPrefix + ".*." + kind.name, micro.APIPrefix + ".*." + kind.name + ".*"}
		}
	}
	return p
}

// IsRefusal reports whether NATS refused one of a Service's subscriptions. That
// only keeps the process from being discovered.
func IsRefusal(err error) bool {
	return errors.Is(err, nats.ErrPermissionViolation) && strings.Contains(err.Error(), `"`+micro.APIPrefix+".")
}

// A Service describes one process, and counts its requests. It is safe to share.
type Service struct {
	identity    micro.ServiceIdentity
	description string
	started     time.Time

	mu        sync.Mutex
	endpoints map[string]micro.EndpointStats
}

var semanticVersion = regexp.MustCompile(`^\d+\.\d+\.\d+`)

// New returns the Service of a process. The metadata says which one it is.
func New(kind Kind, version string, metadata map[string]string) *Service {
	if version = strings.TrimPrefix(version, "v"); !semanticVersion.MatchString(version) {
		version = "0.0.0-devel" // The service API allows only semantic versions.
	}
	return &Service{
		identity:    micro.ServiceIdentity{Name: kind.name, ID: nuid.Next(), Version: version, Metadata: metadata},
		description: kind.description, started: time.Now().UTC(), endpoints: map[string]micro.EndpointStats{},
	}
}

// Count records a request to an endpoint, of which there must be few. The
// failure is a code, and empty for none: a message could name users' blobs to
// anyone in the account.
func (s *Service) Count(endpoint, subject string, took time.Duration, failure string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	e := s.endpoints[endpoint]
	e.Name, e.Subject = endpoint, subject
	e.NumRequests++
	e.ProcessingTime += took
	e.AverageProcessingTime = e.ProcessingTime / time.Duration(e.NumRequests)
	if failure != "" {
		e.NumErrors++
		e.LastError = failure
	}
	s.endpoints[endpoint] = e
}

// Answer answers discovery requests on a connection until stop is called. It
// cannot fail, because a process must go on working whether or not it is seen.
func (s *Service) Answer(nc *nats.Conn) (stop func()) {
	var subs []*nats.Subscription
	for _, verb := range []micro.Verb{micro.PingVerb, micro.InfoVerb, micro.StatsVerb} {
		for _, scope := range [][2]string{{"", ""}, {s.identity.Name, ""}, {s.identity.Name, s.identity.ID}} {
			subject, _ := micro.ControlSubject(verb, scope[0], scope[1]) // The verb and the scope are valid.
			sub, err := nc.Subscribe(subject, func(m *nats.Msg) {
				data, _ := json.Marshal(s.describe(verb))
				_ = m.Respond(data) // Whoever hears nothing asks again.
			})
			if err == nil {
				subs = append(subs, sub)
			}
		}
	}
	return func() {
		for _, sub := range subs {
			_ = sub.Unsubscribe() // Fails only if the connection has closed.
		}
	}
}

func (s *Service) describe(verb micro.Verb) any {
	s.mu.Lock()
	defer s.mu.Unlock()
	info := micro.Info{ServiceIdentity: s.identity, Type: micro.InfoResponseType, Description: s.description, Endpoints: []micro.EndpointInfo{}}
	stats := micro.Stats{ServiceIdentity: s.identity, Type: micro.StatsResponseType, Started: s.started, Endpoints: []*micro.EndpointStats{}}
	for _, name := range slices.Sorted(maps.Keys(s.endpoints)) {
		e := s.endpoints[name]
		info.Endpoints = append(info.Endpoints, micro.EndpointInfo{Name: e.Name, Subject: e.Subject})
		stats.Endpoints = append(stats.Endpoints, &e)
	}
	switch verb {
	case micro.InfoVerb:
		return info
	case micro.StatsVerb:
		return stats
	default:
		return micro.Ping{ServiceIdentity: s.identity, Type: micro.PingResponseType}
	}
}
