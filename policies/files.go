package policies

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/maas-agent/maas-agent/internal/document"
)

// file is one source of policies, as it was when it was read.
type file struct {
	path     string
	content  string
	isConfig bool
}

// readFiles reads each source once, however many globs or links lead to it.
func readFiles(configFile string, globs []string) ([]file, error) {
	var paths []string
	if configFile != "" {
		paths = append(paths, configFile)
	}
	for _, glob := range globs {
		matches, err := expand(glob)
		if err != nil {
			return nil, fmt.Errorf("policy_files: %s: %w", glob, err)
		}
		paths = append(paths, matches...)
	}
	var files []file
	var seen []fs.FileInfo
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			return nil, fmt.Errorf("reading policies: %w", err)
		}
		if slices.ContainsFunc(seen, func(other fs.FileInfo) bool { return os.SameFile(info, other) }) {
			continue
		}
		content, err := readFile(path, info)
		if err != nil {
			return nil, fmt.Errorf("reading policies: %w", err)
		}
		seen, files = append(seen, info), append(files, file{path: path, content: content, isConfig: path == configFile})
	}
	return files, nil
}

func readFile(path string, info fs.FileInfo) (string, error) {
	switch {
	case info.IsDir():
		return "", fmt.Errorf("%s is a directory; name its files, as in %s", path, filepath.Join(path, "*.yaml"))
	case info.Mode()&fs.ModeNamedPipe != 0:
		return "", fmt.Errorf("%s is a pipe; policies are read more than once, so they need a file", path)
	}
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, document.MaxSize+1))
	return string(content), err
}

// expand leaves out what editors and Kubernetes keep beside the real files.
func expand(glob string) ([]string, error) {
	if _, err := os.Lstat(glob); err == nil || !strings.ContainsAny(glob, "*?[") {
		return []string{glob}, nil
	}
	// Glob would take a directory that it may not read for an empty one.
	if _, err := os.ReadDir(filepath.Dir(glob)); errors.Is(err, fs.ErrPermission) {
		return nil, err
	}
	matches, err := filepath.Glob(glob)
	return slices.DeleteFunc(matches, func(path string) bool {
		name := filepath.Base(path)
		hidden := name[0] == '.' && filepath.Base(glob)[0] != '.'
		info, err := os.Stat(path)
		return hidden || name[0] == '#' || strings.HasSuffix(name, "~") || err == nil && info.IsDir()
	}), err
}
