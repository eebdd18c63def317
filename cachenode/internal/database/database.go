// Package database opens Pebble so that a full or failing disk is an error.
//
// Left to itself, Pebble ends the process when it cannot write its log or its
// manifest, and tries for ever to write a table while its writers wait.
package database

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/vfs"
)

// Open opens the database in dir, and changes opts. At the first write that the
// disk refuses it calls failed, from any goroutine, and from then on the folder
// stays as a crash at that moment would have left it.
//
// The database can still be read and closed, even if that write was one of
// Open's own. Its writes seem to succeed, so the caller must report the failure
// and stop making them. A manual Flush or Compact does not end by itself.
func Open(dir string, opts *pebble.Options, log *slog.Logger, failed func(error)) (*pebble.DB, error) {
	d := &disk{FS: cmp.Or(opts.FS, vfs.Default), memory: vfs.NewMem(), failed: failed}
	d.frozen, d.freeze = context.WithCancelCause(context.Background())
	opts.FS, opts.Logger = d, logger{log}
	opts.EventListener = cmp.Or(opts.EventListener, &pebble.EventListener{})
	opts.EventListener.WriteStallBegin = func(pebble.WriteStallBeginInfo) { d.waiting.Add(1) }
	opts.EventListener.WriteStallEnd = func() { d.waiting.Add(-1) }

	d.waiting.Add(1) // Open flushes what it finds in the log
	db, err := pebble.Open(dir, opts)
	d.waiting.Add(-1)
	if err != nil {
		return nil, cmp.Or(d.err(), err)
	}
	return db, nil
}

type logger struct{ log *slog.Logger }

func (l logger) Infof(format string, args ...any)  { l.log.Debug(fmt.Sprintf(format, args...)) }
func (l logger) Errorf(format string, args ...any) { l.log.Error(fmt.Sprintf(format, args...)) }

// Fatalf must not return.
func (l logger) Fatalf(format string, args ...any) { panic("pebble: " + fmt.Sprintf(format, args...)) }
