// The id of every finding. Scripts and alerts rely on them, and docs/troubleshooting.md explains each.

// prettier-ignore
export type FindingId =
  // The configs and plugins
  | "no-config" | "no-flannel-config" | "config-unreadable" | "config-invalid" | "config-shadowed" | "list-as-conf"
  | "no-cni-version" | "misplaced-option" | "misspelt-option" | "policy-bypassed" | "multus-gone" | "no-pod-default-route"
  | "plugin-missing" | "not-installed" | "binary-replaced"
  // The subnet and the cluster
  | "subnet-env-missing" | "subnet-env-invalid" | "subnet-outside-network" | "subnet-conflict" | "cluster-cidr-mismatch"
  | "node-unknown" | "pod-cidr-missing" | "pod-cidr-mismatch" | "pod-cidr-shared"
  // The bridge and its pods
  | "bridge-down" | "bridge-unusable" | "old-bridge-address" | "gateway-missing" | "no-br-netfilter" | "detached-pods"
  | "port-down" | "port-options" | "pod-broken" | "loopback-down" | "stray-pods" | "duplicate-address" | "wrong-neighbour"
  | "mixed-mtu" | "bandwidth-lost" | "stray-ifbs"
  // Routes and the overlay
  | "forwarding-off" | "link-unusable" | "route-missing" | "wrong-route" | "route-overlap" | "no-default-route"
  | "router-advertisements" | "no-overlay" | "tunnel-broken" | "peer-broken" | "peer-missing" | "peer-changed"
  | "peer-stale" | "peer-behind-nat" | "no-daemon"
  | "announcement-outdated" | "duplicate-node-address" | "mtu-mismatch"
  // The firewall
  | "forward-drop" | "firewall-drop" | "tunnel-blocked" | "no-masquerade" | "stale-masquerade" | "nat-exemption"
  | "port-blocked" | "services-missing" | "service-unreachable" | "stale-policy" | "pods-masqueraded" | "conntrack-full"
  | "spoof-check-lost" | "stale-spoof-checks"
  | "host-port-lost" | "host-port-hidden" | "stale-host-ports" | "localhost-guard-lost"
  // The firewall and tuning plugins
  | "admission-lost" | "stale-admissions" | "isolation-lost" | "stale-isolation" | "tuning-lost" | "stale-tuning"
  // What only the daemon can tell
  | "sync-failed" | "contested" | "healing-paused" | "store-unreachable" | "peer-unreachable" | "node-isolated"
  // Leases
  | "dead-leases" | "lease-lost" | "range-full" | "range-nearly-full"
  // What could not be seen
  | "not-checked"
  // What install and uninstall warn of
  | "plugin-not-installed" | "tool-not-installed" | "no-portmap" | "config-displaced" | "config-not-written"
  | "host-ports-kept" | "plugin-kept";
