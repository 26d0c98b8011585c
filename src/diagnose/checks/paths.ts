// Traces a network's paths, and reports their verdicts.
import { protocolName } from "../../ip/protocol.ts";
import type { Area, Areas } from "../../node/findings/areas.ts";
import type { Drift } from "../../node/findings/drift.ts";
import type { Look } from "../../node/looks.ts";
import { podName, runtimeOf } from "../../node/spec/pods.ts";
import { counted, distinct, distinctNonEmpty, reasonOf, someOf } from "../../node/wording.ts";
import type { Firewall } from "../firewall/firewall.ts";
import { Fixer } from "../fixes/fixer.ts";
import { type TracedPath, tracePaths } from "../paths/choose-paths.ts";
import { nodeAddressDrift, noDefaultRouteDrift } from "../paths/link-drifts.ts";
import type { NetworkView } from "../paths/network-view.ts";
import { type End, internetAddress, type Path, type PathKind, type Verdict } from "../paths/path.ts";
import { portText } from "../paths/ports.ts";
import { ClusterServices, findServices } from "../paths/services.ts";
import { Tracer } from "../paths/tracer.ts";
import type { DriftLog } from "./drift-log.ts";
import { noteGap } from "./gaps.ts";
import { checkServices, notChecked, type ServicesLine } from "./services.ts";

/** A path's verdict, as the JSON has it. */
export interface PathReport {
  readonly kind: PathKind;
  /** The local pod, or the sender among two. A node without pods has none. */
  readonly pod: string | undefined;
  readonly from: string;
  readonly to: string;
  /** The port that is called, such as "8080/tcp". There is none where a stand-in was traced. */
  readonly port: string | undefined;
  /** The Service that is called, as "namespace/name". `to` is then one of its endpoints. */
  readonly service: string | undefined;
  readonly verdict: Verdict;
  /** The id of the finding that says why the path is cut or degraded. */
  readonly finding: string | undefined;
}

export interface PathsReport {
  readonly paths: readonly PathReport[];
  readonly services: ServicesLine | undefined;
}

function endText(end: End, { service }: Path): string {
  return (service === undefined ? end.peer?.subnet.text : undefined) ?? end.address.text;
}

function calledPort({ hostPort, service, port }: Path): string | undefined {
  const forward = hostPort?.forward;
  if (forward !== undefined) return `${forward.hostPort}/${protocolName(forward.protocol)}`;
  if (service !== undefined) return `${service.port}/${service.protocol}`;
  return port.number === 0 ? undefined : portText(port);
}

/** Whether the path leads outside in a second family that has no default route. Many clusters keep IPv6 internal. */
function isCutOnPurpose({ spec, host }: NetworkView, { kind, subnet, from }: Path): boolean {
  const isRemote = kind === "outside" || from.address.equals(internetAddress(from.address.family));
  return isRemote && subnet.text !== spec.subnets.at(0)?.text && !host.hasDefaultRoute(subnet.address.family);
}

/** Returns the drift that a path's outcome is reported with. What closes a port that pods do not need is no fault. */
function reportedDrift(view: NetworkView, { path, outcome }: TracedPath): Drift | undefined {
  const { importance } = path.port;
  if (isCutOnPurpose(view, path) || importance === "optional") return undefined;
  const drift = outcome.drift;
  return importance === "useful" && drift?.id === "port-blocked" ? drift.asWarning() : drift;
}

function noteJudgement(area: Area, traced: readonly TracedPath[]): void {
  const unjudged = distinctNonEmpty(traced.map(({ outcome }) => outcome.unjudged ?? ""));
  if (unjudged.length > 0) noteGap(area, `cannot judge what happens where ${someOf(unjudged)}`);
  else if (traced.length > 0) area.notes.push("judged at every hook of each path");
  const closed = traced.filter(
    ({ path, outcome }) => path.port.importance === "optional" && outcome.drift?.area === "firewall",
  );
  if (closed.length > 0)
    area.notes.push(`closed to pods: ${someOf(distinct(closed.map(({ path }) => portText(path.port))))}`);
}

