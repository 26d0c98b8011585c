// Traces a network's paths, and reports their verdicts.
import { protocolName } from "../../ip/protocol.ts";
import type { Area, Areas } from "../../node/findings/areas.ts";
import type { Look } from "../../node/looks.ts";
import { podName } from "../../node/spec/pods.ts";
import { counted, distinctNonEmpty, reasonOf, someOf } from "../../node/wording.ts";
import type { Firewall } from "../firewall/firewall.ts";
import { type TracedPath, tracePaths } from "../paths/choose-paths.ts";
import { noDefaultRouteDrift } from "../paths/link-drifts.ts";
import type { NetworkView } from "../paths/network-view.ts";
import type { End, Path, PathKind, Verdict } from "../paths/path.ts";
import type { DriftLog } from "./drift-log.ts";

/** A path's verdict, as the JSON has it. */
export interface PathReport {
  readonly kind: PathKind;
  /** The local pod, or the sender among two. A node without pods has none. */
  readonly pod: string | undefined;
  readonly from: string;
  readonly to: string;
  /** The host port, such as "8080/tcp". */
  readonly port: string | undefined;
  readonly verdict: Verdict;
  /** The id of the finding that says why the path is cut. */
  readonly finding: string | undefined;
}

function endText(end: End): string {
  return end.peer?.subnet.text ?? end.address.text;
}

/** Whether the path leads outside in a second family that has no default route. Many clusters keep IPv6 internal. */
function isCutOnPurpose({ spec, host }: NetworkView, { kind, subnet }: Path): boolean {
  return kind === "outside" && subnet.text !== spec.subnets.at(0)?.text && !host.hasDefaultRoute(subnet.address.family);
}

/** Returns the traced paths, or undefined if the firewall cannot be judged. */
function traceThroughFirewall(area: Area, view: NetworkView, firewall: Firewall, look: Look): TracedPath[] | undefined {
  if (view.spec.pods.length === 0 && view.network.file.entryOfType("firewall") !== undefined) {
    area.notes.push("left to the firewall plugin until there is a pod");
    return undefined;
  }
  try {
    const traced = tracePaths(view, firewall, look.openPeers);
    const unjudged = distinctNonEmpty(traced.map(({ outcome }) => outcome.unjudged ?? ""));
    if (unjudged.length > 0) area.notes.push(`cannot judge what happens where ${someOf(unjudged)}`);
    else if (traced.length > 0) area.notes.push("judged at every hook of each path");
    return traced;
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
): PathReport[] {
  const { spec, network } = view;
  if (!network.usesBridge() && !network.isRoutedByHost()) return [];
  const judged = traceThroughFirewall(areas.get("firewall"), view, firewall, look);
  const traced = judged ?? tracePaths(view, undefined, look.openPeers);
  const family = spec.subnets.at(0)?.address.family;
  if (family !== undefined && spec.isPrimary && network.isRoutedByHost() && !spec.givesDefaultRoute(family))
    log.add(noDefaultRouteDrift(network, family).asWarning());
  if (traced.length > 0)
    areas.get("routes").notes.push(`${counted(traced.length, "path")} of ${network.conf.name} traced`);

  const reports: PathReport[] = [];
  for (const { path, outcome } of traced) {
    const drift = isCutOnPurpose(view, path) ? undefined : outcome.drift;
    if (drift !== undefined) log.addOn(path, drift);
    const pod = path.from.pod ?? path.to.pod;
    const forward = path.hostPort?.forward;
    reports.push({
      kind: path.kind,
      pod: pod === undefined ? undefined : podName(pod),
      from: endText(path.from),
      to: endText(path.to),
      port: forward === undefined ? undefined : `${forward.hostPort}/${protocolName(forward.protocol)}`,
      verdict: judged === undefined && outcome.verdict === "open" ? "unknown" : outcome.verdict,
      finding: drift?.id,
    });
  }
  return reports;
}
