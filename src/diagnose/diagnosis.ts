// Diagnoses a node: its configs, its drifts, and the paths that its pods need. It only reads.
import type { Prefix } from "../ip/prefix.ts";
import { compareNetwork } from "../node/compare.ts";
import { type Area, type AreaName, Areas } from "../node/findings/areas.ts";
import { type Findings, NOT_CHECKED } from "../node/findings/findings.ts";
import { type Look, lookUntilSure } from "../node/looks.ts";
import { FORGOTTEN_PEERS } from "../node/parts/tunnels.ts";
import { Snapshot } from "../node/snapshot/snapshot.ts";
import { type ConfigFile, readConfDir, typeOf } from "../node/spec/conf-dir.ts";
import type { Notice } from "../node/spec/daemon-state.ts";
import type { Directories } from "../node/spec/directories.ts";
import { type Network, networkOf, ownConfigs } from "../node/spec/network.ts";
import { findOwnNode, type KubernetesNode } from "../node/spec/node-list.ts";
import { type NetworkSpec, readNodeSpec } from "../node/spec/node-spec.ts";
import { configsToWorkOn } from "../node/spec/recovered.ts";
import { RuntimeCache } from "../node/spec/runtime-cache.ts";
import { counted, someOf } from "../node/wording.ts";
import { checkBridge, checkPods } from "./checks/bridge.ts";
import { Census } from "./checks/census.ts";
import { checkNodes, checkSharedPodCidrs } from "./checks/cluster.ts";
import { checkConfigFile } from "./checks/config-file.ts";
import { checkConfigOrder, checkMultus, checkPresence } from "./checks/config-order.ts";
import { checkDaemonNotices } from "./checks/daemon.ts";
import { DriftLog } from "./checks/drift-log.ts";
import { checkEarlierPods } from "./checks/earlier-pods.ts";
import { noteGap } from "./checks/gaps.ts";
import { checkHostSettings, checkRouteOverlap } from "./checks/host.ts";
import { checkRanges } from "./checks/leases.ts";
import { checkMtus } from "./checks/mtu.ts";
import { checkNatExemptions } from "./checks/nat-exemptions.ts";
import { checkChainedOptions, checkOptionNames, checkOptionValues } from "./checks/options.ts";
import { checkOverlay } from "./checks/overlay.ts";
import { checkPaths, type PathReport } from "./checks/paths.ts";
import { checkLoopback, checkOurBinary, checkPluginsExist } from "./checks/plugins.ts";
import type { ServicesLine } from "./checks/services.ts";
import { checkClusterCidr, checkSubnetAgainstOverlay, checkSubnetEnv } from "./checks/subnet.ts";
import { Firewall } from "./firewall/firewall.ts";
import { factsOf } from "./firewall/host-facts.ts";
import { NetworkView } from "./paths/network-view.ts";

/** What the operator's --cluster-cidr and --nodes, or our running daemon, tell of the cluster. Any of it may be empty. */
export interface ClusterFacts {
  readonly cidrs: readonly Prefix[];
  readonly nodes: readonly KubernetesNode[];
  /** The name of this host among the nodes. */
  readonly ownName: string;
  readonly notices: readonly Notice[];
}

export const NO_CLUSTER_FACTS: ClusterFacts = { cidrs: [], nodes: [], ownName: "", notices: [] };

export class Diagnosis {
  readonly files: readonly ConfigFile[];
  readonly cluster: ClusterFacts;
  readonly areas = new Areas();
  readonly paths: PathReport[] = [];
  readonly censuses: Census[] = [];
  /** The name of the Node that this host is. */
  nodeName: string | undefined = undefined;
  /** There is no line for Services on a node that has nothing of Kubernetes. */
  services: ServicesLine | undefined = undefined;
  /** The pods that were not judged, because a plugin is still working on them. */
  skippedPods: string[] = [];

  constructor(files: readonly ConfigFile[], cluster: ClusterFacts) {
    this.files = files;
    this.cluster = cluster;
  }

  get findings(): Findings {
    return this.areas.findings();
  }
}

