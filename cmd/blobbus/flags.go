package main

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/blobbus/blobbus/cmd/blobbus/internal/settings"
)

// sizeVar defines a flag that reads a number of bytes as people type it.
func sizeVar(flags *pflag.FlagSet, p *int64, name string, value int64, usage string) {
	*p = value
	flags.Var(&parsedValue[int64]{p, "size", settings.ParseSize, settings.FormatSize}, name, usage)
}

// durationVar defines a flag that reads a duration as people type it.
func durationVar(flags *pflag.FlagSet, p *time.Duration, name string, value time.Duration, usage string) {
	*p = value
	flags.Var(&parsedValue[time.Duration]{p, "duration", settings.ParseDuration, settings.FormatDuration}, name, usage)
}

// choiceVar defines a flag that takes one of choices, the first by default.
func choiceVar(flags *pflag.FlagSet, p *string, name string, choices []string, usage string) {
	*p = choices[0]
	parse := func(text string) (string, error) {
		text = strings.ToLower(strings.TrimSpace(text))
		if !slices.Contains(choices, text) {
			return "", fmt.Errorf("choose one of %s", strings.Join(choices, ", "))
		}
		return text, nil
	}
	flags.Var(&parsedValue[string]{p, strings.Join(choices, "|"), parse, func(s string) string { return s }}, name, usage)
}

// A parsedValue is a flag's value with its own spelling.
type parsedValue[T any] struct {
	target *T
	kind   string
	parse  func(string) (T, error)
	format func(T) string
}

func (v *parsedValue[T]) Type() string   { return v.kind }
func (v *parsedValue[T]) String() string { return v.format(*v.target) }

func (v *parsedValue[T]) Set(text string) error {
	value, err := v.parse(text)
	if err == nil {
		*v.target = value
	}
	return err
}
