# Prometheus rules. Name this file under `rule_files`, or make it the `spec` of a PrometheusRule.
groups:
  - name: flannelette
    rules:
      - alert: FlanneletteProblem
        expr: flannelette_findings{severity="problem"} > 0
        # A node that is starting has problems for a moment, such as no subnet.env.
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The pod network of {{ $labels.instance }} has a problem: {{ $labels.id }}"
          description: Run flannelette doctor on that node. It gives the evidence and the fix.
      - alert: FlanneletteRangeNearlyFull
        # Dead leases do not count, since the plugin takes them back when it needs them.
        expr: sum without (state) (flannelette_leases{state!="dead"}) / flannelette_range_capacity >= 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has leased {{ $value | humanizePercentage }} of {{ $labels.range }}"
          description: New pods fail once it is full. flannelette leases shows who holds the addresses.
