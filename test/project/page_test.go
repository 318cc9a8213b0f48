package project

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

// page is what the tests need of a Markdown file.
type page struct {
	anchors map[string]bool
	links   []string
	blocks  []block
}

// block is a fenced example.
type block struct{ place, language, text string }

var notInAnchors = regexp.MustCompile(`[^\p{L}\p{N}_ -]`)

func readPage(t *testing.T, name string) page {
	t.Helper()
	source := []byte(read(t, name))
	p := page{anchors: map[string]bool{}}
	tree := goldmark.New(goldmark.WithExtensions(extension.Table)).Parser().Parse(text.NewReader(source))
	must(t, ast.Walk(tree, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if !entering {
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Heading:
			title := strings.ToLower(string(node.Lines().Value(source)))
			p.anchors[strings.ReplaceAll(notInAnchors.ReplaceAllString(title, ""), " ", "-")] = true
		case *ast.Link:
			p.links = append(p.links, string(node.Destination))
		case *ast.Image:
			p.links = append(p.links, string(node.Destination))
		case *ast.FencedCodeBlock:
			if node.Info != nil {
				line := 1 + bytes.Count(source[:node.Info.Segment.Start], []byte("\n"))
				p.blocks = append(p.blocks, block{fmt.Sprintf("%s:%d", name, line), string(node.Language(source)), string(node.Lines().Value(source))})
			}
		}
		return ast.WalkContinue, nil
	}))
	return p
}

// blocksIn returns the examples of every page that are in one of the languages.
func blocksIn(t *testing.T, languages ...string) (blocks []block) {
	t.Helper()
	for _, name := range find(t, ".", ".md") {
		for _, b := range readPage(t, name).blocks {
			if slices.Contains(languages, b.language) {
				blocks = append(blocks, b)
			}
		}
	}
	if len(blocks) == 0 {
		t.Fatalf("the manual has no %v examples", languages)
	}
	return blocks
}