function checkOwnConfig(areas: Areas, directories: Directories, file: ConfigFile): Network | undefined {
  const config = areas.get("config").findings;
  const plugins = areas.get("plugins");
  const subnet = areas.get("subnet");
  checkConfigFile(config, file);
  checkOptionNames(config, file);
  checkSubnetEnv(subnet.findings, directories, file);
  const network = networkOf(file, undefined);
  checkOptionValues(config, file, network);
  checkChainedOptions(config, file);
  plugins.findings.attempt("the plugins", () => {
    checkPluginsExist(plugins.findings, directories, file, network);
    checkOurBinary(plugins.findings, directories, file);
    const types = file.entries().map((entry) => typeOf(entry));
    plugins.notes.push(types.join(", "));
  });
  for (const own of network?.subnets() ?? []) subnet.notes.push(own.text);
  return network;
}

/** Returns the networks that are ours to look at. */
function checkConfigs(areas: Areas, directories: Directories, files: readonly ConfigFile[]): Network[] {
  const config = areas.get("config");
  const plugins = areas.get("plugins").findings;
  const own = ownConfigs(files);
  checkConfigOrder(config.findings, files);
  const winner = files.at(0);
  if (winner === undefined) return [];
  const later = files.slice(1).map((file) => file.name);
  const order = later.length === 0 ? "" : `, which comes before ${someOf(later)}`;
  config.notes.push(`the runtime uses ${winner.path}${order}`);
  const isForeign = !own.some((file) => file.path === winner.path && !file.isDelegate());
  if (isForeign) {
    checkConfigFile(config.findings, winner);
    checkChainedOptions(config.findings, winner);
  }
  plugins.attempt("the plugins", () => {
    if (isForeign) checkPluginsExist(plugins, directories, winner, undefined);
    checkLoopback(plugins, directories);
  });
  config.findings.attempt("Multus", () => {
    checkMultus(config.findings, winner);
  });
  const networks: Network[] = [];
  for (const file of own) {
    const network = checkOwnConfig(areas, directories, file);
    if (network !== undefined) networks.push(network);
  }
  return networks;
}

/** Returns the networks that no file describes, and reports if there is no config at all. */
function checkRecoveredConfigs(areas: Areas, directories: Directories, files: readonly ConfigFile[]): Network[] {
  const config = areas.get("config");
  const recovered: ConfigFile[] = [];
  config.findings.attempt("the networks without a config", () => {
    recovered.push(...configsToWorkOn(files).filter((file) => file.origin !== "file"));
  });
  checkPresence(config.findings, directories, files, recovered);
  const networks: Network[] = [];
  for (const file of recovered) {
    const network = networkOf(file, undefined);
    if (network === undefined) continue;
    networks.push(network);
    checkSubnetEnv(areas.get("subnet").findings, directories, file);
    for (const own of network.subnets()) areas.get("subnet").notes.push(own.text);
    if (file.origin === "recovered")
      config.notes.push(`${network.conf.name} is in no file, and was read from ${file.path}`);
    else noteGap(config, `the options of ${network.conf.name}, which is known only by its pods and leases`);
  }
  return networks;
}

