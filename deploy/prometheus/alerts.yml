# Expects the scrape job to be named rowline.
groups:
  - name: rowline
    rules:
      - alert: RowlineDown
        expr: up{job="rowline"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Check its log and the scrape's read token."

      - alert: RowlineEventsLost
        expr: increase(rowline_sink_lost_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka deleted events before {{ $labels.sink }} read them. Raise the topic's retention."

      - alert: RowlineIntakeRefusing
        expr: rate(rowline_intake_refused_total{status="503"}[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} turns producers away. Its queue is full or out of reach."

      - alert: RowlineQueueUnreachable
        expr: rowline_sink_paused unless rowline_sink_lag
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "The queue of {{ $labels.sink }} cannot be reached. Check the broker."

      - alert: RowlineSinkPaused
        expr: rowline_sink_paused == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Nothing reaches {{ $labels.sink }}. `rowline status` gives the reason."

      - alert: RowlineSinkBehind
        expr: rowline_sink_lag > 10000
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} is more than 10,000 events behind. Check its speed."

      - alert: RowlineDeadLetters
        expr: rowline_sink_dead_letters > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.sink }} rejected events. See `rowline dlq list`."

      - alert: RowlineSearchFailing
        expr: rowline_source_error == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "New tables in {{ $labels.source }} cannot be found. `rowline status` gives the reason."

      - alert: RowlineTableFailing
        expr: rowline_table_error == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} cannot be read. `rowline status` gives the reason."

      - alert: RowlineTableBehind
        expr: rowline_table_lag_seconds > 1800 unless rowline_table_error == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.table }} is over 30 minutes behind. Its old files may be cleaned up unread."

  # These have series only where rowline.yml has rules.
  - name: rowline-rules
    rules:
      - alert: RowlineRuleFired
        expr: increase(rowline_rule_fired_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The rule {{ $labels.rule }} has fired. See `rowline alerts`."

      - alert: RowlineRuleFailing
        expr: rowline_rule_error == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The condition of {{ $labels.rule }} fails or is too slow. `rowline alerts` gives the reason."

      - alert: RowlineRulesNotChecked
        expr: rowline_rules_lag_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has checked no rule for 15 minutes. Check its store and its log."
