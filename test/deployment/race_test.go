//go:build race

package deployment

// The race detector makes these tests eight times slower, so with it each runs on one version. CI also runs them without it.
func init() { oneVersionEach = true }
