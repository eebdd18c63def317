package main

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/objectstore"
)

func statCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "stat KEY",
		Short:             "Show a blob's size, digest, holds and copies",
		Example:           `  blobbus stat "$key"`,
		Args:              positional,
		ValidArgsFunction: a.completeKey,
	}
	asJSON := jsonFlag(cmd)
	cmd.RunE = a.withKey(func(ctx context.Context, blobs *objectstore.Client, key objectstore.Key, _ []string) error {
		info, err := blobs.Stat(ctx, key)
		switch {
		case err != nil:
			return err
		case *asJSON:
			return a.printJSON(info)
		}
		t := a.table()
		t.row("Key:", info.Key)
		t.row("Job:", info.Key.Job())
		t.row("Label:", info.Label)
		t.row("Size:", fmt.Sprintf("%s (%d bytes)", formatSize(info.Size), info.Size))
		t.row("SHA-256:", info.Digest)
		t.row("Created:", formatTime(info.Created))
		t.row("State:", blobState(info))
		if !info.DeleteAt.IsZero() {
			t.row("Deletion:", formatTime(info.DeleteAt))
		}
		t.row("Ref-count:", info.RefCount)
		for _, hold := range info.Holds {
			t.row("Hold:", describeHold(hold))
		}
		for _, stored := range info.Copies {
			text := fmt.Sprintf("%s tier, bucket %s", stored.Tier, stored.Bucket)
			if stored.Compressed {
				text += ", compressed to " + formatSize(stored.Stored)
			}
			t.row("Copy:", text)
		}
		return t.flush()
	})
	return cmd
}

func describeHold(hold objectstore.Hold) string {
	parts := []string{hold.Name}
	if hold.Receivers > 0 {
		parts = append(parts, fmt.Sprintf("receivers due: %d", hold.Receivers))
	}
	if hold.Stream != "" {
		parts = append(parts, fmt.Sprintf("for message %d of stream %s", hold.Sequence, hold.Stream))
	}
	if hold.Lease != "" {
		parts = append(parts, "under lease "+hold.Lease)
	}
	if !hold.Expires.IsZero() {
		parts = append(parts, "until "+formatTime(hold.Expires))
	}
	return strings.Join(parts, ", ")
}
