package document

import (
	"bytes"
	"errors"
	"regexp"
	"strings"
	"unicode/utf8"

	"golang.org/x/net/html/charset"
)

const byteOrderMark = "\ufeff"

var (
	notASCII = regexp.MustCompile(`[^[:ascii:]]+`)
	lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n")
)

// Text returns a file in UTF-8, UTF-16 or Windows-1252 as UTF-8, with LF line ends and no byte order mark.
func Text(data []byte) (string, error) {
	// The library reads only 1,024 bytes, so it is shown those that tell encodings apart.
	sample := append(bytes.Join(notASCII.FindAll(data, 1024), []byte(" ")), ' ')
	encoding, _, _ := charset.DetermineEncoding(sample, "")
	text, err := encoding.NewDecoder().String(string(data))

	// Some Windows programs end a file with Ctrl-Z, or pad it.
	text = strings.TrimRight(strings.TrimLeft(text, byteOrderMark), "\x00\x1a")
	if err != nil || strings.ContainsRune(text, 0) || !utf8.Valid(data) && strings.ContainsRune(text, utf8.RuneError) {
		return "", errors.New("is not text in UTF-8, Windows-1252, or UTF-16 with a byte order mark; save it as UTF-8")
	}
	// Files that were joined with cat have a mark where each one began.
	return strings.ReplaceAll(lineEnds.Replace(text), "\n"+byteOrderMark, "\n"), nil
}