/** The paths as the firewall treats them. */
interface Judged {
  readonly traced: TracedPath[];
  readonly services: ServicesLine | undefined;
}

/** Returns undefined if the firewall cannot be judged. */
function traceThroughFirewall(
  area: Area,
  log: DriftLog,
  tracer: Tracer,
  firewall: Firewall,
  look: Look,
): Judged | undefined {
  const { view } = tracer;
  const { spec } = view;
  if (spec.pods.length === 0 && view.network.file.entryOfType("firewall") !== undefined) {
    noteGap(area, "left to the firewall plugin until there is a pod");
    return undefined;
  }
  try {
    const hasServices = spec.isPrimary && spec.leadsOut();
    const services = hasServices ? findServices(firewall, view.host, spec.families()) : new ClusterServices();
    const traced = tracePaths({ tracer, firewall, services: services.needed, openPeers: look.openPeers });
    noteJudgement(area, traced);
    return { traced, services: hasServices ? checkServices(log, view, firewall, services, traced) : undefined };
  } catch (error) {
    area.findings.notChecked("the firewall", reasonOf(error));
    return undefined;
  }
}

export function checkPaths(
  areas: Areas,
  log: DriftLog,
  view: NetworkView,
  firewall: Firewall,
  look: Look,
): PathsReport {
  const { spec, network } = view;
  if (!network.usesBridge() && !network.isRoutedByHost()) return { paths: [], services: undefined };
  const tracer = new Tracer(view, new Fixer(firewall));
  const judged = traceThroughFirewall(areas.get("firewall"), log, tracer, firewall, look);
  const traced = judged?.traced ?? tracePaths({ tracer, firewall: undefined, services: [], openPeers: look.openPeers });
  const family = spec.subnets.at(0)?.address.family;
  if (family !== undefined && spec.isPrimary && network.isRoutedByHost() && !spec.givesDefaultRoute(family))
    log.add(noDefaultRouteDrift(network, family).asWarning());
  // Without an address there is no path to the node, and another cut may hide that from the other paths.
  const uplink = view.uplinks().at(0);
  for (const subnet of spec.subnets) {
    const drift = uplink === undefined ? undefined : nodeAddressDrift(view.host, subnet, uplink.name);
    // host-gw's routes to its peers go with the address. Services still show that the node is part of a cluster.
    const isInCluster = subnet.address.family === family && traced.some(({ path }) => path.service !== undefined);
    if (drift !== undefined && (isInCluster || spec.peersIn(subnet.address.family).length > 0)) log.add(drift);
  }
  const routes = areas.get("routes");
  if (traced.length > 0) routes.notes.push(`${counted(traced.length, "path")} of ${network.conf.name} traced`);
  const lost = traced.filter(({ outcome }) => outcome.verdict === "unknown" && outcome.unjudged === undefined);
  if (lost.length > 0) noteGap(routes, `${lost.length} of them lead where they cannot be followed`);

  const paths: PathReport[] = [];
  for (const entry of traced) {
    const { path, outcome } = entry;
    const drift = reportedDrift(view, entry);
    if (drift !== undefined && outcome.verdict === "open") log.add(drift);
    else if (drift !== undefined) log.addOn(path, drift);
    const pod = path.from.pod ?? path.to.pod;
    paths.push({
      kind: path.kind,
      pod: pod === undefined ? undefined : podName(pod),
      from: endText(path.from, path),
      to: endText(path.to, path),
      port: calledPort(path),
      service: path.service?.name,
      verdict: judged === undefined && outcome.verdict === "open" ? "unknown" : outcome.verdict,
      finding: drift?.id,
    });
  }
  if (judged !== undefined) return { paths, services: judged.services };
  const isKubernetes = spec.pods.some((pod) => runtimeOf(pod) === "Kubernetes");
  return { paths, services: isKubernetes ? notChecked("they are in the firewall") : undefined };
}
