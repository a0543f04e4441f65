# Alert rules for onionbraid. The first one expects the scrape job's name to contain "onionbraid".
groups:
  - name: onionbraid
    rules:
      - alert: OnionbraidDown
        expr: up{job=~".*onionbraid.*"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon does not answer. Its descriptors run out within one to three hours.
      - alert: OnionbraidServiceUnreachable
        expr: onionbraid_service_ready == 0 and ignoring (state) sum without (state) (onionbraid_backends) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Clients cannot find a current descriptor of {{ $labels.service }}.
      - alert: OnionbraidVisitorsGetNoPage
        expr: onionbraid_service_reachable{answer="no"} == 1 and ignoring (answer, state) sum without (state) (onionbraid_backends) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: New visitors of {{ $labels.service }} get no page. `onionbraid status` says why.
      - alert: OnionbraidVisitorsUnknown
        # A service with no check through tor is always unknown, and is left alone.
        expr: onionbraid_service_reachable{answer="unknown"} == 1 and ignoring (answer) max_over_time(onionbraid_service_reachable{answer="yes"}[1d]) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The daemon can no longer tell whether new visitors of {{ $labels.service }} get a page. `onionbraid status` says why.
      - alert: OnionbraidNoBackendUp
        expr: onionbraid_backends{state="up"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No backend of {{ $labels.service }} is up.
      - alert: OnionbraidPublishingStalled
        # Descriptors are renewed within 120 minutes and last for 180.
        expr: time() - (onionbraid_last_publish_timestamp_seconds > 0) > 135 * 60
        labels: {severity: critical}
        annotations:
          summary: No HSDir has confirmed {{ $labels.service }} for over two hours.
      - alert: OnionbraidTorDisconnected
        expr: onionbraid_tor_connected == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The daemon has no working tor, so it can neither fetch nor publish.
      - alert: OnionbraidBackendDown
        expr: sum without (state) (onionbraid_backends{state!~"up|draining"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Some backends of {{ $labels.service }} are not up. `onionbraid status` names them.
      - alert: OnionbraidChecksImpossible
        expr: onionbraid_service_condition{condition="checks_impossible"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The backends of {{ $labels.service }} cannot be checked, so a dead one stays listed. `onionbraid status` names the cause and the cure.
      - alert: OnionbraidTorCannotKeepUp
        expr: max without (priority) (onionbraid_queue_longest_wait_seconds{priority=~"failover|unpublished|change"} > 60 or onionbraid_queue_longest_wait_seconds > 900)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Fetches and uploads wait too long for tor's circuits. Raise or remove `refresh-interval`, or split the services among more daemons.
      - alert: OnionbraidChecksBehind
        expr: onionbraid_probe_delay_seconds > 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Health checks start over a minute late, so a dead backend stays listed for longer. `onionbraid status` names the cures.
      - alert: OnionbraidDelegationEnding
        expr: onionbraid_delegation_expiry_timestamp_seconds - time() < 7 * 86400
        labels: {severity: warning}
        annotations:
          summary: The delegation of {{ $labels.service }} runs out within a week. Make a new one with `onionbraid delegate`.
      - alert: OnionbraidSharesUneven
        expr: onionbraid_shares_fair == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The backends of {{ $labels.service }} do not get the shares that their weights ask for. `onionbraid status` says why.
      - alert: OnionbraidFewHSDirs
        expr: onionbraid_hsdirs_confirmed / onionbraid_hsdirs_responsible <= 0.5 and ignoring (descriptor) onionbraid_intro_points > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Half or more of the HSDirs lack the {{ $labels.descriptor }} descriptor of {{ $labels.service }}.
      - alert: OnionbraidConsensusOld
        # tor fetches a new one within three hours, and gives up on the old one after 27.
        expr: onionbraid_consensus_age_seconds > 4 * 3600
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: tor has no recent consensus. Check its network and the clock.
      - alert: OnionbraidConfigRejected
        expr: onionbraid_config_ok == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A part of the latest settings is not in force, and a restart may fail. `onionbraid status` gives the cause.
