# The rules that read `up` or a process's series expect the scrape job to be called oarlock.
groups:
  - name: oarlock
    rules:
      - alert: OarlockDown
        expr: up{job="oarlock"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not respond to scrapes."

      - alert: OarlockServesNothing
        expr: absent(oarlock_model_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No server has a model loaded.

      - alert: OarlockModelFailsToLoad
        expr: max by (model, version) (oarlock_model_load_failing) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The files of {{ $labels.model }} version {{ $labels.version }} fail to load. The log has the reason."

      # Codes that a client's own error causes are excluded.
      - alert: OarlockRequestsFail
        expr: |
          sum by (model) (rate(oarlock_requests_total{code=~"INTERNAL|UNKNOWN|FAILED_PRECONDITION|UNAVAILABLE"}[5m]))
            / sum by (model) (rate(oarlock_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ $labels.model }} fail in the server."

      # A gRPC request that fails unread, with no header that names its model, has no model label.
      - alert: OarlockOverloaded
        expr: |
          sum by (model) (rate(oarlock_requests_total{code=~"RESOURCE_EXHAUSTED|DEADLINE_EXCEEDED"}[5m]))
            / sum by (model) (rate(oarlock_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests for {{ or $labels.model `unidentified models` }} are rejected or late."

      - alert: OarlockRequestsWait
        expr: histogram_quantile(0.95, sum by (model, le) (rate(oarlock_queue_duration_seconds_bucket[5m]))) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One request in 20 for {{ $labels.model }} waits over 0.5 seconds for a slot."

      - alert: OarlockScopesLeak
        expr: oarlock_scopes_alive > 0 and oarlock_requests_in_flight == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.instance }} holds scopes while it has no requests."

      # The last hour's minimum is 50% above the maximum of six hours ago, on a server that has loaded nothing since.
      - alert: OarlockMemoryGrows
        expr: |
          min_over_time(process_resident_memory_bytes{job="oarlock"}[1h])
            > 1.5 * max_over_time(process_resident_memory_bytes{job="oarlock"}[1h] offset 6h)
          unless on (instance) (oarlock_model_loads_total unless oarlock_model_loads_total == oarlock_model_loads_total offset 6h)
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses 50% more memory than six hours ago."
