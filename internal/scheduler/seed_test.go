package scheduler_test

import "flag"

// Every run tries the same cases. -rapid.seed=0 tries new ones.
func init() { _ = flag.Set("rapid.seed", "1") }
