package e2e

import "syscall"

// A test binary that times out runs no clean-up, so the kernel ends its children.
func init() { childAttributes = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
