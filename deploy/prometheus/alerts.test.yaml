# Run with: promtool test rules alerts.test.yaml
rule_files: [alerts.yaml]
tests:
  - name: a healthy daemon with one slow HSDir is quiet
    interval: 1m
    input_series:
      - {series: 'onionbraid_service_ready{service="a.onion"}', values: 1x30}
      - {series: 'onionbraid_backends{service="a.onion",state="up"}', values: 3x30}
      - {series: 'onionbraid_backends{service="a.onion",state="missing"}', values: 0x30}
      - {series: 'onionbraid_hsdirs_confirmed{service="a.onion",descriptor="first"}', values: 7x30}
      - {series: 'onionbraid_hsdirs_responsible{service="a.onion",descriptor="first"}', values: 8x30}
      - {series: 'onionbraid_intro_points{service="a.onion"}', values: 6x30}
      - {series: 'up{job="onionbraid"}', values: 1x30}
      - {series: 'onionbraid_tor_connected', values: 0 0 1x28}
      - {series: 'onionbraid_config_ok', values: 1x30}
      - {series: 'onionbraid_consensus_age_seconds', values: 9000+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples: []
  - name: a partial fault warns after a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'onionbraid_service_ready{service="a.onion"}', values: 1x30}
      - {series: 'onionbraid_backends{service="a.onion",state="up"}', values: 2x30}
      - {series: 'onionbraid_backends{service="a.onion",state="missing"}', values: 1x30}
      - {series: 'onionbraid_hsdirs_confirmed{service="a.onion",descriptor="first"}', values: 4x30}
      - {series: 'onionbraid_hsdirs_responsible{service="a.onion",descriptor="first"}', values: 8x30}
      - {series: 'onionbraid_intro_points{service="a.onion"}', values: 4x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 16m
        exp_samples:
          - {labels: '{alertname="OnionbraidBackendDown"}', value: 1}
          - {labels: '{alertname="OnionbraidFewHSDirs"}', value: 1}
  - name: a service that is off the network is critical
    interval: 1m
    input_series:
      - {series: 'onionbraid_service_ready{service="a.onion"}', values: 0x30}
      - {series: 'onionbraid_backends{service="a.onion",state="up"}', values: 0x30}
      - {series: 'onionbraid_backends{service="a.onion",state="missing"}', values: 3x30}
      - {series: 'onionbraid_hsdirs_confirmed{service="a.onion",descriptor="first"}', values: 0x30}
      - {series: 'onionbraid_hsdirs_responsible{service="a.onion",descriptor="first"}', values: 8x30}
      - {series: 'onionbraid_intro_points{service="a.onion"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="OnionbraidNoBackendUp"}', value: 1}
          - {labels: '{alertname="OnionbraidServiceUnreachable"}', value: 1}
  - name: an empty list raises one alert
    interval: 1m
    input_series:
      - {series: 'onionbraid_service_ready{service="a.onion"}', values: 0x30}
      - {series: 'onionbraid_backends{service="a.onion",state="up"}', values: 0x30}
      - {series: 'onionbraid_backends{service="a.onion",state="missing"}', values: 0x30}
      - {series: 'onionbraid_hsdirs_confirmed{service="a.onion",descriptor="first"}', values: 0x30}
      - {series: 'onionbraid_hsdirs_responsible{service="a.onion",descriptor="first"}', values: 8x30}
      - {series: 'onionbraid_intro_points{service="a.onion"}', values: 0x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="OnionbraidNoBackendUp"}', value: 1}
  - name: publishing that stops is noticed before the descriptors run out
    interval: 1m
    input_series:
      - {series: 'onionbraid_last_publish_timestamp_seconds{service="a.onion"}', values: 60x150}
      - {series: 'onionbraid_last_publish_timestamp_seconds{service="new.onion"}', values: 0x150}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="OnionbraidPublishingStalled"}', value: 1}
  - name: faults of the daemon itself
    interval: 1m
    input_series:
      - {series: 'up{job="onionbraid"}', values: 0x30}
      - {series: 'onionbraid_tor_connected', values: 0x30}
      - {series: 'onionbraid_config_ok', values: 0x30}
      - {series: 'onionbraid_consensus_age_seconds', values: 15000+60x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 11m
        exp_samples:
          - {labels: '{alertname="OnionbraidConfigRejected"}', value: 1}
          - {labels: '{alertname="OnionbraidConsensusOld"}', value: 1}
          - {labels: '{alertname="OnionbraidDown"}', value: 1}
          - {labels: '{alertname="OnionbraidTorDisconnected"}', value: 1}
  - name: checks that stay impossible are told, and a hiccup or another condition is not
    interval: 1m
    input_series:
      - {series: 'onionbraid_service_condition{service="a.onion", condition="checks_impossible", severity="problem"}', values: 1x10}
      - {series: 'onionbraid_service_condition{service="b.onion", condition="checks_impossible", severity="problem"}', values: 1x2 stale}
      - {series: 'onionbraid_service_condition{service="c.onion", condition="public_backends", severity="note"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - {labels: '{alertname="OnionbraidChecksImpossible", service="a.onion"}', value: 1}
  - name: a delegation's last week and lasting uneven shares are told, and a drained backend is no fault
    interval: 1m
    input_series:
      - {series: 'onionbraid_delegation_expiry_timestamp_seconds{service="a.onion"}', values: 608400x70}
      - {series: 'onionbraid_shares_fair{service="a.onion"}', values: 0x70}
      - {series: 'onionbraid_backends{service="a.onion", state="draining"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="OnionbraidDelegationEnding"}', value: 1}
          - {labels: '{alertname="OnionbraidSharesUneven"}', value: 1}
  - name: a no is critical at once, and an unknown warns only of a service that has had a yes
    interval: 1m
    input_series:
      - {series: 'onionbraid_backends{service="failing.onion",state="draining"}', values: 3x30}
      - {series: 'onionbraid_service_reachable{service="failing.onion",answer="no"}', values: 1x30}
      - {series: 'onionbraid_backends{service="empty.onion",state="draining"}', values: 0x30}
      - {series: 'onionbraid_service_reachable{service="empty.onion",answer="no"}', values: 1x30}
      - {series: 'onionbraid_service_reachable{service="blind.onion",answer="yes"}', values: 1 0x29}
      - {series: 'onionbraid_service_reachable{service="blind.onion",answer="unknown"}', values: 0 1x29}
      - {series: 'onionbraid_service_reachable{service="unchecked.onion",answer="yes"}', values: 0x30}
      - {series: 'onionbraid_service_reachable{service="unchecked.onion",answer="unknown"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="OnionbraidVisitorsGetNoPage",service="failing.onion"}', value: 1}
      - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OnionbraidVisitorsGetNoPage",service="failing.onion"}', value: 1}
          - {labels: '{alertname="OnionbraidVisitorsUnknown",service="blind.onion"}', value: 1}
  - name: urgent requests may wait for a minute, and routine ones for a quarter of an hour
    interval: 1m
    input_series:
      - {series: 'onionbraid_queue_longest_wait_seconds{instance="calm",priority="routine"}', values: 600x30}
      - {series: 'onionbraid_queue_longest_wait_seconds{instance="start",priority="unpublished"}', values: 300x10 0x19}
      - {series: 'onionbraid_queue_longest_wait_seconds{instance="urgent",priority="change"}', values: 90x30}
      - {series: 'onionbraid_queue_longest_wait_seconds{instance="routine",priority="routine"}', values: 1000x30}
      - {series: 'onionbraid_probe_delay_seconds{instance="calm"}', values: 20x30}
      - {series: 'onionbraid_probe_delay_seconds{instance="probes"}', values: 90x30}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="OnionbraidTorCannotKeepUp",instance="urgent"}', value: 1}
          - {labels: '{alertname="OnionbraidTorCannotKeepUp",instance="routine"}', value: 1}
          - {labels: '{alertname="OnionbraidChecksBehind",instance="probes"}', value: 1}
