package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/blobbus/blobbus/cachenode/history"
	"github.com/blobbus/blobbus/cmd/blobbus/internal/console"
)

func historyServeCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use: "serve", Args: positional,
		Short: "Serve the archives as Flink's HistoryServer does, with a web page",
		Example: `  blobbus history serve
  blobbus history serve --storage pebble --dir /var/cache/blobbus --max-age 720h`,
	}
	var cfg history.Config
	var storage string
	var web httpFlags
	flags := cmd.Flags()
	flags.StringVar(&cfg.Dir, "dir", "", "unpack archives in this `folder` (default: in the user's cache folder)")
	choiceVar(flags, &storage, "storage", []string{string(history.File), string(history.Pebble)}, "keep each document in a file, or all in Pebble")
	flags.IntVar(&cfg.MaxArchives, "max-archives", 0, "delete all but the `N` latest archives, from the store too")
	durationVar(flags, &cfg.MaxAge, "max-age", 0, "delete archives that ended longer ago, from the store too")
	web.addFlags(flags, "127.0.0.1:8082")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if cfg.MaxArchives < 0 {
			return usagef("--max-archives cannot be negative: 0 keeps everything")
		}
		cfg.Storage, cfg.Logger, web.console.Logger = history.Storage(storage), a.logger, a.logger
		return historyServe(cmd.Context(), a, cfg, web)
	}
	return cmd
}

func historyServe(ctx context.Context, a *app, cfg history.Config, web httpFlags) (err error) {
	server, err := web.listen(a.logger)
	if err != nil {
		return err
	}
	defer server.close()
	blobs, err := a.blobs()
	if _, down := errors.AsType[noNATSError](err); down {
		a.logger.Warn("serving only what is already unpacked until NATS answers", "error", err)
		blobs, err = a.blobsOffline()
	}
	if err != nil {
		return err
	}
	if cfg.Dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return fmt.Errorf("%w: name a folder with --dir", err)
		}
		cfg.Dir = filepath.Join(base, "blobbus", blobs.Bus().Namespace())
	}
	node, err := history.Open(blobs, cfg)
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, node.Close()) }()
	// Ready means able to answer, which a node is from its own files.
	web.console.Ready = func(context.Context) error { return nil }
	handler, err := console.NewHistory(node, web.console)
	if err != nil {
		return usageError{err}
	}
	server.serve(handler)
	a.logger.Info("ready", "http", server.url, "storage", cfg.Storage, "dir", cfg.Dir)
	<-ctx.Done()
	server.close() // lets requests finish before the node goes
	return nil
}
