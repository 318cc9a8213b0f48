package project

import (
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"
)

func TestLinksLeadSomewhere(t *testing.T) {
	pages := map[string]page{}
	for _, name := range find(t, ".", ".md") {
		pages[name] = readPage(t, name)
	}
	for name, p := range pages {
		for _, link := range p.links {
			address, err := url.Parse(link)
			must(t, err)
			if address.IsAbs() {
				continue
			}
			target := name
			if address.Path != "" {
				target = path.Join(path.Dir(name), address.Path)
			}
			if _, err := os.Stat(filepath.Join(root, target)); err != nil || !filepath.IsLocal(target) {
				t.Errorf("%s links to %s, which is not in the repository", name, link)
			} else if address.Fragment != "" && !pages[target].anchors[address.Fragment] {
				t.Errorf("%s links to %s, but %s has no such heading", name, link, target)
			}
		}
	}
}

func TestReadmeListsEveryPage(t *testing.T) {
	links := readPage(t, "README.md").links
	for _, name := range find(t, "docs", ".md") {
		if !slices.Contains(links, name) {
			t.Errorf("add %s to the table in README.md", name)
		}
	}
}
