# Run with: promtool test rules controller-alerts.test.yaml
rule_files: [controller-alerts.yaml]
tests:
  - name: a change of writer, a new Service and a short outage are quiet
    interval: 1m
    input_series:
      - {series: 'onionbraid_controller_writer{job="a",pod="1"}', values: 1x5 0x40}
      - {series: 'onionbraid_controller_writer{job="a",pod="2"}', values: 0x7 1x38}
      - {series: 'onionbraid_controller_services{job="a",reason="Published"}', values: 3x45}
      - {series: 'onionbraid_controller_services{job="a",reason="KeyMissing"}', values: 0x45}
      - {series: 'onionbraid_controller_services{job="a",reason="WaitingForBackends"}', values: 1x8 0x37}
      - {series: 'onionbraid_controller_services{job="a",reason="BackendsDown"}', values: 1x8 0x37}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[45m])
        eval_time: 45m
        exp_samples: []
  - name: one installation's writer does not cover for another's
    interval: 1m
    input_series:
      - {series: 'onionbraid_controller_writer{job="a",pod="1"}', values: 1x10}
      - {series: 'onionbraid_controller_writer{job="b",pod="1"}', values: 0x10}
      - {series: 'onionbraid_controller_writer{job="b",pod="2"}', values: 0x10}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="OnionbraidControllerHasNoWriter",job="b"}', value: 1}
  - name: a lost key alarms at once, and once for two replicas
    interval: 1m
    input_series:
      - {series: 'onionbraid_controller_services{job="a",pod="1",reason="KeyMissing"}', values: 0 1}
      - {series: 'onionbraid_controller_services{job="a",pod="2",reason="KeyMissing"}', values: 0 1}
      - {series: 'onionbraid_controller_services{job="a",pod="2",reason="KeyUnreadable"}', values: 0 1}
    promql_expr_test:
      - expr: count by (alertname, reason, severity) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="OnionbraidKeyLost",reason="KeyMissing",severity="critical"}', value: 1}
          - {labels: '{alertname="OnionbraidKeyLost",reason="KeyUnreadable",severity="critical"}', value: 1}
  - name: lasting trouble alarms, also if a Service goes back and forth between the two ways of waiting
    interval: 1m
    input_series:
      - {series: 'onionbraid_controller_services{job="a",reason="BackendsDown"}', values: 1x40}
      - {series: 'onionbraid_controller_services{job="a",reason="OverLimit"}', values: 2x40}
      - {series: 'onionbraid_controller_services{job="a",reason="WaitingForBackends"}', values: 1x19 0x20}
      - {series: 'onionbraid_controller_services{job="a",reason="Publishing"}', values: 0x19 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="OnionbraidServiceFailing"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 31m
        exp_samples:
          - {labels: '{alertname="OnionbraidServiceFailing"}', value: 1}
          - {labels: '{alertname="OnionbraidServicePending"}', value: 1}
          - {labels: '{alertname="OnionbraidServiceRefused"}', value: 1}
