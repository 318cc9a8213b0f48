package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"reflect"
	"strings"

	"github.com/maas-agent/maas-agent/api"
	"github.com/maas-agent/maas-agent/handlers"
)

// maxIntentFile has room for 32 of the largest intents.
const maxIntentFile = 32 * api.MaxRequestSize

func displayName(path string) string {
	if path == "-" {
		return "standard input"
	}
	return path
}

// read returns up to limit+1 bytes of a file, or for "-" of standard input.
func (c *cli) read(ctx context.Context, path string, limit int64) ([]byte, error) {
	source := c.stdin
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		source = file
	}
	type result struct {
		data []byte
		err  error
	}
	// A read of a terminal cannot be interrupted; if it is given up, it ends with the process.
	done := make(chan result, 1)
	go func() {
		data, err := io.ReadAll(io.LimitReader(source, limit+1))
		done <- result{data, err}
	}()
	select {
	case r := <-done:
		return r.data, r.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// readRequests reads and checks every file, and reports the mistakes of all of them.
func (c *cli) readRequests(ctx context.Context, paths []string) ([]api.Request, error) {
	var requests []api.Request
	var mistakes []error
	byID := map[string]api.Request{}
	for _, path := range paths {
		found, err := c.readRequestFile(ctx, path)
		mistakes = append(mistakes, err)
		for _, r := range found {
			first, repeated := byID[r.ID]
			if !repeated || r.ID == "" {
				requests, byID[r.ID] = append(requests, r), r
			} else if !reflect.DeepEqual(first, r) {
				mistakes = append(mistakes, fmt.Errorf("%s: the id %s is also that of an earlier intent with other content", displayName(path), r.ID))
			}
		}
	}
	if err := errors.Join(mistakes...); err != nil {
		return nil, badInput{err}
	}
	return requests, nil
}

func (c *cli) readRequestFile(ctx context.Context, path string) ([]api.Request, error) {
	data, err := c.read(ctx, path, maxIntentFile)
	if err != nil {
		return nil, err
	}
	if len(data) > maxIntentFile {
		return nil, fmt.Errorf("%s: the file is larger than the limit of %d MiB", displayName(path), maxIntentFile>>20)
	}
	return handlers.Requests.ReadFile(displayName(path), data)
}

func randomID(kind api.Kind) string { return string(kind) + "-" + strings.ToLower(rand.Text()[:10]) }
