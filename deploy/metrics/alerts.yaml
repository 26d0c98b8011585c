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
      - alert: FlannelettePeerUnreachable
        # A dead node makes one alert, however many others miss it.
        expr: count by (peer, loss) (flannelette_peer_unreachable) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "Packets to the pods of {{ $labels.peer }} are lost ({{ $labels.loss }}), say {{ $value }} nodes"
          description: flannelette status shows who cannot reach whom.
      - alert: FlanneletteStoreUnreachable
        expr: flannelette_findings{id="store-unreachable"} > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "flanneld on {{ $labels.instance }} has lost its store"
          description: Its pods keep their network, but cannot reach nodes that have joined or moved since.
      - alert: FlanneletteKeepsMending
        expr: sum without (kind) (increase(flannelette_mends_total[10m])) > 0
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "Something on {{ $labels.instance }} keeps breaking the pod network"
          description: flanneld mends it each time, and its log says what. Pods may lose packets meanwhile.
      - alert: FlanneletteHealingPaused
        expr: flannelette_findings{id="healing-paused"} > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: "Healing is still paused on {{ $labels.instance }}"
          description: Remove the Node's annotation flannelette/paused, or the file /run/flannel/paused.
      - alert: FlanneletteScrapeFails
        # The second half finds flannelette's targets, whatever their job is called.
        expr: up == 0 and on (job, instance) (max_over_time(flannelette_build_info[1d]) or up{job=~".*flannel.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "flannelette on {{ $labels.instance }} does not answer Prometheus"
          description: Nothing heals or watches that node's pod network. Check its flanneld.
      - alert: FlanneletteScrapeMissing
        # There is no target at all, or fewer than before while the cluster still has the nodes.
        expr: >-
          absent(flannelette_build_info)
          or count(flannelette_daemon_peers) < max_over_time(count(flannelette_daemon_peers)[1d:1m])
          and count(flannelette_daemon_peers) <= max(flannelette_daemon_peers)
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Prometheus does not scrape every node's flannelette
          description: Check that each node has its flanneld, and that Prometheus finds it.
      - alert: FlanneletteRangeNearlyFull
        # Dead leases do not count, since the plugin takes them back when it needs them.
        expr: sum without (state) (flannelette_leases{state!="dead"}) / flannelette_range_capacity >= 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has leased {{ $value | humanizePercentage }} of {{ $labels.range }}"
          description: New pods fail once it is full. flannelette leases shows who holds the addresses.
