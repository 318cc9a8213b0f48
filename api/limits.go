package api

import (
	"regexp"
	"time"
)

const (
	// NamePattern is what ids and names must match.
	NamePattern = `^[A-Za-z0-9][A-Za-z0-9_-]{0,63}$`
	// NameRule says NamePattern in words.
	NameRule = "must be 1 to 64 letters, digits, - and _, and start with a letter or digit"
	// MaxDuration is the longest timeout, wait or ttl.
	MaxDuration = Duration(3650 * 24 * time.Hour)
)

var namePattern = regexp.MustCompile(NamePattern)

// ValidName reports whether name may be an id, or the name of an allocation, member, caller or site.
func ValidName(name string) bool { return namePattern.MatchString(name) }
