rule_files: [../../../deploy/monitoring/alerts.yaml]
tests:
  - name: Each fault raises one alert once it has lasted, however many agents report it.
    interval: 1m
    input_series:
      - {series: 'maas_agent_stock_ready{site="lab", stock="ci", instance="a"}', values: 0x90}
      - {series: 'maas_agent_stock_ready{site="lab", stock="ci", instance="b"}', values: 0x90}
      - {series: 'maas_agent_stock_count{site="lab", stock="ci", instance="a"}', values: 3x90}
      - {series: 'maas_agent_repair_stopped{site="lab", allocation="web", reason="outage"}', values: 1x90}
      - {series: 'maas_agent_repair_stopped{site="lab", allocation="web", reason="failed"}', values: 0x90}
      - {series: 'maas_agent_members_missing{site="lab", allocation="web"}', values: 2x90}
      - {series: 'maas_agent_rollout_idle_seconds{site="lab", allocation="db"}', values: 0+60x90}
      - {series: 'maas_agent_rollout_failed{site="lab", allocation="etcd"}', values: 1x90}
      # Another agent takes over.
      - {series: 'maas_agent_receiver_failing{site="lab", receiver="chat", instance="a"}', values: 1x5 stale}
      - {series: 'maas_agent_receiver_failing{site="lab", receiver="chat", instance="b"}', values: _x6 1x84}
    promql_expr_test:
      - {eval_time: 9m, expr: 'ALERTS{alertstate="firing", site="lab"}', exp_samples: []}
    alert_rule_test:
      - alertname: MAASStockEmpty
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, site: lab, stock: ci}
            exp_annotations:
              summary: Stock ci at site lab has no machine ready
              description: Requests are deployed from cold. Check that free machines fit it, and that they can reach the agent.
      - alertname: MAASRepairStopped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, site: lab, allocation: web, reason: outage}
            exp_annotations:
              summary: "Members of web at site lab are not being replaced: outage"
              description: Run maas-agent get allocations web to see why.
      - alertname: MAASMembersMissing
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, site: lab, allocation: web}
            exp_annotations:
              summary: web at site lab has lost 2 of its members
              description: Apply its file again, or give it repair.
      - alertname: MAASRolloutStalled
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, site: lab, allocation: db}
            exp_annotations:
              summary: The rollout of db at site lab has not moved for 1h 10m 0s
              description: A gate may be waiting for a resume. See maas-agent get intents --allocation db.
      - alertname: MAASRolloutFailed
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, site: lab, allocation: etcd}
            exp_annotations:
              summary: The rollout of etcd at site lab has failed
              description: Apply its file again to go on, or the old one to go back.
      - alertname: MAASAgentReceiverFailing
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, site: lab, receiver: chat}
            exp_annotations:
              summary: Site lab cannot notify chat
              description: The agent's log says why. Events wait for it until retention.events has passed.

  - name: An ordinary day raises none.
    interval: 1m
    input_series:
      - {series: 'maas_agent_stock_ready{site="lab", stock="refilled"}', values: 0x20 3x5 0x20 3x50}
      - {series: 'maas_agent_stock_count{site="lab", stock="refilled"}', values: 3x99}
      - {series: 'maas_agent_stock_ready{site="lab", stock="unwanted"}', values: 0x99}
      - {series: 'maas_agent_stock_count{site="lab", stock="unwanted"}', values: 0x99}
      - {series: 'maas_agent_members_missing{site="lab", allocation="repaired"}', values: 1x30 0x68}
      - {series: 'maas_agent_rollout_idle_seconds{site="lab", allocation="slow"}', values: 0+60x45 0+60x45}
      - {series: 'maas_agent_rollout_failed{site="lab", allocation="retried"}', values: 1x5 0x93}
      - {series: 'maas_agent_receiver_failing{site="lab", receiver="restarted"}', values: 1x3 0x95}
    promql_expr_test:
      - {eval_time: 95m, expr: 'max_over_time(ALERTS{alertstate="firing", site="lab"}[95m])', exp_samples: []}
