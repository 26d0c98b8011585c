// subnet.env, and whether its network fits the cluster and the host.
import { CniError, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { FLANNEL } from "../../cni/plugin-names.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { loadSubnetEnv, type SubnetEnv, subnetsOutsideNetworks } from "../../plugins/flannel/subnet-env.ts";
import type { ConfigFile } from "../node/conf-dir.ts";
import { type Directories, toolCommand } from "../node/directories.ts";
import { type HostRoute, readHostRoutes, routeText } from "../node/host-routes.ts";
import { type Network, subnetFileOf } from "../node/network.ts";
import type { Findings } from "../report/findings.ts";
import { someOf } from "../report/wording.ts";

const NET_CONF = "the Network in flanneld's net-conf.json (ConfigMap kube-flannel-cfg)";

function listed(prefixes: readonly Prefix[]): string {
  return prefixes.map((prefix) => prefix.text).join(", ");
}

function whyFlanneldFails(directories: Directories): string {
  return (
    "read flanneld's log (kubectl -n kube-flannel logs -l app=flannel, or journalctl -u flanneld). It writes no file " +
    "while it cannot reach etcd (on Kubernetes it needs --kube-subnet-mgr), cannot reach the API server, or the node " +
    "has no pod CIDR (kubeadm init --pod-network-cidr). Where flanneld cannot run: " +
    toolCommand(directories, "install --subnet CIDR --network CIDR")
  );
}

function checkConsistency(findings: Findings, path: string, env: SubnetEnv): void {
  for (const subnet of subnetsOutsideNetworks(env)) {
    findings.warning(
      "subnet-outside-network",
      "the node's subnet is outside the pod network, so other nodes may not reach its pods",
      `${path}: the subnet is ${subnet.text}, and the network ${listed(env.networks)}`,
      `make ${NET_CONF} cover every node's pod CIDR, or correct the file if it is your own`,
    );
  }
}

export function checkSubnetEnv(findings: Findings, directories: Directories, file: ConfigFile): void {
  const entry = file.entryOfType(FLANNEL);
  if (entry === undefined) return;
  const path = subnetFileOf(entry);
  try {
    checkConsistency(findings, path, loadSubnetEnv(path));
  } catch (error) {
    if (!(error instanceof CniError)) throw error;
    const evidence = error.message;
    if (error.cniCode === TRY_AGAIN_LATER) {
      findings.problem(
        "subnet-env-missing",
        "flanneld has not written subnet.env",
        evidence,
        whyFlanneldFails(directories),
      );
    } else {
      findings.problem(
        "subnet-env-invalid",
        "subnet.env is unusable",
        evidence,
        `${error.details}; or restart flanneld, which writes it anew`,
      );
    }
  }
}

/** A family that only flannel has is not compared, since the operator may have named just one. */
export function checkClusterCidr(findings: Findings, network: Network | undefined, cluster: readonly Prefix[]): void {
  const env = network?.env;
  if (network === undefined || env === undefined) return;
  const differing = cluster.filter((cidr) => !env.networks.some((own) => own.text === cidr.text));
  if (differing.length === 0) return;
  findings.problem(
    "cluster-cidr-mismatch",
    "flannel's pod network differs from the cluster's",
    `${subnetFileOf(network.entry)} has ${listed(env.networks)}, and the cluster ${listed(cluster)}`,
    `set ${NET_CONF} to ${listed(differing)}, and restart flanneld on every node`,
  );
}

/** To local pods, into the overlay, or straight to another node's subnet as the host-gw backend routes. */
function servesPods(route: HostRoute, network: Network, pods: Prefix): boolean {
  const { dst, linkName } = route;
  const bridge = network.bridge();
  if (linkName === bridge || linkName.startsWith(`${bridge}.`) || linkName.startsWith("flannel")) return true;
  const subnets = network.subnets();
  if (dst.hostBits() === 0 && subnets.some((subnet) => subnet.covers(dst))) return !network.usesBridge();
  const isNodeSubnet = pods.covers(dst) && subnets.some((subnet) => subnet.hostBits() === dst.hostBits());
  return route.gateway !== undefined && isNodeSubnet && !subnets.some((subnet) => subnet.overlaps(dst));
}

export function checkRouteOverlap(findings: Findings, network: Network): void {
  // macvlan and ipvlan put pods on the host's own network on purpose.
  if (!network.isRoutedByHost()) return;
  // A VPN makes its default route of two halves.
  const routes = readHostRoutes().filter((route) => route.dst.length > 1);
  for (const pods of network.env?.networks ?? network.subnets()) {
    const clashes = routes.filter((route) => route.dst.overlaps(pods) && !servesPods(route, network, pods));
    if (clashes.length === 0) continue;
    findings.warning(
      "route-overlap",
      "the pod network overlaps the host's routes, so some addresses are out of reach",
      `${pods.text} overlaps ${someOf(clashes.map((route) => routeText(route)))}`,
      "remove a route that is a leftover (ip route del), or move the cluster to a pod network that the hosts do not use",
    );
  }
}
