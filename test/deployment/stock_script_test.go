package deployment

import (
	"strings"
	"testing"
	"time"

	"github.com/maas-agent/maas-agent/api"
)

func TestAKeptMachineWhoseScriptFailedIsNeverCalledDeployed(t *testing.T) {
	const take = `{id: %s, kind: deploy, allocation: keep, from: w, ttl: 1h, on_failure: keep, user_data: "#!/bin/sh\n%s"}`
	run(t, 2, func(w world) {
		w.apply(`stock: {}, count: 2`)
		first := w.Failed(w.Do(take, "keep", "exit 7"), api.CodeMAASFailed, "exit status 7")
		w.expect(strings.Contains(first.Error.Hint, "release it"), "a hint for a machine that is kept", first)
		for _, fields := range []string{``, `user_data: "#!/bin/sh\nexit 7"`, `user_data: "#!/bin/sh\ntrue"`} {
			w.Failed(w.Do(`{kind: deploy, allocation: keep, %s}`, fields), api.CodeWrongState, "script failed", "exit status 7")
		}
		w.Failed(w.Do(take, "keep-r2", "true"), api.CodeWrongState, "still holds")
		w.Must(`{kind: release, allocation: keep}`)
		w.only(w.Do(take, "keep-r3", "true"), true)
		w.Must(`{kind: deploy, allocation: keep}`)
	})
}

func TestAKeptMachineWhoseScriptTimedOutIsNeverCalledDeployed(t *testing.T) {
	run(t, 1, func(w world) {
		w.apply(`stock: {}, count: 1`)
		w.Failed(w.Do(`{id: slow, kind: deploy, from: w, timeout: 2m, on_failure: keep, user_data: "#!/bin/sh\nsleep 900"}`), api.CodeTimeout)
		w.Pass(time.Minute)
		w.Failed(w.Do(`{kind: deploy, allocation: slow}`), api.CodeWrongState, "did not finish")
	})
}
