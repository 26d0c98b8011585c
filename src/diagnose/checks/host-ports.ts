// What chained plugins have left behind or lost: host-port rules, and ifb devices.
import { strayIfbs } from "../../attachments/shaping/ifb.ts";
import { Claims, describeForward } from "../../rules/host-ports/mapping.ts";
import { type Directories, toolCommand } from "../../node/spec/directories.ts";
import { isPortOf } from "../../node/snapshot/host-ports.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import type { Pod } from "../../node/snapshot/pods.ts";
import { describeDeadOwner, lostPortFault } from "../paths/host-port-faults.ts";
import type { Area } from "../../node/findings/areas.ts";
import type { Finding, Findings } from "../../node/findings/findings.ts";
import { counted, someOf } from "../../node/wording.ts";
import { Churn, type Look } from "./churn.ts";
import type { FaultLog } from "./fault-log.ts";

function leftover(directories: Directories, id: string, summary: string, items: readonly string[]): Finding {
  return {
    severity: "warning",
    id,
    summary,
    evidence: someOf(items),
    fix: toolCommand(directories, "repair"),
    isRepairable: true,
  };
}

/** It does not need a way in from outside, as the traced paths do. */
export function checkHostPorts(area: Area, faults: FaultLog, snapshot: NetworkSnapshot, look: Look): void {
  const { hostPorts, pods, network } = snapshot;
  const { wanted, published } = hostPorts;
  area.notes.push(wanted.length === 0 ? "none" : counted(wanted.length, "port"));
  // A port that another pod has taken is not lost, and its path says whose it is now.
  const claims = new Claims(published.map((port) => port.forward));
  for (const port of wanted) {
    if (!claims.cover(port.forward)) faults.add(lostPortFault(snapshot, port));
  }

  const holders = new Map<string, Pod>();
  for (const pod of pods) {
    for (const { address } of pod.addresses) holders.set(address.text, pod);
  }
  const orphans = published.filter((port) => {
    const holder = holders.get(port.forward.target.text);
    return holder === undefined || !isPortOf(holder, port);
  });
  // Another delegate's pods need have no veth, so none is seen.
  if (orphans.length === 0 || !network.isRoutedByHost()) return;
  const churn = new Churn(network);
  const stale = orphans
    .filter((port) => !churn.touchesContainer(port.containerId ?? ""))
    .map((port) => `${describeForward(port.forward)} of ${describeDeadOwner(snapshot, port)}`)
    .filter((text) => look.confirms(text));
  if (stale.length > 0)
    area.findings.add(
      leftover(snapshot.directories, "stale-host-ports", "pods that are gone still have host ports", stale),
    );
}

export function checkIfbs(findings: Findings, snapshot: NetworkSnapshot, look: Look): void {
  const suspects = strayIfbs(snapshot.host.socket).map((link) => link.name);
  if (suspects.length === 0 || !new Churn(snapshot.network).isQuiet()) return;
  const stray = suspects.filter((name) => look.confirms(name));
  if (stray.length > 0)
    findings.add(
      leftover(snapshot.directories, "stray-ifbs", "bandwidth's devices are left of pods that are gone", stray),
    );
}
