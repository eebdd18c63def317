package main

import "github.com/spf13/cobra"

func benchCommands(*app) []*cobra.Command { return nil }
