# Prometheus alerting rules for one cluster. docs/operate/monitoring.md describes them.
groups:
  - name: metes
    rules:
      - alert: MetesNoLeader
        # Also when no controller is scraped at all.
        expr: absent(metes_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No metes controller leads, so new Nodes and Services wait. Read the controller's log.

      # The gauges are aggregated so that a change of leader does not make a new alert.
      - alert: MetesClassNotReady
        expr: max by (class) (metes_class_condition{condition="Ready"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Class {{ $labels.class }} is not Ready, so its CCM waits. Run metes status.

      - alert: MetesClassNotProgrammed
        expr: max by (class) (metes_class_condition{condition="Programmed"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The guard is not known to be in force for class {{ $labels.class }}. Run metes doctor.

      - alert: MetesClassNotConnected
        expr: max by (class) (metes_class_condition{condition="Connected"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No gateway of class {{ $labels.class }} runs. Look at its CCM's pod.

      - alert: MetesDeletesHeld
        expr: >-
          sum by (class) (increase(metes_gateway_held_deletes_total{cause="Budget"}[10m])) > 0
          or sum by (class) (increase(metes_ccm_node_deletions_total{outcome="held"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The CCM of class {{ $labels.class }} wants to delete more Nodes than its budget allows. Check its credentials.

      - alert: MetesObjectsWaiting
        expr: sum by (kind, state) (metes_objects{state=~"Pending|Unstamped"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }}s have been {{ $labels.state }} for 15 minutes. Run metes status."

      - alert: MetesEvidenceRefused
        # These two are routine: another class's bootstrap token, and the first token after a rotation of keys.
        expr: sum by (result) (increase(metes_attestations_total{result!~"Accepted|WrongGroup|UnknownKey"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The evidence of a Node was refused as {{ $labels.result }}. Run metes status.

      - alert: MetesWriteErrors
        expr: sum(rate(metes_write_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller's writes keep failing. Its log has the API server's answers.

      - alert: MetesSlowStamps
        expr: histogram_quantile(0.99, sum by (le) (rate(metes_stamp_duration_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 1 in 100 stamps takes over 2.5 s. Look at the API server's latency.

      - alert: MetesGatewayErrors
        expr: |
          sum by (class) (rate(metes_gateway_requests_total{code=~"5.."}[5m]))
            / sum by (class) (rate(metes_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests of class {{ $labels.class }} end in a server error. Read its gateway's log.
