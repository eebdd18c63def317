package main

import "github.com/spf13/cobra"

func messageCommands(*app) []*cobra.Command { return nil }
