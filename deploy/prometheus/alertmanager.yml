# One page when an alert opens, and one notice when it closes. Provisional, muted, backfilled and acknowledged
# alerts never get here. Replace the two addresses with your own pager and ticket system.
route:
  receiver: tickets
  group_by: [alertname, key, id]
  group_wait: 5s
  group_interval: 1m
  # Alertmanager forgets a page after its --data.retention, so give it as long: the Compose file does.
  repeat_interval: 8760h
  routes:
    - matchers: [severity = page]
      receiver: pager

receivers:
  - name: pager
    webhook_configs:
      - url: http://127.0.0.1:5001/page
        send_resolved: true
  - name: tickets
    webhook_configs:
      - url: http://127.0.0.1:5001/ticket
        send_resolved: true
