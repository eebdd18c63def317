package main

import "github.com/spf13/cobra"

func cacheCommands(*app) []*cobra.Command { return nil }
