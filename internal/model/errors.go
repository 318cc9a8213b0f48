package model

import (
	"fmt"

	"github.com/maas-agent/maas-agent/api"
)

// Errorf makes an error that ends an intent. Any other error is taken to be passing, and is retried.
func Errorf(code api.Code, format string, args ...any) *api.Error {
	return &api.Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// Hinted is Errorf with a hint at what would work.
func Hinted(code api.Code, hint, format string, args ...any) *api.Error {
	err := Errorf(code, format, args...)
	err.Hint = hint
	return err
}
