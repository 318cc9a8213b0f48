package store

import (
	"encoding/json"
	"errors"
)

// The names below are those of the two formats, and must not follow later changes to the code.

// object is a record whose other fields pass through as they are.
type object map[string]json.RawMessage

// take removes a flag, and reports whether it was set.
func (o object) take(flag string) bool {
	set := string(o[flag]) == "true"
	delete(o, flag)
	return set
}

func (o object) move(from, to string, into object) {
	if value, has := o[from]; has {
		delete(o, from)
		into[to] = value
	}
}

// name gives a field the name of the first case that holds.
func (o object) name(field string, cases ...named) {
	for _, c := range cases {
		if c.holds {
			o[field] = encode(c.name)
			return
		}
	}
}

type named struct {
	name  string
	holds bool
}

func (o object) child(field string) (child object, err error) {
	if child = (object{}); o[field] != nil {
		err = json.Unmarshal(o[field], &child)
	}
	return child, err
}

func (o object) setChild(field string, child object) {
	if delete(o, field); len(child) > 0 {
		o[field] = encode(child)
	}
}

func unchanged(record json.RawMessage, _ oldRecords) (json.RawMessage, error) { return record, nil }

func migrateMachine(record json.RawMessage, _ oldRecords) (json.RawMessage, error) {
	var machine object
	if err := json.Unmarshal(record, &machine); err != nil {
		return nil, err
	}
	hold, err := machine.child("hold")
	hold.name("state", named{"releasing", hold.take("releasing")}, named{"allocated", hold.take("owned")}, named{"asked", hold.take("asked")})
	machine.setChild("hold", hold)
	return encode(machine), err
}

// migrateTask turns the flags that all kinds shared into the phase and state of the task's own kind.
func migrateTask(record json.RawMessage, old oldRecords) (json.RawMessage, error) {
	var task object
	var head struct{ Intent, Token string }
	var intent struct {
		Request struct {
			Kind  string
			Adopt bool
		}
	}
	if err := errors.Join(json.Unmarshal(record, &task), json.Unmarshal(record, &head)); err != nil {
		return nil, err
	}
	// A task without its intent is left over from a claim, and will be dropped.
	if stored := old("intent", head.Intent); stored != nil {
		if err := json.Unmarshal(stored, &intent); err != nil {
			return nil, err
		}
	}
	undoing, done := task.take("undoing"), task.take("done")
	task.name("status", named{"undone", undoing && done}, named{"undoing", undoing}, named{"done", done})
	try, err := task.child("try")
	try.name("answer", named{"accepted", try.take("accepted")}, named{"pending", try.take("unanswered")})

	configured, started, deployed := task.take("configured"), task.take("started"), task.take("deployed")
	commissioned, redeploy, standsIn := task.take("commissioned"), task.take("redeploy"), task.take("stands_in")
	state := object{}
	switch intent.Request.Kind {
	case "commission":
		task.name("phase", named{"commissioning", started}, named{"observed", commissioned})
		try.move("before", "previous_run", state)
	case "release":
		task.name("phase", named{"reserved", configured})
	case "allocate", "deploy":
		task.name("phase", named{"deployed", deployed && started}, named{"found", deployed}, named{"deploying", started},
			named{"configured", configured}, named{"resetting", redeploy}, named{"replacing", task["failed"] != nil})
		state.name("source", named{"stand_in", standsIn}, named{"adopted", intent.Request.Adopt && head.Token != ""}, named{"chosen", head.Token != ""})
	}
	try.move("before", "releases", try)
	for _, field := range []string{"placeholder", "last_ready", "passed", "failed", "failure"} {
		task.move(field, field, state)
	}
	task.move("acquitted", "cleared", state)
	task.setChild("try", try)
	task.setChild("state", state)
	return encode(task), err
}
