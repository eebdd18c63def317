package historycmd

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/blobbus/blobbus/cachenode/history"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/cli"
	"github.com/blobbus/blobbus/logship"
	"github.com/blobbus/blobbus/objectstore"
)

// How much of the workers' logs an archive keeps.
const (
	archiveTailLines = 200
	archiveLineBytes = 4 << 10
	archiveLogBytes  = 8 << 20 // all workers together
)

type archivedArtifact struct {
	Key     objectstore.Key `json:"key"`
	Label   string          `json:"label"`
	Size    int64           `json:"size"`
	Created int64           `json:"created"`
}

type archivedLog struct {
	Worker string `json:"worker"`
	File   string `json:"file"`
	Tail   string `json:"tail"`
	Error  string `json:"error,omitempty"`
}

// ArchiveJob stores a history archive of a job's artifacts and of the workers'
// log tails, and prints its id.
func ArchiveJob(ctx context.Context, a *cli.App, blobs *objectstore.Client, job string) error {
	// The id stands for this run of the job: archiving it again replaces the
	// archive, and a later job of the same name gets its own.
	run := sha256.New()
	fmt.Fprintln(run, job)
	end := time.Now()
	start := end
	var artifacts []archivedArtifact
	for info, err := range blobs.List(ctx, objectstore.InJob(job), objectstore.OfKind(objectstore.Artifact)) {
		if err != nil {
			return err
		}
		artifacts = append(artifacts, archivedArtifact{info.Key, info.Label, info.Size, info.Created.UnixMilli()})
		fmt.Fprintln(run, info.Key, info.Created.UnixMilli())
		if info.Created.Before(start) {
			start = info.Created
		}
	}
	if len(artifacts) == 0 {
		return errors.New(`it has no artifacts: check the name with "blobbus status", or leave out --archive`)
	}
	logs, err := archiveLogs(ctx, logship.NewClient(blobs), start)
	if err != nil {
		return err
	}
	id := hex.EncodeToString(run.Sum(nil)[:16])
	documents := archiveFlinkDocuments(id, job, start.UnixMilli(), end.UnixMilli())
	documents["/jobs/"+id+"/artifacts"] = map[string]any{"artifacts": artifacts}
	documents["/jobs/"+id+"/logs"] = map[string]any{"logs": logs}
	archive, err := history.Put(ctx, blobs, documents)
	if err == nil {
		printImported(a, history.Imported{Archive: archive})
	}
	return err
}

// archiveFlinkDocuments describes a job as Flink would a finished one without tasks.
func archiveFlinkDocuments(id, name string, start, end int64) map[string]any {
	job := func(fields map[string]any) map[string]any {
		fields["jid"], fields["name"], fields["state"] = id, name, "FINISHED"
		fields["start-time"], fields["end-time"], fields["duration"] = start, end, end-start
		return fields
	}
	tasks := map[string]int{}
	for state := range strings.FieldsSeq("total created scheduled deploying initializing running finished canceling canceled failed reconciling") {
		tasks[state] = 0
	}
	return map[string]any{
		"/jobs/overview": map[string]any{"jobs": []any{job(map[string]any{"last-modification": end, "tasks": tasks})}},
		"/jobs/" + id: job(map[string]any{
			"now": end, "vertices": []any{},
			"timestamps": map[string]int64{"CREATED": start, "RUNNING": start, "FINISHED": end},
			"plan":       map[string]any{"jid": id, "name": name, "nodes": []any{}},
		}),
		"/jobs/" + id + "/exceptions": map[string]any{"exceptionHistory": map[string]any{"entries": []any{}, "truncated": false}},
	}
}

// archiveLogs reads the main log of each worker that has run since start. A
// worker that cannot answer is recorded as such and does not fail the archive.
func archiveLogs(ctx context.Context, client *logship.Client, start time.Time) ([]archivedLog, error) {
	workers, err := client.Workers(ctx)
	if err != nil {
		return nil, err
	}
	workers = slices.DeleteFunc(workers, func(w logship.Worker) bool {
		return w.State == logship.Gone && w.LastSeen.Before(start)
	})
	logs := make([]archivedLog, len(workers))
	var reads errgroup.Group
	reads.SetLimit(16)
	for i, worker := range workers {
		reads.Go(func() error {
			page, err := client.Page(ctx, worker.ID, "", logship.WithLimit(archiveTailLines), logship.WithMaxLine(archiveLineBytes))
			logs[i] = archivedLog{Worker: worker.ID, File: page.File.Name, Tail: archiveTail(page.Lines, archiveLogBytes/len(workers))}
			if err != nil {
				logs[i].Error = err.Error()
			}
			return ctx.Err()
		})
	}
	return logs, reads.Wait()
}

// archiveTail joins the last lines that fit in room.
func archiveTail(lines []logship.Line, room int) string {
	first := len(lines)
	for first > 0 && len(lines[first-1].Text) < room {
		first--
		room -= len(lines[first].Text) + 1
	}
	var tail strings.Builder
	for _, line := range lines[first:] {
		tail.WriteString(line.Text + "\n")
	}
	return tail.String()
}
