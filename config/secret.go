package config

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"reflect"
	"strings"

	"github.com/maas-agent/maas-agent/internal/document"
)

// String hides the secret, but shows whether there is one.
func (s Secret) String() string {
	if s == "" {
		return ""
	}
	return "(hidden)"
}

// Format hides the secret from every verb of fmt.
func (s Secret) Format(state fmt.State, _ rune) { fmt.Fprint(state, s.String()) }

// LogValue hides the secret from slog.
func (s Secret) LogValue() slog.Value { return slog.StringValue(s.String()) }

// MarshalText hides the secret from JSON and YAML.
func (s Secret) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// secretFile is the path of a secret that has not been read yet.
type secretFile string

const maxSecretSize = 64 << 10

// readSecret runs as the settings are decoded, so a file that a later source overrides need not exist.
func readSecret(_, _ reflect.Type, value any) (_ any, err error) {
	if path, inFile := value.(secretFile); inFile {
		value, err = path.read()
	}
	if secret, isSecret := value.(Secret); isSecret {
		value = Secret(strings.TrimRight(string(secret), "\r\n"))
	}
	return value, err
}

func (path secretFile) read() (Secret, error) {
	file, err := os.Open(string(path))
	if err != nil {
		// The path is left out: it may be the secret itself, given under the wrong key.
		return "", fmt.Errorf("names a file that cannot be read: %w", errors.Unwrap(err))
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretSize+1))
	if err != nil {
		return "", err
	}
	if len(data) > maxSecretSize {
		return "", fmt.Errorf("%s is larger than the limit of %d KiB", path, maxSecretSize>>10)
	}
	text, err := document.Text(data)
	if err != nil {
		return "", fmt.Errorf("%s %w", path, err)
	}
	if strings.TrimSpace(text) == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return Secret(text), nil
}
