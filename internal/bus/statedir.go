package bus

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
)

// The embedded server's files in state_dir, beside its jetstream directory.
const (
	lockFile  = "nats.lock"
	tokenFile = "nats.token"
	urlFile   = "nats.url"
	keyFile   = "nats.key"
)

// sealedPrefix starts a key file that needs secrets.key. A salt and the sealed key follow.
const sealedPrefix = "sealed-v1:"

type stateDir string

func (d stateDir) path(name string) string { return filepath.Join(string(d), name) }

// lock is held by the kernel, so it ends with the process however that ends.
func (d stateDir) lock() (*flock.Flock, error) {
	if d == "" {
		return nil, errors.New("state_dir is not set, and the embedded NATS server keeps its data there")
	}
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("state_dir: %w", err)
	}
	lock := flock.New(d.path(lockFile))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("lock state_dir: %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another agent is using the state_dir %s: stop it, or give this one a state_dir of its own", d)
	}
	return lock, nil
}

// read gives "" for a file that is not there.
func (d stateDir) read(name string) (string, error) {
	if d == "" {
		return "", nil
	}
	data, err := os.ReadFile(d.path(name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return "", err
	}
	return strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff")), nil
}

// write leaves the old file or the new one whatever happens, with mode 0600.
func (d stateDir) write(name, line string) error {
	file, err := os.CreateTemp(string(d), "."+name+"-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(file.Name()) }()
	_, err = file.WriteString(line + "\n")
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	if err := os.Rename(file.Name(), d.path(name)); err != nil {
		return err
	}
	dir, err := os.Open(string(d))
	if err != nil {
		return err
	}
	_ = dir.Sync() // Not every system can sync a directory.
	return dir.Close()
}

// hasRoom reports whether the disk takes one of JetStream's largest files. The bytes are random, since a disk may compress.
func (d stateDir) hasRoom() bool {
	const name = "nats.probe"
	defer func() { _ = os.Remove(d.path(name)) }()
	data := make([]byte, 8<<20)
	_, _ = rand.Read(data)
	return d.write(name, string(data)) == nil
}

func (d stateDir) makeToken() (string, error) {
	token, err := d.read(tokenFile)
	if err != nil || token != "" {
		return token, err
	}
	token = rand.Text()
	return token, d.write(tokenFile, token)
}

// dataKey returns the key of JetStream's files. It is made once and never changes;
// secrets.key seals the file that holds it. So setting secrets.key later is one
// rename, and a wrong one is refused before NATS can take its files for damaged.
func (d stateDir) dataKey(secret string) (string, error) {
	key, err := d.read(keyFile)
	if err != nil {
		return "", err
	}
	if sealed, ok := strings.CutPrefix(key, sealedPrefix); ok {
		if key, ok = unseal(sealed, secret); !ok {
			return "", fmt.Errorf("secrets.key does not open %s: set it to the key that this state_dir was used with", d.path(keyFile))
		}
		return key, nil
	}
	if key != "" && secret == "" {
		return key, nil
	}
	if key == "" {
		if data, _ := os.ReadDir(d.path(server.JetStreamStoreDir)); len(data) > 0 {
			return "", fmt.Errorf("%s is missing, and the data beside it cannot be read without it: restore it from a backup", d.path(keyFile))
		}
		key = rand.Text() + rand.Text()
	}
	if secret == "" {
		return key, d.write(keyFile, key)
	}
	salt := rand.Text()
	box, err := sealer(secret, salt)
	if err != nil {
		return "", err
	}
	return key, d.write(keyFile, sealedPrefix+salt+":"+hex.EncodeToString(box.Seal(nil, nil, []byte(key), nil)))
}

func unseal(sealed, secret string) (string, bool) {
	salt, text, _ := strings.Cut(sealed, ":")
	data, badText := hex.DecodeString(text)
	box, err := sealer(secret, salt)
	if badText != nil || err != nil {
		return "", false
	}
	key, err := box.Open(nil, nil, data, nil)
	return string(key), err == nil
}

func sealer(secret, salt string) (cipher.AEAD, error) {
	// The key may be a passphrase, so each guess is made to cost.
	const rounds = 600_000
	key, err := pbkdf2.Key(sha256.New, secret, []byte(salt), rounds, 32)
	if err != nil {
		return nil, err
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}
