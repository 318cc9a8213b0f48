# Prometheus alert rules for maas-agent. Scrape every agent under the job name maas-agent.
groups:
  - name: maas-agent
    rules:
      - alert: MAASAgentDown
        expr: up{job="maas-agent"} == 0 or absent(up{job="maas-agent"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus cannot scrape maas-agent {{ $labels.instance }}
          description: Check that the process runs, and that the scrape job sends a token.

      - alert: MAASAgentNoLeader
        # The second half keeps a site in view after its last agent has gone.
        expr: >-
          max by (site) (maas_agent_leader) == 0
          or (max by (site) (max_over_time(maas_agent_leader[1d])) unless max by (site) (maas_agent_leader))
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Site {{ $labels.site }} has no active agent
          description: Intents are stored but not worked on. Check the agents, and JetStream on NATS.

      - alert: MAASAgentNotReady
        expr: maas_agent_ready == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: maas-agent {{ $labels.instance }} is not ready
          description: The message in /v1/health says why.

      - alert: MAASUnreachable
        expr: maas_agent_maas_reachable == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: MAAS does not answer at site {{ $labels.site }}
          description: Open intents wait until their timeouts. Check the region controller and the API key.

      - alert: MAASAgentPollStale
        expr: maas_agent_poll_age_seconds > 120 and maas_agent_maas_reachable == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The picture of site {{ $labels.site }} is {{ $value | humanizeDuration }} old
          description: MAAS answers, but polls do not finish. Look at MAAS's latency and the agent's log.

      - alert: MAASRequestsFailing
        expr: >-
          sum by (instance) (rate(maas_agent_maas_requests_total{status=~"5..|401|none"}[10m]))
          / sum by (instance) (rate(maas_agent_maas_requests_total[10m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to MAAS from {{ $labels.instance }} fail"
          description: Look at MAAS's regiond log.

      - alert: MAASSlow
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(maas_agent_maas_request_duration_seconds_bucket[10m]))) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: MAAS takes {{ $value | humanizeDuration }} or more over one request in ten
          description: Check the region controller's load, or lower maas.concurrency.

      - alert: MAASAgentIntentsFailing
        expr: >-
          sum by (instance, kind) (increase(maas_agent_intents_total{outcome="failed"}[1h]))
          / sum by (instance, kind) (increase(maas_agent_intents_total{outcome=~"failed|succeeded"}[1h])) > 0.25
          and sum by (instance, kind) (increase(maas_agent_intents_total{outcome="failed"}[1h])) >= 3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the last hour's {{ $labels.kind }} intents failed"
          description: The dashboard lists them under "Needs a person".

      - alert: MAASAgentBacklog
        expr: max by (site) (maas_agent_intent_backlog) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} intents wait unread at site {{ $labels.site }}"
          description: They are safe in the stream, but their timeouts are running.

      - alert: MAASAgentEventsUnpublished
        expr: max by (site) (maas_agent_unpublished_events) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} events are not reaching the stream at site {{ $labels.site }}"
          description: They are saved and will be published. Check JetStream's storage and limits.

      - alert: MAASAgentPoliciesRefused
        expr: maas_agent_policies_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: maas-agent {{ $labels.instance }} refused an edit of its policies
          description: The last good policies still apply. Run maas-agent check, and mend them before a restart.

      - alert: MAASMachinesNeedAttention
        expr: max by (site, reason) (maas_agent_machines_needing_attention{reason!="unmatched"}) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} machines at site {{ $labels.site }} need a person: {{ $labels.reason }}"
          description: The dashboard lists them under "Needs a person".

      - alert: MAASStockEmpty
        # A stock gives way to other work and takes a deployment to refill, so a short dip is normal.
        expr: max by (site, stock) (maas_agent_stock_ready) == 0 and max by (site, stock) (maas_agent_stock_count) > 0
        for: 45m
        labels: {severity: warning}
        annotations:
          summary: Stock {{ $labels.stock }} at site {{ $labels.site }} has no machine ready
          description: Requests are deployed from cold. Check that free machines fit it, and that they can reach the agent.

      - alert: MAASRepairStopped
        expr: max by (site, allocation, reason) (maas_agent_repair_stopped) == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "Members of {{ $labels.allocation }} at site {{ $labels.site }} are not being replaced: {{ $labels.reason }}"
          description: Run maas-agent get allocations {{ $labels.allocation }} to see why.

      - alert: MAASMembersMissing
        expr: max by (site, allocation) (maas_agent_members_missing) > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.allocation }} at site {{ $labels.site }} has lost {{ $value }} of its members"
          description: Apply its file again, or give it repair.

      - alert: MAASRolloutStalled
        expr: max by (site, allocation) (maas_agent_rollout_idle_seconds) > 3600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.allocation }} at site {{ $labels.site }} has not moved for {{ $value | humanizeDuration }}
          description: A gate may be waiting for a resume. See maas-agent get intents --allocation {{ $labels.allocation }}.

      - alert: MAASRolloutFailed
        expr: max by (site, allocation) (maas_agent_rollout_failed) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The rollout of {{ $labels.allocation }} at site {{ $labels.site }} has failed
          description: Apply its file again to go on, or the old one to go back.

      - alert: MAASAgentReceiverFailing
        expr: max by (site, receiver) (maas_agent_receiver_failing) == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Site {{ $labels.site }} cannot notify {{ $labels.receiver }}
          description: The agent's log says why. Events wait for it until retention.events has passed.
