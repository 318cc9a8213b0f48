# Every policy that matches applies, in order. The agent reloads this file when it changes.
policies:
  - name: web
    trigger: allocate
    when: intent.labels.role == "web"
    set:
      hostname: 'web-{{.Seq | pad 2}}' # .Seq is the lowest number that gives a free name
      pool: pool-a
      tags: [web]

  # An inventory's unknown columns become labels; see delivery.csv.
  - name: describe-place
    trigger: ready
    when: intent.labels.rack_slot != ""
    set:
      description: 'Slot {{.Intent.Labels.rack_slot}}'

  - name: no-gpu-for-ci
    trigger: allocate
    when: intent.caller == "ci" && "gpu" in machine.tags
    deny: CI may not use GPU machines
