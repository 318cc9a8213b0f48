package changes

import (
	"fmt"
	"math"
	"math/big"
	"regexp"
	"strconv"
	"strings"

	"github.com/maas-agent/maas-agent/api"
)

const (
	mib int64 = 1 << 20
	gib int64 = 1 << 30
)

var sizeForm = regexp.MustCompile(`^(\d{1,19}(?:\.\d{1,19})?) ?(?:([kKmMgGtTpP])([iI]?))?[bB]?$`)

// ParseSize reads a size such as 400GB, 512MiB, 1.5T or a count of bytes. As
// in MAAS, K, M, G, T and P are powers of 1000; with an i they are powers of 1024.
func ParseSize(text string) (int64, error) {
	parts := sizeForm.FindStringSubmatch(strings.TrimSpace(text))
	if parts == nil || parts[2] == "" && strings.Contains(parts[1], ".") {
		return 0, fmt.Errorf("%.40q is not a size; write it like 400GB, 512MiB, 1.5T or a count of bytes", text)
	}
	size, _ := new(big.Rat).SetString(parts[1])
	if parts[2] != "" {
		base := big.NewRat(1000, 1)
		if parts[3] != "" {
			base.SetInt64(1024)
		}
		for range strings.Index("kmgtp", strings.ToLower(parts[2])) + 1 {
			size.Mul(size, base)
		}
	}
	bytes := new(big.Int).Quo(size.Num(), size.Denom())
	if !bytes.IsInt64() {
		return 0, fmt.Errorf("%.40q is larger than any disk", text)
	}
	return bytes.Int64(), nil
}

func isShare(size api.Scalar) bool { return strings.HasSuffix(strings.TrimSpace(string(size)), "%") }

// parseShare reads a size, or a percentage of whole.
func parseShare(text string, whole int64) (int64, error) {
	number, cut := strings.CutSuffix(strings.TrimSpace(text), "%")
	if !cut {
		return ParseSize(text)
	}
	percent, err := strconv.ParseFloat(number, 64)
	if err != nil || !(percent > 0 && percent <= 100) {
		return 0, fmt.Errorf("%.40q is not a percentage above 0 and up to 100", text)
	}
	return int64(math.Ceil(float64(whole) * percent / 100)), nil
}

// sizeText writes a size for people, in the units that it was most likely given in.
func sizeText(bytes int64) string {
	switch {
	case bytes > 0 && bytes%gib == 0:
		return fmt.Sprintf("%d GiB", bytes/gib)
	case bytes > 0 && bytes < 9e8 && bytes%mib == 0:
		return fmt.Sprintf("%d MiB", bytes/mib)
	case bytes < 1e6:
		return fmt.Sprintf("%d B", bytes)
	case bytes < 9e8:
		return fmt.Sprintf("%.4g MB", float64(bytes)/1e6)
	case bytes < 1e12:
		return fmt.Sprintf("%.4g GB", float64(bytes)/1e9)
	}
	return fmt.Sprintf("%.4g TB", float64(bytes)/1e12)
}
