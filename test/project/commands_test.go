package project

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// ownCommand matches the arguments of the program where it starts a command or follows a pipe.
var ownCommand = regexp.MustCompile(`(?m)(?:^(?:sudo |\w+=\S+ )*|\| |go run \./cmd/)maas(?:-intent)?-agent ([^#|>&;)\n]*)`)

// With --help the program checks the command, its flags and their values, and does nothing else.
func TestCommandsInTheManualExist(t *testing.T) {
	binary := filepath.Join(t.TempDir(), "maas-agent")
	if output, err := exec.CommandContext(t.Context(), "go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", binary, module+"cmd/maas-agent").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	found := 0
	for _, b := range blocksIn(t, "sh") {
		for _, match := range ownCommand.FindAllStringSubmatch(strings.ReplaceAll(b.text, "\\\n", ""), -1) {
			found++
			own, _, _ := strings.Cut(match[1], " -- ") // What follows is another program's, and so would --help be.
			if output, err := exec.CommandContext(t.Context(), binary, append(strings.Fields(own), "--help")...).CombinedOutput(); err != nil {
				t.Errorf("%s: maas-agent %s: %s", b.place, match[1], output)
			}
		}
	}
	if found == 0 {
		t.Error("the manual has no commands")
	}
}
