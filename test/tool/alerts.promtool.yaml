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
  - name: a dead peer makes one alert
    interval: 1m
    input_series:
      - { series: 'flannelette_peer_unreachable{instance="a",peer="c",loss="all"}', values: 1x10 }
      - { series: 'flannelette_peer_unreachable{instance="b",peer="c",loss="all"}', values: 1x10 }
      - { series: 'flannelette_peer_unreachable{instance="a",peer="rebooting",loss="all"}', values: 1 1 1 stale }
    alert_rule_test:
      - eval_time: 6m
        alertname: FlannelettePeerUnreachable
        exp_alerts:
          - exp_labels: { peer: c, loss: all, severity: critical }
            exp_annotations:
              summary: Packets to the pods of c are lost (all), say 2 nodes
              description: flannelette status shows who cannot reach whom.
  - name: a target that is down or gone fires, and another job's does not
    interval: 1m
    input_series:
      - { series: 'up{job="pods",instance="a"}', values: 1x30 }
      - { series: 'up{job="pods",instance="b"}', values: 1 1 0x28 }
      - { series: 'up{job="pods",instance="shop"}', values: 0x30 }
      - { series: 'up{job="kube-flannel",instance="never"}', values: 0x30 }
      - { series: 'flannelette_build_info{job="pods",instance="a"}', values: 1x30 }
      - { series: 'flannelette_build_info{job="pods",instance="b"}', values: 1 1 stale }
      - { series: 'flannelette_daemon_peers{instance="a"}', values: 1x30 }
      - { series: 'flannelette_daemon_peers{instance="b"}', values: 1 1 stale }
    promql_expr_test:
      - expr: sum by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="FlanneletteScrapeFails",instance="b"}', value: 1 }
          - { labels: '{alertname="FlanneletteScrapeFails",instance="never"}', value: 1 }
          - { labels: '{alertname="FlanneletteScrapeMissing"}', value: 1 }
  - name: no target at all fires
    interval: 1m
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples: [{ labels: '{alertname="FlanneletteScrapeMissing"}', value: 1 }]
  - name: a node that leaves the cluster, and one mend, are no alarm
    interval: 1m
    input_series:
      - { series: 'flannelette_build_info{instance="a"}', values: 1x60 }
      - { series: 'flannelette_daemon_peers{instance="a"}', values: 1 1 0x58 }
      - { series: 'flannelette_daemon_peers{instance="b"}', values: 1 1 stale }
      - { series: 'flannelette_mends_total{instance="a",kind="tunnel"}', values: 0 0 1x58 }
    promql_expr_test:
      - { expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 59m, exp_samples: [] }
  - name: what lasts for hours fires
    interval: 1m
    input_series:
      - { series: 'flannelette_build_info{instance="a"}', values: 1x130 }
      - { series: 'flannelette_mends_total{instance="a",kind="peer"}', values: 0+1x130 }
      - { series: 'flannelette_findings{instance="a",id="healing-paused",severity="warning"}', values: 1x130 }
      - { series: 'flannelette_findings{instance="a",id="store-unreachable",severity="warning"}', values: 1x130 }
    promql_expr_test:
      - expr: sum by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples:
          - { labels: '{alertname="FlanneletteHealingPaused"}', value: 1 }
          - { labels: '{alertname="FlanneletteKeepsMending"}', value: 1 }
          - { labels: '{alertname="FlanneletteStoreUnreachable"}', value: 1 }
