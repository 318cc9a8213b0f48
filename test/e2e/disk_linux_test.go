package e2e

import (
	"math"
	"syscall"
	"testing"
	"unsafe"

	"github.com/maas-agent/maas-agent/api"
)

// limitFiles makes the process's writes fail beyond a size, as a full disk does, and needs no privilege.
func (p *process) limitFiles(size uint64) {
	p.t.Helper()
	var limit syscall.Rlimit
	must(p.t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &limit))
	limit.Cur = min(size, limit.Max)
	_, _, errno := syscall.RawSyscall6(syscall.SYS_PRLIMIT64, uintptr(p.cmd.Process.Pid), syscall.RLIMIT_FSIZE, uintptr(unsafe.Pointer(&limit)), 0, 0, 0)
	if errno != 0 {
		p.t.Fatal(errno)
	}
}

func TestAFullDiskIsOutlastedWithNoRestart(t *testing.T) {
	t.Parallel()
	s, a := startSite(t, 3)
	full := s.interruptAt("deploy", func() { a.limitFiles(1) })
	s.submit(deploy("web", 2))
	s.wait("a deployment", full)
	a.awaitTrouble("cannot write to state_dir")

	a.limitFiles(math.MaxUint64)
	a.awaitReady()
	s.await("web", api.StateSucceeded)
	s.do(allocate("db", 1))
	s.checkPromises(3, 2)
}
