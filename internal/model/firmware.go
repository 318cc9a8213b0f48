package model

import (
	"slices"
	"strings"
)

// fillers are what firmware says when the maker filled in nothing.
var fillers = []string{
	"unknown", "none", "n/a", "na", "null", "empty", "invalid", "default", "default string", "oem", "o.e.m.",
	"not specified", "not available", "not applicable", "not present", "not settable", "no serial",
	"to be filled by o.e.m.", "to be filled by oem", "system serial number", "chassis serial number",
	"system manufacturer", "system product name", "123456789", "0123456789", "1234567890",
}

// FirmwareText returns a serial, vendor or product name, or "" if it is only a filler.
func FirmwareText(text string) string {
	text = strings.TrimSpace(text)
	if lower := strings.ToLower(text); slices.Contains(fillers, lower) || strings.Trim(lower, "0x.- ") == "" {
		return ""
	}
	return text
}
