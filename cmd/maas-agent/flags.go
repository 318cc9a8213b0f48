package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// oneValue refuses a second value for a flag, or for one key of a flag, where pflag would keep the last.
type oneValue struct {
	pflag.Value
	given map[string]string
}

func (v oneValue) Set(text string) error {
	parts, keyed := []string{"=" + text}, v.Type() == "stringToString"
	if keyed {
		parts = strings.Split(text, ",")
	}
	for _, part := range parts {
		key, value, isPair := strings.Cut(part, "=")
		// It is most likely a script's unset variable.
		if keyed && isPair && (strings.TrimSpace(key) == "" || strings.TrimSpace(value) == "") {
			return errors.New("it needs a name and a value")
		}
		if before, repeated := v.given[key]; repeated && isPair && before != value {
			return fmt.Errorf("%s is given twice, and takes one value", cmp.Or(key, "it"))
		}
		v.given[key] = value
	}
	return v.Value.Set(text)
}

// refuseRepeats covers the flags of a command and of those below it, but for lists and the global ones.
func refuseRepeats(cmd *cobra.Command) {
	cmd.LocalFlags().VisitAll(func(flag *pflag.Flag) {
		if _, isList := flag.Value.(pflag.SliceValue); !isList {
			flag.Value = oneValue{flag.Value, map[string]string{}}
		}
	})
	for _, command := range cmd.Commands() {
		refuseRepeats(command)
	}
}