/** Compares a network with its wanted state, then checks what has none: other programs' rules, routes and settings. */
function checkNetwork(diagnosis: Diagnosis, spec: NetworkSpec, host: Snapshot, firewall: Firewall, look: Look): void {
  const { areas } = diagnosis;
  const { network } = spec;
  const { nodes, ownName } = diagnosis.cluster;
  const hasNodes = nodes.length > 0 && spec.isPrimary && network.isFlannel;
  const named = nodes.find((node) => node.name === ownName);
  const ownNode = hasNodes ? (named ?? findOwnNode(nodes, host, spec.subnets)) : undefined;
  if (ownNode !== undefined) {
    diagnosis.nodeName = ownNode.name;
    spec.setup.knownNodeName = ownNode.name;
  }
  const drifts = compareNetwork(spec, host, (area, part, reason) => {
    areas.get(area).findings.notChecked(part, reason);
  });
  const view = new NetworkView(spec, host, drifts);
  const log = new DriftLog(view);
  const census = new Census(spec);
  diagnosis.censuses.push(census);
  const attempt = (name: AreaName, subject: string, check: (area: Area) => void): void => {
    const area = areas.get(name);
    area.findings.attempt(subject, () => {
      check(area);
    });
  };
  attempt("subnet", "the subnet", (area) => {
    checkSubnetAgainstOverlay(area.findings, view);
  });
  // With another node's subnet, the peers and every path would be wrong for that one reason.
  const isSubnetWrong = areas.get("subnet").findings.has("subnet-conflict");
  for (const drift of drifts.list) {
    const isOutdone = drift.cause === FORGOTTEN_PEERS && ownNode !== undefined;
    if (!isOutdone && (!isSubnetWrong || drift.area !== "overlay")) log.add(drift);
  }
  attempt("bridge", "the bridge and its pods", (area) => {
    checkBridge(area, view);
    if (!network.usesBridge() && !network.isRoutedByHost()) return;
    checkPods(area, log, view);
    checkMtus(log, view);
  });
  attempt("overlay", "the overlay", (area) => {
    if (hasNodes) checkNodes(areas, view, nodes, ownNode);
    if (!isSubnetWrong) checkOverlay(area, log, view, firewall, ownNode !== undefined);
  });
  const ports = spec.hostPorts?.wanted.length;
  if (ports !== undefined) areas.get("host ports").notes.push(ports === 0 ? "none" : counted(ports, "port"));
  attempt("routes", "the paths", (_area) => {
    if (!isSubnetWrong) {
      const { paths, services } = checkPaths(areas, log, view, firewall, look);
      for (const path of paths) diagnosis.paths.push(path);
      diagnosis.services = diagnosis.services ?? services;
    }
    // macvlan and ipvlan put pods on the host's own network on purpose.
    if (!network.isRoutedByHost()) return;
    checkHostSettings(areas, log, view);
    if (!isSubnetWrong) checkRouteOverlap(log, view);
  });
  attempt("firewall", "the firewall", (area) => {
    checkNatExemptions(area.findings, network, firewall);
  });
  log.reportTo(areas, look);
  attempt("leases", "the leases", (area) => {
    census.ranges = checkRanges(area, spec);
  });
}

function checkKernel(diagnosis: Diagnosis, directories: Directories, networks: readonly Network[], look: Look): void {
  using host = new Snapshot();
  using firewall = new Firewall(factsOf(host));
  const specs = readNodeSpec(directories, networks, host);
  for (const spec of specs) checkNetwork(diagnosis, spec, host, firewall, look);
  const pods = specs.flatMap((spec) => [...spec.pods]);
  const cache = specs.at(0)?.cache ?? new RuntimeCache();
  const winner = diagnosis.files.at(0);
  // Behind Multus, or behind another winner, the runtime is meant to use other configs.
  if (winner !== undefined && winner.isFlannel() && networks.every((network) => network.usesBridge())) {
    const later = diagnosis.files.filter((file) => !file.isFlannel());
    checkEarlierPods(diagnosis.areas.get("config").findings, host, cache, pods, later, look);
  }
}

function lookOnce(directories: Directories, cluster: ClusterFacts, look: Look): Diagnosis {
  const diagnosis = new Diagnosis(readConfDir(directories.conf), cluster);
  const { areas } = diagnosis;
  const recovered = checkRecoveredConfigs(areas, directories, diagnosis.files);
  const networks = [...checkConfigs(areas, directories, diagnosis.files), ...recovered];
  // Further networks are for second interfaces, and lie outside the cluster's on purpose.
  checkClusterCidr(areas.get("subnet").findings, networks.at(0), cluster.cidrs);
  checkSharedPodCidrs(areas.get("subnet").findings, cluster.nodes);
  if (networks.length === 0) return diagnosis;
  areas.get("routes").findings.attempt("the node", () => {
    checkKernel(diagnosis, directories, networks, look);
  });
  if (diagnosis.findings.has(NOT_CHECKED)) look.needsRepeat = true;
  diagnosis.skippedPods = [...look.skippedPods];
  return diagnosis;
}

export function diagnose(directories: Directories, cluster: ClusterFacts): Diagnosis {
  const diagnosis = lookUntilSure((look) => lookOnce(directories, cluster, look));
  checkDaemonNotices(diagnosis.areas, cluster.notices);
  return diagnosis;
}
