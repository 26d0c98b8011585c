// subnet.env, and whether its network fits the cluster and the host.
import { CniError, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { FLANNEL } from "../../cni/plugin-names.ts";
import { loadSubnetEnv, type SubnetEnv, subnetsOutsideNetworks } from "../../config/subnet-env.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byRestartingFlanneld, fixText } from "../../node/findings/remedies.ts";
import type { ConfigFile } from "../../node/spec/conf-dir.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { type Network, subnetFileOf } from "../../node/spec/network.ts";
import { someOf } from "../../node/wording.ts";
import type { NetworkView } from "../paths/network-view.ts";
import { hasBridgeNetfilter, LOAD_BRIDGE_NETFILTER } from "./host.ts";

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
    if (error.cniCode === TRY_AGAIN_LATER && !hasBridgeNetfilter()) {
      findings.problem(
        "subnet-env-missing",
        "flanneld has not written subnet.env: without br_netfilter it exits first",
        `br_netfilter is not loaded, which only flanneld's nftables mode does without; ${evidence}`,
        `${LOAD_BRIDGE_NETFILTER}; if the file still does not appear, ${whyFlanneldFails(directories)}`,
      );
    } else if (error.cniCode === TRY_AGAIN_LATER) {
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

/** What the kernel has from flanneld that cannot go with this subnet. */
function contradictions(view: NetworkView, subnet: Prefix): string[] {
  const { host } = view;
  const link = view.spec.tunnelFor(subnet.address.family)?.link;
  const found: string[] = [];
  const addresses: Prefix[] = link === undefined ? [] : host.addressesOn(link);
  if (link !== undefined && addresses.length > 0 && !addresses.some(({ address }) => address.equals(subnet.address))) {
    found.push(`flanneld gave ${link.name} the address ${someOf(addresses.map(({ address }) => address.text))}`);
  }
  // One route to the node's own subnet may be a leftover, and is judged as a route.
  if (found.length === 0 && view.spec.podNetworkOf(subnet).text !== subnet.text) return [];
  const inside = host
    .mainRoutes()
    .filter(({ dst, gateway }) => gateway !== undefined && subnet.covers(dst) && dst.hostBits() > 0);
  return [...found, ...inside.map((route) => `"${host.routeText(route)}" leads to another node`)];
}

export function checkSubnetAgainstOverlay(findings: Findings, view: NetworkView): void {
  if (!view.spec.isPrimary || view.spec.network.env === undefined) return;
  for (const subnet of view.spec.subnets) {
    const found = contradictions(view, subnet);
    if (found.length === 0) continue;
    const isWhole = view.spec.podNetworkOf(subnet).text === subnet.text;
    findings.problem(
      "subnet-conflict",
      `subnet.env gives this node ${isWhole ? "the whole pod network" : "another node's subnet"}, so pods get addresses that are used elsewhere`,
      `${subnetFileOf(view.spec.network.entry)} has the subnet ${subnet.text}, but ${someOf(found)}`,
      fixText([byRestartingFlanneld(), byAdvice("which writes subnet.env anew")]),
    );
  }
}
