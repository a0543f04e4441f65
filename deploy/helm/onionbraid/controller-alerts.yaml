# Alert rules for `onionbraid controller`, in addition to those in alerts.yaml.
groups:
  - name: onionbraid-controller
    rules:
      - alert: OnionbraidControllerHasNoWriter
        expr: max by (namespace, job) (onionbraid_controller_writer) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the Lease, so new and changed Services wait. What is published stays so.
      - alert: OnionbraidKeyLost
        expr: max by (namespace, job, reason) (onionbraid_controller_services{reason=~"KeyMissing|KeyUnreadable"}) > 0
        labels: {severity: critical}
        annotations:
          summary: A Service has the reason {{ $labels.reason }}. Restore its key's Secret from a backup, or its address is lost.
      - alert: OnionbraidServiceFailing
        expr: max by (namespace, job, reason) (onionbraid_controller_services{reason=~"BackendsDown|NotPublished|WriteFailed|KeyInUse|WrongKey"}) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: A Service has the reason {{ $labels.reason }}. Its condition onionbraid/Ready says more.
      - alert: OnionbraidServicePending
        expr: max by (namespace, job) (onionbraid_controller_services{reason=~"WaitingForKey|WaitingForBackends|Publishing"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A Service has waited half an hour for its address. Its condition onionbraid/Ready says for what.
      - alert: OnionbraidServiceRefused
        expr: max by (namespace, job, reason) (onionbraid_controller_services{reason=~"InvalidConfig|Unsupported|OverLimit|NodePortsOpen|PortsUnnamed"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: A Service has the reason {{ $labels.reason }}. Its condition onionbraid/Ready says what to change.
