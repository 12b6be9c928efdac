# A daemon that cannot be scraped has not said that anything is over. So each rule that pages ends with a clause that
# keeps its firing alerts for as long as their daemon is down.
groups:
  - name: grbf-machines
    rules:
      # The daemon has already decided, so there is no hold time. An alert's only labels are its key and id: its
      # kind and wording may change while it is open, and it must still page once. Looking back a minute carries
      # it over a scrape that is lost.
      - alert: MachineAlert
        expr: >-
          last_over_time(grbf_alert_pages[1m]) == 1
          or max without (alertname, alertstate, severity) (ALERTS{alertname="MachineAlert", alertstate="firing"})
          and on (job, instance) up == 0
        labels:
          severity: page
        annotations:
          summary: >-
            {{ with printf "grbf_alert_info{id=%q}" $labels.id | query -}}
            {{ . | first | label "kind" }} ({{ . | first | label "severity" }}): {{ . | first | label "summary" }}
            {{- else }}{{ $labels.id }} is open{{ end }}

  - name: grbf-daemon
    rules:
      - alert: GrbfDown
        expr: up{job="grbf"} == 0
        for: 2m
        labels:
          severity: page
        annotations:
          summary: The daemon does not answer, so no machine is watched.

      - alert: GrbfCannotStore
        expr: >-
          grbf_storage_ok == 0
          or max without (alertname, alertstate, severity) (ALERTS{alertname="GrbfCannotStore", alertstate="firing"})
          and on (job, instance) up == 0
        for: 1m
        labels:
          severity: page
        annotations:
          summary: The daemon refuses samples because it cannot write. Free some disk space.

      - alert: GrbfDamagedKeys
        expr: >-
          grbf_damaged_keys > 0
          or max without (alertname, alertstate, severity) (ALERTS{alertname="GrbfDamagedKeys", alertstate="firing"})
          and on (job, instance) up == 0
        for: 1m
        labels:
          severity: page
        annotations:
          summary: Some keys' snapshots cannot be read. The daemon's log names them.

      - alert: GrbfRefusesRequests
        expr: rate(grbf_rejections_total{cause!="unknown"}[5m]) > 0
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: A sender's requests keep being refused ({{ $labels.cause }}). The daemon's log has examples.

      - alert: GrbfSlow
        expr: histogram_quantile(0.99, rate(grbf_request_latency_seconds_bucket[5m])) > 1
        for: 15m
        labels:
          severity: ticket
        annotations:
          summary: One request in a hundred takes over a second. Check the daemon's disk and processor.
