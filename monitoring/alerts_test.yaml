# promtool test rules monitoring/alerts_test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: only a standby is left
    interval: 1m
    input_series:
      - series: 'metes_leader{pod="a"}'
        values: 1+0x10 0+0x20
      - series: 'metes_leader{pod="b"}'
        values: 0+0x30
    alert_rule_test:
      - {eval_time: 10m, alertname: MetesNoLeader, exp_alerts: []}
      - {eval_time: 14m, alertname: MetesNoLeader, exp_alerts: []}
      - eval_time: 17m
        alertname: MetesNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No metes controller is the leader, so new Nodes and Services get no owner. Read the controller's log.

  - name: no controller is scraped
    interval: 1m
    input_series:
      - series: 'up{job="other"}'
        values: 1+0x10
    alert_rule_test:
      - eval_time: 6m
        alertname: MetesNoLeader
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No metes controller is the leader, so new Nodes and Services get no owner. Read the controller's log.

  - name: each condition has its own alert
    interval: 1m
    input_series:
      - series: 'metes_class_condition{class="a", condition="Ready"}'
        values: 0+0x20
      - series: 'metes_class_condition{class="a", condition="Programmed"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="a", condition="Connected"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="b", condition="Ready"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="b", condition="Programmed"}'
        values: 0+0x20
      - series: 'metes_class_condition{class="b", condition="Connected"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="c", condition="Ready"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="c", condition="Programmed"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="c", condition="Connected"}'
        values: 0+0x20
    alert_rule_test:
      - {eval_time: 4m, alertname: MetesClassNotProgrammed, exp_alerts: []}
      - {eval_time: 4m, alertname: MetesClassNotConnected, exp_alerts: []}
      - {eval_time: 9m, alertname: MetesClassNotReady, exp_alerts: []}
      - eval_time: 11m
        alertname: MetesClassNotReady
        exp_alerts:
          - exp_labels: {severity: warning, class: a}
            exp_annotations:
              summary: Class a is not Ready, so its CCM cannot start. Run metes status to see why.
      - eval_time: 6m
        alertname: MetesClassNotProgrammed
        exp_alerts:
          - exp_labels: {severity: critical, class: b}
            exp_annotations:
              summary: metes cannot confirm that the guard restricts the CCM of class b. Run metes doctor.
      - eval_time: 6m
        alertname: MetesClassNotConnected
        exp_alerts:
          - exp_labels: {severity: warning, class: c}
            exp_annotations:
              summary: No gateway of class c is sending heartbeats, so its CCM is probably down. Check the CCM's pod.

  - name: one delete held by the budget is enough, and the grace period is routine
    interval: 1m
    input_series:
      - series: 'metes_gateway_held_deletes_total{class="a", cause="Budget"}'
        values: 0+0x5 1+0x25
      - series: 'metes_gateway_held_deletes_total{class="b", cause="Budget"}'
        values: 0+0x30
      - series: 'metes_gateway_held_deletes_total{class="b", cause="GracePeriod"}'
        values: 0+5x30
      - series: 'metes_ccm_node_deletions_total{class="b", outcome="early"}'
        values: 0+5x30
      - series: 'metes_ccm_node_deletions_total{class="native", outcome="held"}'
        values: 0+0x24 1+0x5
    alert_rule_test:
      - {eval_time: 5m, alertname: MetesDeletesHeld, exp_alerts: []}
      - eval_time: 7m
        alertname: MetesDeletesHeld
        exp_alerts:
          - exp_labels: {severity: critical, class: a}
            exp_annotations:
              summary: The CCM of class a is trying to delete more Nodes than its budget allows. If the machines still exist, check the CCM's cloud credentials.
      - {eval_time: 20m, alertname: MetesDeletesHeld, exp_alerts: []}
      - eval_time: 27m
        alertname: MetesDeletesHeld
        exp_alerts:
          - exp_labels: {severity: critical, class: native}
            exp_annotations:
              summary: The CCM of class native is trying to delete more Nodes than its budget allows. If the machines still exist, check the CCM's cloud credentials.

  - name: objects wait
    interval: 1m
    input_series:
      - series: 'metes_objects{kind="Node", state="Pending"}'
        values: 2+0x20
      - series: 'metes_objects{kind="Node", state="Unstamped"}'
        values: 2+0x20
      - series: 'metes_objects{kind="Node", state="Owned"}'
        values: 2+0x20
      - series: 'metes_objects{kind="Node", state="Ignored"}'
        values: 2+0x20
    alert_rule_test:
      - {eval_time: 14m, alertname: MetesObjectsWaiting, exp_alerts: []}
      - eval_time: 16m
        alertname: MetesObjectsWaiting
        exp_alerts:
          - exp_labels: {severity: warning, kind: Node, state: Pending}
            exp_annotations:
              summary: Nodes have been Pending for 15 minutes. Run metes status to see which ones, and why.
          - exp_labels: {severity: warning, kind: Node, state: Unstamped}
            exp_annotations:
              summary: Nodes have been Unstamped for 15 minutes. Run metes status to see which ones, and why.

  - name: a burst of write errors passes, and lasting ones do not
    interval: 1m
    input_series:
      - series: 'metes_write_errors_total'
        values: 0 9+0x19 10+1x20
    alert_rule_test:
      - {eval_time: 17m, alertname: MetesWriteErrors, exp_alerts: []}
      - eval_time: 40m
        alertname: MetesWriteErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The metes controller's writes to the API server keep failing. Read the controller's log for the errors.

  - name: evidence is refused among routine verdicts
    interval: 1m
    input_series:
      - series: 'metes_attestations_total{result="Accepted"}'
        values: 0+1x40
      - series: 'metes_attestations_total{result="WrongGroup"}'
        values: 0+1x40
      - series: 'metes_attestations_total{result="OtherNode"}'
        values: 0+0x10 1+0x29
    alert_rule_test:
      - {eval_time: 10m, alertname: MetesEvidenceRefused, exp_alerts: []}
      - eval_time: 12m
        alertname: MetesEvidenceRefused
        exp_alerts:
          - exp_labels: {severity: warning, result: OtherNode}
            exp_annotations:
              summary: A Node's evidence was refused with the reason OtherNode. Run metes status to find the Node.
      - {eval_time: 30m, alertname: MetesEvidenceRefused, exp_alerts: []}

  - name: stamps become slow
    interval: 1m
    input_series:
      - series: 'metes_stamp_duration_seconds_bucket{le="2.5"}'
        values: 0+100x20 2090+90x20
      - series: 'metes_stamp_duration_seconds_bucket{le="10.0"}'
        values: 0+100x41
      - series: 'metes_stamp_duration_seconds_bucket{le="+Inf"}'
        values: 0+100x41
    alert_rule_test:
      - {eval_time: 20m, alertname: MetesSlowStamps, exp_alerts: []}
      - eval_time: 40m
        alertname: MetesSlowStamps
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: More than 1% of ownership stamps take over 2.5 s to write. Check the API server's latency.

  - name: refusals and rare server errors do not count
    interval: 1m
    input_series:
      - series: 'metes_gateway_requests_total{class="a", method="GET", code="200"}'
        values: 0+90x20
      - series: 'metes_gateway_requests_total{class="a", method="GET", code="503"}'
        values: 0+10x20
      - series: 'metes_gateway_requests_total{class="b", method="GET", code="200"}'
        values: 0+50x20
      - series: 'metes_gateway_requests_total{class="b", method="GET", code="403"}'
        values: 0+49x20
      - series: 'metes_gateway_requests_total{class="b", method="GET", code="503"}'
        values: 0+1x20
    alert_rule_test:
      - {eval_time: 9m, alertname: MetesGatewayErrors, exp_alerts: []}
      - eval_time: 15m
        alertname: MetesGatewayErrors
        exp_alerts:
          - exp_labels: {severity: warning, class: a}
            exp_annotations:
              summary: Over 5% of the requests to the gateway of class a fail with a server error. Read the gateway's log.

  - name: a CCM crash-loops beside a healthy gateway
    interval: 1m
    input_series:
      - series: 'metes_class_condition{class="a", condition="Connected"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="a", condition="Serving"}'
        values: 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0
      - series: 'metes_class_condition{class="rollout", condition="Connected"}'
        values: 1+0x20
      - series: 'metes_class_condition{class="rollout", condition="Serving"}'
        values: 1+0x8 0 1+0x8
    alert_rule_test:
      - eval_time: 12m
        alertname: MetesClassNotServing
        exp_alerts:
          - exp_labels: {severity: warning, class: a}
            exp_annotations:
              summary: The gateway of class a is running, but its CCM is not working. Read the CCM's log.

  - name: each lasting fault fires one alert
    interval: 1m
    input_series:
      - series: 'metes_findings{reason="NoClass", class="", fault="true"}'
        values: 1+0x20
      - series: 'metes_findings{reason="NoBackends", class="a", fault="true"}'
        values: 1+0x20
      - series: 'metes_findings{reason="Unclaimed", class="", fault="false"}'
        values: 3+0x20
    alert_rule_test:
      - {eval_time: 14m, alertname: MetesFindings, exp_alerts: []}
      - eval_time: 16m
        alertname: MetesFindings
        exp_alerts:
          - exp_labels: {severity: warning, class: a, reason: NoBackends}
            exp_annotations:
              summary: metes has reported NoBackends for 15 minutes. Run metes doctor for the cause and the fix.
      - eval_time: 6m
        alertname: MetesUnguardedCCM
        exp_alerts:
          - exp_labels: {severity: critical, reason: NoClass}
            exp_annotations:
              summary: A CCM that the guard does not restrict can delete any Node (NoClass). Run metes doctor.
