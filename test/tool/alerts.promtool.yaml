# Cases for `promtool test rules`. metrics.test.ts runs them.
rule_files: [../../deploy/metrics/alerts.yaml]
tests:
  - name: only a problem that lasts fires
    interval: 1m
    input_series:
      - { series: 'flannelette_findings{instance="a",id="bridge-down",severity="problem"}', values: 1x10 }
      - { series: 'flannelette_findings{instance="b",id="subnet-env-missing",severity="problem"}', values: 1 1 stale }
      - { series: 'flannelette_findings{instance="c",id="dead-leases",severity="warning"}', values: 1x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: FlanneletteProblem, exp_alerts: [] }
      - eval_time: 6m
        alertname: FlanneletteProblem
        exp_alerts:
          - exp_labels: { instance: a, id: bridge-down, severity: critical }
            exp_annotations:
              summary: "The pod network of a has a problem: bridge-down"
              description: Run flannelette doctor on that node. It gives the evidence and the fix.
  - name: live and unknown leases fill a range, and dead ones do not
    interval: 1m
    input_series:
      - { series: 'flannelette_range_capacity{instance="a",network="cbr0",range="r"}', values: 100x20 }
      - { series: 'flannelette_leases{instance="a",network="cbr0",range="r",state="live"}', values: 85x20 }
      - { series: 'flannelette_leases{instance="a",network="cbr0",range="r",state="unknown"}', values: 5x20 }
      - { series: 'flannelette_range_capacity{instance="b",network="cbr0",range="r"}', values: 100x20 }
      - { series: 'flannelette_leases{instance="b",network="cbr0",range="r",state="live"}', values: 89x20 }
      - { series: 'flannelette_leases{instance="b",network="cbr0",range="r",state="dead"}', values: 11x20 }
    alert_rule_test:
      - { eval_time: 14m, alertname: FlanneletteRangeNearlyFull, exp_alerts: [] }
      - eval_time: 16m
        alertname: FlanneletteRangeNearlyFull
        exp_alerts:
          - exp_labels: { instance: a, network: cbr0, range: r, severity: warning }
            exp_annotations:
              summary: a has leased 90% of r
              description: New pods fail once it is full. flannelette leases shows who holds the addresses.
