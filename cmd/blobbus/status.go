package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
	"github.com/blobbus/blobbus/objectstore"
)

func statusCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show the installation's health, usage and jobs",
		Example: `  blobbus status
  blobbus status --json`,
		Args:              positional,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		blobs, err := a.blobs()
		if err != nil {
			return err
		}
		status, err := blobs.Status(cmd.Context())
		switch {
		case err != nil:
			return err
		case *asJSON:
			return a.printJSON(status)
		}
		t := a.table()
		addSummary(t, status)
		addBuckets(t, status.Buckets)
		addJobs(t, status.Jobs)
		return t.flush()
	}
	return cmd
}

func addSummary(t *table, status objectstore.Status) {
	t.row("Namespace:", status.Namespace)
	t.row("Housekeeper:", cmp.Or(status.Housekeeper, "none yet"))
	t.row("Retention:", settings.FormatDuration(status.Retention))
	t.row("Blobs:", fmt.Sprintf("%d (%s)", status.Blobs, formatSize(status.Bytes)))
	t.row("Holds:", status.Holds)
	for _, tier := range status.Tiers {
		t.row(fmt.Sprintf("Tier %s:", tier.Tier), formatUsage(tier.Bytes, tier.Quota))
	}
	if status.HA {
		t.row("Awaiting copy:", formatUsage(status.AwaitingCopy, status.MaxAwaitingCopy))
	} else {
		t.row("HA tier:", "off")
	}
	t.row("Lost:", status.LostCount)
	for _, key := range status.Lost {
		t.row("Lost blob:", key)
	}
}

func addBuckets(t *table, buckets []objectstore.BucketStatus) {
	t.row()
	t.row("BUCKET", "TIER", "STORAGE", "NODE", "REPLICAS", "USED", "HEALTH")
	for _, b := range buckets {
		storage := "file"
		if b.Memory {
			storage = "memory"
		}
		t.row(b.Name, b.Tier, storage, b.Node, b.Replicas, formatUsage(b.Bytes, b.MaxBytes), cmp.Or(b.Error, "ok"))
	}
}

func addJobs(t *table, jobs []objectstore.JobStatus) {
	if len(jobs) == 0 {
		return
	}
	t.row()
	t.row("JOB", "STATE", "BLOBS", "SIZE")
	for _, job := range jobs {
		state := "closed"
		if job.Open {
			state = "open"
		}
		t.row(job.Name, state, job.Blobs, formatSize(job.Bytes))
	}
}

func formatUsage(used, limit int64) string {
	if limit <= 0 {
		return formatSize(used)
	}
	return formatSize(used) + " of " + formatSize(limit)
}
