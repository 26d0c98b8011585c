// Checks subnet.env, and whether its network fits the cluster and the host.
import { CniError, TRY_AGAIN_LATER } from "../../cni/errors.ts";
import { FLANNEL } from "../../cni/plugin-names.ts";
import { loadSubnetEnv, type SubnetEnv, subnetsOutsideNetworks } from "../../config/subnet-env.ts";
import { type Prefix, prefixList } from "../../ip/prefix.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byAdvice, byRestartingFlanneld, fixText, flanneldLogCommand } from "../../node/findings/remedies.ts";
import type { ConfigFile } from "../../node/spec/conf-dir.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { type Network, subnetFileOf } from "../../node/spec/network.ts";
import { isPresent, NodeSetup } from "../../node/spec/setup.ts";
import { someOf } from "../../node/wording.ts";
import { readTextIfPresent } from "../../sys/files.ts";
import { LOAD_BRIDGE_NETFILTER } from "../paths/link-drifts.ts";
import type { NetworkView } from "../paths/network-view.ts";
import { hasBridgeNetfilter } from "./host.ts";

const NET_CONF = "the Network in flanneld's net-conf.json (ConfigMap kube-flannel-cfg)";
const NOT_WRITTEN = "flanneld has not written subnet.env";

const MAX_MODULE_LIST_BYTES = 16 * 1024 * 1024;

function whyFlanneldFails(directories: Directories): string {
  return (
    `read flanneld's log (${flanneldLogCommand(new NodeSetup(directories))}). It writes no file ` +
    "while it cannot reach etcd (on Kubernetes it needs --kube-subnet-mgr), cannot reach the API server, or the node " +
    "has no pod CIDR (kubeadm init --pod-network-cidr). Where flanneld cannot run: " +
    toolCommand(directories, "install --subnet CIDR --network CIDR")
  );
}

/** Returns the directory of the kernel's modules if vxlan is neither loaded nor there, and otherwise "". */
function placeWithoutVxlan(): string {
  // A container has neither the host's modules nor its /usr.
  if (!isPresent("/sys/module") || isPresent("/sys/module/vxlan") || !isPresent("/usr/lib")) return "";
  const directory = `/lib/modules/${readTextIfPresent("/proc/sys/kernel/osrelease", 256)?.trim() ?? ""}`;
  const lists = (name: string): boolean =>
    readTextIfPresent(`${directory}/${name}`, MAX_MODULE_LIST_BYTES)?.includes("/vxlan.ko") === true;
  return lists("modules.dep") || lists("modules.builtin") ? "" : directory;
}

function reportMissingFile(findings: Findings, directories: Directories, evidence: string): void {
  const otherwise = whyFlanneldFails(directories);
  const modules = placeWithoutVxlan();
  if (modules !== "") {
    const install =
      "install this kernel's modules (on Ubuntu, linux-modules-extra-$(uname -r)), or reboot after a kernel upgrade";
    findings.problem(
      "subnet-env-missing",
      `${NOT_WRITTEN}: without the vxlan module, its default backend exits first`,
      `vxlan is neither loaded nor in ${modules}; ${evidence}`,
      `${install}; with another backend, ${otherwise}`,
    );
  } else if (hasBridgeNetfilter()) {
    findings.problem("subnet-env-missing", NOT_WRITTEN, evidence, otherwise);
  } else {
    findings.problem(
      "subnet-env-missing",
      `${NOT_WRITTEN}: without br_netfilter it exits first`,
      `br_netfilter is not loaded, which only flanneld's nftables mode does without; ${evidence}`,
      `${LOAD_BRIDGE_NETFILTER}  # if the file still does not appear, ${otherwise}`,
    );
  }
}

function checkConsistency(findings: Findings, path: string, env: SubnetEnv): void {
  for (const subnet of subnetsOutsideNetworks(env)) {
    findings.warning(
      "subnet-outside-network",
      "the node's subnet is outside the pod network, so other nodes may not reach its pods",
      `${path}: the subnet is ${subnet.text}, and the network ${prefixList(env.networks)}`,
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
    if (error.cniCode !== TRY_AGAIN_LATER) {
      const fix = `${error.details}; or restart flanneld, which writes it anew`;
      findings.problem("subnet-env-invalid", "subnet.env is unusable", evidence, fix);
    } else {
      reportMissingFile(findings, directories, evidence);
    }
  }
}

/** Checks that flannel has each of the cluster's CIDRs. It may have more, since the operator may name just one. */
export function checkClusterCidr(findings: Findings, network: Network | undefined, cluster: readonly Prefix[]): void {
  const env = network?.env;
  if (network === undefined || env === undefined) return;
  const differing = cluster.filter((cidr) => !env.networks.some((own) => own.text === cidr.text));
  if (differing.length === 0) return;
  findings.problem(
    "cluster-cidr-mismatch",
    "flannel's pod network differs from the cluster's",
    `${subnetFileOf(network.entry)} has ${prefixList(env.networks)}, and the cluster ${prefixList(cluster)}`,
    `set ${NET_CONF} to ${prefixList(differing)}, and restart flanneld on every node`,
  );
}

/** Describes the tunnel addresses and routes from flanneld that contradict this subnet. */
function contradictions({ spec, host }: NetworkView, subnet: Prefix): string[] {
  const link = spec.tunnelFor(subnet.address.family)?.link;
  const found: string[] = [];
  const addresses: Prefix[] = link === undefined ? [] : host.addressesOn(link);
  if (link !== undefined && addresses.length > 0 && !addresses.some(({ address }) => address.equals(subnet.address))) {
    found.push(`flanneld gave ${link.name} the address ${someOf(addresses.map(({ address }) => address.text))}`);
  }
  // One route to the node's own subnet may be a leftover, and is judged as a route.
  if (found.length === 0 && spec.podNetworkOf(subnet).text !== subnet.text) return [];
  const routed = host.mainRoutes().filter((route) => route.gateway !== undefined);
  const inside = routed.filter(({ dst }) => subnet.covers(dst) && dst.hostBits() > 0);
  return [...found, ...inside.map((route) => `"${host.routeText(route)}" leads to another node`)];
}

export function checkSubnetAgainstOverlay(findings: Findings, view: NetworkView): void {
  if (!view.spec.isPrimary || view.network.env === undefined) return;
  for (const subnet of view.spec.subnets) {
    const found = contradictions(view, subnet);
    if (found.length === 0) continue;
    const isWhole = view.spec.podNetworkOf(subnet).text === subnet.text;
    findings.problem(
      "subnet-conflict",
      `subnet.env gives this node ${isWhole ? "the whole pod network" : "another node's subnet"}, so pods get addresses that are used elsewhere`,
      `${subnetFileOf(view.network.entry)} has the subnet ${subnet.text}, but ${someOf(found)}`,
      fixText([byRestartingFlanneld(view.spec.setup), byAdvice("which writes subnet.env anew")]),
    );
  }
}
