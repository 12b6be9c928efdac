rule_files:
  - rules.yml

tests:
  - name: an alert pages once while its wording changes, and through a restart
    interval: 30s
    input_series:
      - series: grbf_alert_pages{key="pump", id="pump@7"}
        values: 1x4 stale 1x4 stale
      - series: grbf_alert_info{key="pump", id="pump@7", kind="novel", severity="warning", summary="flow reads 9"}
        values: 1x2 stale
      - series: grbf_alert_info{key="pump", id="pump@7", kind="known fault", severity="critical", summary="leak"}
        values: _x3 1x1 stale 1x4 stale
      - series: grbf_alert_pages{key="fan", id="fan@3"}
        values: 0x20
    alert_rule_test:
      - eval_time: 1m
        alertname: MachineAlert
        exp_alerts:
          - exp_labels: {severity: page, key: pump, id: pump@7}
            exp_annotations: {summary: "novel (warning): flow reads 9"}
      - eval_time: 4m
        alertname: MachineAlert
        exp_alerts:
          - exp_labels: {severity: page, key: pump, id: pump@7}
            exp_annotations: {summary: "known fault (critical): leak"}
      - eval_time: 8m
        alertname: MachineAlert

  - name: an outage of any length resolves no page, and an alert that ended meanwhile is resolved after it
    interval: 30s
    input_series:
      - {series: 'up{job="grbf", instance="a"}', values: 1x4 0x20 1x10}
      - {series: 'up{job="grbf", instance="b"}', values: 1x36}
      - {series: 'grbf_alert_pages{job="grbf", instance="a", key="pump", id="pump@7"}', values: 1x4 stale _x20 1x10}
      - {series: 'grbf_alert_pages{job="grbf", instance="a", key="fan", id="fan@3"}', values: 1x4 stale}
      - {series: 'grbf_alert_pages{job="grbf", instance="a", key="belt", id="belt@1"}', values: 0x4 stale}
      - {series: 'grbf_alert_pages{job="grbf", instance="b", key="mill", id="mill@2"}', values: 1x4 stale}
      - {series: 'grbf_storage_ok{job="grbf", instance="a"}', values: 0x4 stale _x20 1x10}
    promql_expr_test:
      - expr: count by (alertname, id) (ALERTS{alertstate="firing", alertname!="GrbfDown"})
        eval_time: 12m
        exp_samples:
          - {labels: '{alertname="MachineAlert", id="pump@7"}', value: 1}
          - {labels: '{alertname="MachineAlert", id="fan@3"}', value: 1}
          - {labels: '{alertname="GrbfCannotStore"}', value: 1}
      - expr: count by (id) (count_over_time(ALERTS{alertname="MachineAlert"}[15m30s]) == 16)
        eval_time: 15m
        exp_samples:
          - {labels: '{id="pump@7"}', value: 1}
      - expr: count by (id) (ALERTS)
        eval_time: 15m
        exp_samples:
          - {labels: '{id="pump@7"}', value: 1}

  - name: the daemon's own troubles page after their hold times
    interval: 1m
    input_series:
      - {series: 'up{job="grbf"}', values: 1 0x30}
      - {series: grbf_storage_ok, values: 1 0x30}
      - {series: grbf_damaged_keys, values: 0 1x30}
      - {series: 'grbf_rejections_total{cause="invalid"}', values: 0+1x30}
      - {series: 'grbf_rejections_total{cause="unknown"}', values: 0+1x30}
      - {series: 'grbf_request_latency_seconds_bucket{le="1.0"}', values: 0+90x30}
      - {series: 'grbf_request_latency_seconds_bucket{le="5.0"}', values: 0+100x30}
      - {series: 'grbf_request_latency_seconds_bucket{le="+Inf"}', values: 0+100x30}
    alert_rule_test:
      - {eval_time: 2m, alertname: GrbfDown}
      - {eval_time: 1m, alertname: GrbfCannotStore}
      - {eval_time: 1m, alertname: GrbfDamagedKeys}
      - {eval_time: 10m, alertname: GrbfRefusesRequests}
      - {eval_time: 10m, alertname: GrbfSlow}
      - eval_time: 3m
        alertname: GrbfDown
        exp_alerts:
          - exp_labels: {severity: page, job: grbf}
            exp_annotations: {summary: "The daemon does not answer, so no machine is watched."}
      - eval_time: 2m
        alertname: GrbfCannotStore
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: The daemon refuses samples because it cannot write. Free some disk space.}
      - eval_time: 2m
        alertname: GrbfDamagedKeys
        exp_alerts:
          - exp_labels: {severity: page}
            exp_annotations: {summary: Some keys' snapshots cannot be read. The daemon's log names them.}
      - eval_time: 20m
        alertname: GrbfRefusesRequests
        exp_alerts:
          - exp_labels: {severity: ticket, cause: invalid}
            exp_annotations: {summary: A sender's requests keep being refused (invalid). The daemon's log has examples.}
      - eval_time: 20m
        alertname: GrbfSlow
        exp_alerts:
          - exp_labels: {severity: ticket}
            exp_annotations: {summary: One request in a hundred takes over a second. Check the daemon's disk and processor.}
