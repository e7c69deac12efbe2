# Prometheus rules for `hullctl watch`. HullctlDown expects the scrape job to be named hullctl.
groups:
  - name: hullctl
    rules:
      - alert: HullctlDown
        expr: up{job="hullctl"} == 0 or absent(up{job="hullctl"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: hullctl watch can't be scraped, so drift goes unnoticed.

      - alert: HullctlStuck
        expr: >-
          time() - (hullctl_last_run_timestamp_seconds or hullctl_start_timestamp_seconds)
          > hullctl_interval_seconds + 3600
        labels: {severity: warning}
        annotations:
          summary: A round on {{ $labels.instance }} has been running for over an hour.
          description: See its log and `hullctl status`. --timeout bounds each plan and apply.

      - alert: HullctlFailing
        expr: hullctl_last_run_success == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Every round on {{ $labels.instance }} has failed for 30 minutes.
          description: Its log has the error, and so does `hullctl check`.

      - alert: HullctlDestructiveChanges
        expr: hullctl_unit_status{status=~"destructively_changed|abandoned"} == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.unit }} awaits a destructive change."
          description: "`hullctl check` shows the change and its approval ID."

      - alert: HullctlDrift
        expr: hullctl_unit_status{status=~"changed|absent|deferred"} == 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.unit }} has differed from the cluster file for an hour."
          description: "`hullctl check` shows how, and `hullctl converge` mends it."

      - alert: HullctlCertificatesExpire
        expr: hullctl_certificate_expiry_timestamp_seconds - time() < 30 * 86400
        labels: {severity: critical}
        annotations:
          summary: The masters' certificates of {{ $labels.instance }} expire within 30 days.
          description: "`hullctl converge` renews them."
