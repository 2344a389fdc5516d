# Prometheus alerting rules for one cluster. docs/operate/monitoring.md describes them.
groups:
  - name: metes
    rules:
      - alert: MetesNoLeader
        # This also fires when no controller is scraped at all.
        expr: absent(metes_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No metes controller is the leader, so new Nodes and Services get no owner. Read the controller's log.

      # The gauges are aggregated so that a change of leader does not start a new alert.
      - alert: MetesClassNotReady
        expr: max by (class) (metes_class_condition{condition="Ready"}) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Class {{ $labels.class }} is not Ready, so its CCM cannot start. Run metes status to see why.

      - alert: MetesClassNotProgrammed
        expr: max by (class) (metes_class_condition{condition="Programmed"}) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: metes cannot confirm that the guard restricts the CCM of class {{ $labels.class }}. Run metes doctor.

      - alert: MetesClassNotConnected
        expr: max by (class) (metes_class_condition{condition="Connected"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No gateway of class {{ $labels.class }} is sending heartbeats, so its CCM is probably down. Check the CCM's pod.

      - alert: MetesClassNotServing
        # The average also catches a CCM that serves for a moment after each crash.
        expr: >-
          max by (class) (avg_over_time(metes_class_condition{condition="Serving"}[5m])) < 0.5
          and max by (class) (metes_class_condition{condition="Connected"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The gateway of class {{ $labels.class }} is running, but its CCM is not working. Read the CCM's log.

      - alert: MetesUnguardedCCM
        expr: max by (reason) (metes_findings{reason=~"NoClass|UnguardedIdentity|WrongIdentity"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A CCM that the guard does not restrict can delete any Node ({{ $labels.reason }}). Run metes doctor.

      - alert: MetesFindings
        # The reasons that are left out have an alert of their own.
        expr: >-
          max by (reason, class) (metes_findings{fault="true",
          reason!~"NoClass|UnguardedIdentity|WrongIdentity|NotServing|NoHeartbeat|WriteFailed|Pending"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: metes has reported {{ $labels.reason }} for 15 minutes. Run metes doctor for the cause and the fix.

      - alert: MetesDeletesHeld
        expr: >-
          sum by (class) (increase(metes_gateway_held_deletes_total{cause=~"Budget|Paused"}[10m])) > 0
          or sum by (class) (increase(metes_ccm_node_deletions_total{outcome="held"}[10m])) > 0
        labels: {severity: critical}
        annotations:
          summary: The CCM of class {{ $labels.class }} is trying to delete more Nodes than its budget allows. If the machines still exist, check the CCM's cloud credentials.

      - alert: MetesObjectsWaiting
        expr: sum by (kind, state) (metes_objects{state=~"Pending|Unstamped"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }}s have been {{ $labels.state }} for 15 minutes. Run metes status to see which ones, and why."

      - alert: MetesEvidenceRefused
        # Two results are routine: WrongGroup for another class's bootstrap token, and UnknownKey after a key rotation.
        expr: sum by (result) (increase(metes_attestations_total{result!~"Accepted|WrongGroup|UnknownKey"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: A Node's evidence was refused with the reason {{ $labels.result }}. Run metes status to find the Node.

      - alert: MetesWriteErrors
        expr: sum(rate(metes_write_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The metes controller's writes to the API server keep failing. Read the controller's log for the errors.

      - alert: MetesSlowStamps
        expr: histogram_quantile(0.99, sum by (le) (rate(metes_stamp_duration_seconds_bucket[5m]))) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: More than 1% of ownership stamps take over 2.5 s to write. Check the API server's latency.

      - alert: MetesGatewayErrors
        expr: |
          sum by (class) (rate(metes_gateway_requests_total{code=~"5.."}[5m]))
            / sum by (class) (rate(metes_gateway_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of the requests to the gateway of class {{ $labels.class }} fail with a server error. Read the gateway's log.
