package generate_test

import (
	"bytes"
	"flag"
	"os"
	"testing"

	"github.com/maas-agent/maas-agent/internal/schema/generate"
)

var update = flag.Bool("update", false, "write the files")

func TestFilesAreCurrent(t *testing.T) {
	t.Chdir("../../..")
	files, err := generate.Files()
	if err != nil {
		t.Fatal(err)
	}
	for path, want := range files {
		if *update {
			if err := os.WriteFile(path, want, 0o644); err != nil {
				t.Fatal(err)
			}
		}
		if got, err := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s is stale; run make generate", path)
		}
	}
}
