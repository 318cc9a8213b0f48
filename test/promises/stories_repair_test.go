package promises

func init() { stories = append(stories, repairStories...) }

// kept is a member that has failed to deploy, for a cause that has since been mended.
func kept(r *rig) {
	faulty(0, "deploy")(r)
	r.do(`{id: first, kind: deploy, allocation: web, count: 1, on_failure: keep, on_release: {quick_erase: true}, set: ` + labels + `}`)
	r.MAAS.ClearFault(r.nth(0))
}

var repairStories = []story{
	{name: "repair by deploying again", machines: 1, given: kept, when: sends(`{id: web, kind: deploy, allocation: web, on_failure: keep}`), ends: "succeeded"},
	{
		name: "repair by setting aside", machines: 2, given: faulty(0, "deploy"), ends: "succeeded",
		when: func(r *rig) {
			r.submit(`{id: web, kind: deploy, match: {system_id: %s}, on_failure: replace, on_release: {quick_erase: true}, set: {hostname: web}}`, r.nth(0))
		},
	},
}
