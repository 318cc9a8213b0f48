package store

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
)

// The first byte of stored secrets gives their format.
const (
	secretsPlain  = 'p'
	secretsSealed = 's'
)

// ErrSecretKey means that secrets.key has changed.
var ErrSecretKey = errors.New("its secrets were stored under another secrets.key")

func secretsKey(intent string) string { return "secret." + intent }

func (s *Store) putSecrets(ctx context.Context, intent string, secrets []byte) error {
	if s.options.SecretKey == "" {
		return s.overwrite(ctx, secretsKey(intent), append([]byte{secretsPlain}, secrets...))
	}
	sealer, err := s.sealer()
	if err != nil {
		return err
	}
	return s.overwrite(ctx, secretsKey(intent), sealer.Seal([]byte{secretsSealed}, nil, secrets, []byte(intent)))
}

// Secrets returns what was stored apart from an intent, or nil if there is nothing.
func (s *Store) Secrets(ctx context.Context, intent string) ([]byte, error) {
	entry, err := s.get(ctx, secretsKey(intent))
	switch {
	case errors.Is(err, ErrNotFound):
		return nil, nil
	case err != nil:
		return nil, err
	case len(entry.Value) > 0 && entry.Value[0] == secretsPlain:
		return entry.Value[1:], nil
	case len(entry.Value) == 0 || entry.Value[0] != secretsSealed:
		return nil, fmt.Errorf("the secrets of intent %s: %w", intent, ErrNewerStore)
	}
	sealer, err := s.sealer()
	if err != nil {
		return nil, err
	}
	secrets, err := sealer.Open(nil, nil, entry.Value[1:], []byte(intent))
	if err != nil {
		return nil, fmt.Errorf("intent %s: %w", intent, ErrSecretKey)
	}
	return secrets, nil
}

// DropSecrets deletes an intent's secrets, if it has any.
func (s *Store) DropSecrets(ctx context.Context, intent string) error {
	entry, err := s.get(ctx, secretsKey(intent))
	if errors.Is(err, ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	return s.delete(ctx, entry.Key, entry.Revision)
}

func (s *Store) sealer() (cipher.AEAD, error) {
	key, err := hkdf.Key(sha256.New, []byte(s.options.SecretKey), nil, "maas-agent secrets", 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
