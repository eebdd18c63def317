package migrate

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const (
	chunkSize = 256 << 10
	// stepLimit bounds the wait for one chunk or one answer.
	stepLimit = time.Minute
)

// An answer has the fields that matter of JetStream's answers to a snapshot and
// to a restore.
type answer struct {
	Error          *jetstream.APIError        `json:"error"`
	Config         map[string]json.RawMessage `json:"config"` // with any setting that nats.go does not know
	State          json.RawMessage            `json:"state"`
	DeliverSubject string                     `json:"deliver_subject"`
}

// copyStream passes a snapshot from the source to a restore at the target, one
// chunk at a time. The source sends more only as its chunks are acknowledged.
func (m Migration) copyStream(ctx context.Context, source *nats.Conn, name string) error {
	target, api := m.Target.Conn(), jetstream.DefaultAPIPrefix
	if domain := m.Target.Options().Domain; domain != "" {
		api = "$JS." + domain + ".API."
	}
	chunks, err := source.SubscribeSync(source.NewInbox())
	if err != nil {
		return err
	}
	defer func() { _ = chunks.Unsubscribe() }() // It fails only on a closed connection.

	snapshot, err := askJSON(ctx, source, jetstream.DefaultAPIPrefix+"STREAM.SNAPSHOT."+name,
		map[string]any{"deliver_subject": chunks.Subject, "chunk_size": min(chunkSize, target.MaxPayload()/2)})
	if err != nil {
		return err
	}
	snapshot.Config["num_replicas"] = fmt.Append(nil, m.Replicas)
	restore, err := askJSON(ctx, target, api+"STREAM.RESTORE."+name, map[string]any{"config": snapshot.Config, "state": snapshot.State})
	if err != nil {
		return err
	}
	for {
		step, cancel := context.WithTimeout(ctx, stepLimit)
		chunk, err := chunks.NextMsgWithContext(step)
		cancel()
		if err != nil {
			return err
		}
		if status := chunk.Header.Get("Status"); status != "" && status != "204" {
			return fmt.Errorf("the snapshot broke off: %s", chunk.Header.Get("Description"))
		}
		// An empty chunk ends the snapshot, and the restore too.
		if _, err := ask(ctx, target, restore.DeliverSubject, chunk.Data); err != nil || len(chunk.Data) == 0 {
			return err
		}
		if chunk.Reply != "" {
			if err := chunk.Respond(nil); err != nil {
				return err
			}
		}
	}
}

func askJSON(ctx context.Context, nc *nats.Conn, subject string, request any) (answer, error) {
	data, err := json.Marshal(request)
	if err != nil {
		return answer{}, err
	}
	return ask(ctx, nc, subject, data)
}

func ask(ctx context.Context, nc *nats.Conn, subject string, data []byte) (a answer, err error) {
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	// The node that restores may not have told the others of its subject yet.
	reply, err := backoff.Retry(ctx, func() (*nats.Msg, error) {
		reply, err := nc.RequestWithContext(ctx, subject, data)
		if err != nil && !errors.Is(err, nats.ErrNoResponders) {
			err = backoff.Permanent(err)
		}
		return reply, err
	}, backoff.WithMaxTries(5))
	if err != nil || len(reply.Data) == 0 {
		return a, err
	}
	if err := json.Unmarshal(reply.Data, &a); err != nil {
		return a, fmt.Errorf("JetStream answered %.200q", reply.Data)
	}
	if a.Error != nil {
		return a, a.Error
	}
	return a, nil
}
