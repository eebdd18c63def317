package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/blobbus/blobbus/logship"
)

const logRoute = "/taskmanagers/w/logs/app.log"

func (s *site) get(ctx context.Context, route string, read func(io.Reader) error) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.page+route, nil)
	if err != nil {
		return err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(resp.Body)
		return fmt.Errorf("GET %s: %s: %s", route, resp.Status, body)
	}
	return read(resp.Body)
}

func (s *site) download(ctx context.Context) error { return s.get(ctx, logRoute, s.log.check) }

func (s *site) firstByte(ctx context.Context) error {
	return s.get(ctx, logRoute, func(body io.Reader) error {
		_, err := io.ReadFull(body, make([]byte, 1))
		return err
	})
}

func (s *site) tail(ctx context.Context) error {
	return s.get(ctx, "/logs/lines?worker=w&file=app.log&limit=100", func(body io.Reader) error {
		var page struct{ Lines []logship.Line }
		if err := json.NewDecoder(body).Decode(&page); err != nil {
			return err
		}
		if !slices.EqualFunc(page.Lines, s.log.tail, func(line logship.Line, want string) bool { return line.Text == want }) {
			return fmt.Errorf("the %d lines that came are not the log's last 100", len(page.Lines))
		}
		return nil
	})
}

func (s *site) search(ctx context.Context, pattern string) error {
	return s.get(ctx, "/logs/search?worker=w&file=app.log&regex=1&q="+url.QueryEscape(pattern), func(body io.Reader) error {
		events, err := io.ReadAll(body)
		if found := strings.Count(string(events), "was refused"); err == nil && found != s.log.refusals {
			err = fmt.Errorf("a search for %s found %d lines of %d", pattern, found, s.log.refusals)
		}
		return err
	})
}

// stockTransfer is Flink's way on the stock object store: put the whole file,
// then get it. It pays for no HTTP, and its deletion is not timed.
func (s *site) stockTransfer(ctx context.Context) error {
	file, err := os.Open(s.log.path)
	if err != nil {
		return err
	}
	defer file.Close()
	if _, err := s.stock.Put(ctx, jetstream.ObjectMeta{Name: "app.log"}, file); err != nil {
		return err
	}
	object, err := s.stock.Get(ctx, "app.log")
	if err != nil {
		return err
	}
	defer object.Close()
	return s.log.check(object)
}

// resetStock makes the stock bucket empty.
func (s *site) resetStock(ctx context.Context) error {
	js, err := jetstream.New(s.Conn)
	if err == nil && s.stock != nil {
		err = js.DeleteObjectStore(ctx, "stock")
	}
	if err == nil {
		s.stock, err = js.CreateObjectStore(ctx, jetstream.ObjectStoreConfig{Bucket: "stock"})
	}
	return err
}
