package document

import (
	"bytes"
	"errors"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// Text returns a file as UTF-8 with LF line ends and no byte order mark. It
// reads UTF-8, UTF-16, UTF-32 and Windows-1252, and refuses binary data.
func Text(data []byte) (string, error) {
	if wide, unit := wideEncoding(data); wide != nil {
		decoded, err := wide.NewDecoder().Bytes(data)
		if err != nil || len(data)%unit != 0 {
			return "", errors.New("is cut short, or is not text; save it as UTF-8")
		}
		data = decoded
	}
	// Some Windows programs end a file with Ctrl-Z, or pad it.
	data = bytes.TrimRight(data, "\x00\x1a")
	if bytes.IndexByte(data, 0) >= 0 {
		return "", errors.New("is not text; save it as UTF-8")
	}
	text := strings.ReplaceAll(mend(data), "\r\r\n", "\n")
	text = strings.ReplaceAll(strings.ReplaceAll(text, "\r\n", "\n"), "\r", "\n")
	// Files joined with cat have a mark where each one began.
	return strings.TrimLeft(strings.ReplaceAll(text, "\n"+byteOrderMark, "\n"), byteOrderMark), nil
}

// wideEncoding tells UTF-16 and UTF-32 by their mark, or by how they pad ASCII.
func wideEncoding(data []byte) (wide encoding.Encoding, unit int) {
	if len(data) < 2 {
		return nil, 1
	}
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return utf32.UTF32(utf32.BigEndian, utf32.UseBOM), 4
	case data[0] == 0xff && data[1] == 0xfe, data[0] != 0 && data[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), 2
	case data[0] == 0xfe && data[1] == 0xff, data[0] == 0 && data[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.UseBOM), 2
	}
	return nil, 1
}

// mend reads each byte that is not UTF-8 as Windows-1252, which also suits a
// file that was edited in both.
func mend(data []byte) string {
	if utf8.Valid(data) {
		return string(data)
	}
	var text strings.Builder
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			r = charmap.Windows1252.DecodeByte(data[0])
		}
		text.WriteRune(r)
		data = data[size:]
	}
	return text.String()
}
