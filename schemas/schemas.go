// Package schemas holds the JSON Schemas and the AsyncAPI document, which are
// generated from the Go types.
package schemas

import "embed"

//go:generate go test ../internal/schema/generate -update

// Files are the JSON files in this directory.
//
//go:embed *.json
var Files embed.FS
