# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: one server stops, and later the other
    interval: 1m
    input_series:
      - {series: 'up{job="oarlock", instance="a"}', values: 1x4 0x30}
      - {series: 'up{job="another", instance="c"}', values: 0x35}
      - {series: 'oarlock_model_info{instance="a", model="ocr"}', values: 1x4 stale}
      - {series: 'oarlock_model_info{instance="b", model="ocr"}', values: 1x19 stale}
    alert_rule_test:
      - {eval_time: 6m, alertname: OarlockDown}
      - eval_time: 7m
        alertname: OarlockDown
        exp_alerts:
          - exp_labels: {severity: warning, job: oarlock, instance: a}
            exp_annotations: {summary: a does not respond to scrapes.}
      - {eval_time: 24m, alertname: OarlockServesNothing}
      - eval_time: 25m
        alertname: OarlockServesNothing
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No server has a model loaded.}

  - name: one model's files are permanently invalid, and another's only while they are copied
    interval: 1m
    input_series:
      - {series: 'oarlock_model_load_failing{instance="a", model="ocr", version="2"}', values: 1x10}
      - {series: 'oarlock_model_load_failing{instance="b", model="ocr", version="2"}', values: 1x10}
      - {series: 'oarlock_model_load_failing{instance="a", model="ranker", version="1"}', values: 0x6 1x3}
    alert_rule_test:
      - eval_time: 10m
        alertname: OarlockModelFailsToLoad
        exp_alerts:
          - exp_labels: {severity: warning, model: ocr, version: "2"}
            exp_annotations: {summary: The files of ocr version 2 fail to load. The log has the reason.}

  - name: the server's failures count, and client errors do not
    interval: 1m
    input_series:
      - {series: 'oarlock_requests_total{model="ocr", code="OK"}', values: 0+98x15}
      - {series: 'oarlock_requests_total{model="ocr", code="INTERNAL"}', values: 0+2x15}
      - {series: 'oarlock_requests_total{model="ranker", code="OK"}', values: 0+50x15}
      - {series: 'oarlock_requests_total{model="ranker", code="INVALID_ARGUMENT"}', values: 0+40x15}
      - {series: 'oarlock_requests_total{model="ranker", code="RESOURCE_EXHAUSTED"}', values: 0+6x15}
      - {series: 'oarlock_requests_total{model="ranker", code="DEADLINE_EXCEEDED"}', values: 0+4x15}
      - {series: 'oarlock_requests_total{model="idle", code="INTERNAL"}', values: 7x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: OarlockRequestsFail
        exp_alerts:
          - exp_labels: {severity: critical, model: ocr}
            exp_annotations: {summary: 2% of the requests for ocr fail in the server.}
      - eval_time: 15m
        alertname: OarlockOverloaded
        exp_alerts:
          - exp_labels: {severity: critical, model: ranker}
            exp_annotations: {summary: 10% of the requests for ranker are rejected or late.}

  - name: requests are rejected before their model is known
    interval: 1m
    input_series:
      - {series: 'oarlock_requests_total{model="ocr", code="OK"}', values: 0+10x15}
      - {series: 'oarlock_requests_total{code="DEADLINE_EXCEEDED"}', values: 0+90x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: OarlockOverloaded
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 100% of the requests for unidentified models are rejected or late.}

  - name: one model's requests wait
    interval: 1m
    input_series:
      - {series: 'oarlock_queue_duration_seconds_bucket{model="ocr", le="0.5"}', values: 0+90x20}
      - {series: 'oarlock_queue_duration_seconds_bucket{model="ocr", le="1.0"}', values: 0+100x20}
      - {series: 'oarlock_queue_duration_seconds_bucket{model="ocr", le="+Inf"}', values: 0+100x20}
      - {series: 'oarlock_queue_duration_seconds_bucket{model="ranker", le="0.5"}', values: 0+99x20}
      - {series: 'oarlock_queue_duration_seconds_bucket{model="ranker", le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - eval_time: 20m
        alertname: OarlockRequestsWait
        exp_alerts:
          - exp_labels: {severity: warning, model: ocr}
            exp_annotations: {summary: One request in 20 for ocr waits over 0.5 seconds for a slot.}

  - name: scopes are a leak only on an idle model
    interval: 1m
    input_series:
      - {series: 'oarlock_scopes_alive{instance="a", model="ocr"}', values: 2x15}
      - {series: 'oarlock_requests_in_flight{instance="a", model="ocr"}', values: 0x15}
      - {series: 'oarlock_scopes_alive{instance="a", model="ranker"}', values: 2x15}
      - {series: 'oarlock_requests_in_flight{instance="a", model="ranker"}', values: 5x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: OarlockScopesLeak
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, model: ocr}
            exp_annotations: {summary: ocr on a holds scopes while it has no requests.}

  - name: memory grows on a, is flat on b, and on c is used by a new model
    interval: 4m
    input_series:
      - {series: 'process_resident_memory_bytes{job="oarlock", instance="a"}', values: 500+10x120}
      - {series: 'process_resident_memory_bytes{job="oarlock", instance="b"}', values: 500x120}
      - {series: 'process_resident_memory_bytes{job="oarlock", instance="c"}', values: 500x60 2000x59}
      - {series: 'oarlock_model_loads_total{instance="a", model="ocr"}', values: 1x120}
      - {series: 'oarlock_model_loads_total{instance="c", model="large"}', values: _x60 1x60}
    alert_rule_test:
      - eval_time: 8h
        alertname: OarlockMemoryGrows
        exp_alerts:
          - exp_labels: {severity: warning, job: oarlock, instance: a}
            exp_annotations: {summary: a uses 50% more memory than six hours ago.}
