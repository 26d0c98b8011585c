// The part of the node that is the rules of `macspoofchk`, which keep a pod from sending with another MAC.
import { SPOOF_CHECK } from "../../attachments/veths/alias.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { parseMac } from "../../ip/mac.ts";
import { linkByName } from "../../netlink/route/link.ts";
import {
  enableSpoofCheck,
  isSpoofCheckWhole,
  listSpoofChecks,
  possibleOwners,
  removeSpoofChecks,
  type SpoofCheck,
} from "../../rules/spoof-check.ts";
import { Drift, type Drifts, removing, restoring } from "../findings/drift.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describePod, type Pod } from "../spec/pods.ts";
import { networkStep, remedyByHand, whileAlive } from "./mending.ts";

function lostCheckDrift(spec: NetworkSpec, snapshot: Snapshot, pod: Pod, owner: Attachment): Drift {
  const port = pod.port.link;
  // The runtime's cache has the MAC that the pod was given. The pod may have changed its own while nothing checked.
  const given = pod.cached?.result.interfaces.find((link) => link.sandbox !== "" && link.name === owner.ifName);
  const mac = spec.mayMend(pod) ? (parseMac(given?.mac ?? "") ?? snapshot.interiorOf(port)?.link.mac) : undefined;
  const summary = "pods can send with any MAC, although the config has macspoofchk";
  const remedy = mac === undefined ? remedyByHand(spec, pod) : undefined;
  const drift = new Drift("firewall", "spoof-check-lost", summary, `no rule checks ${describePod(pod)}`, remedy)
    .in(pod)
    .asWarning();
  if (mac === undefined) return drift;
  const step = whileAlive(spec, pod, owner, (host) => {
    enableSpoofCheck(host.nft, owner, port.name, mac);
  });
  return drift.mendedBy(restoring("spoof-check", `of ${describePod(pod)}`, "missing", step));
}

function staleCheckDrift(spec: NetworkSpec, check: SpoofCheck): Drift {
  const step = networkStep(spec, (host) => {
    removeSpoofChecks(host.nft, possibleOwners(check, ""), (veth) => linkByName(host.socket, veth) !== undefined);
  });
  const summary = "pods that are gone still have the rules of macspoofchk";
  const drift = new Drift(
    "firewall",
    "stale-spoof-checks",
    summary,
    `a rule checks ${check.veth}`,
    undefined,
  ).asWarning();
  // A DEL that is under way removes the lease last.
  const owners = spec.leases().map(({ lease }) => lease.owner);
  drift.of(owners.find(({ containerId }) => check.reference.startsWith(`${containerId}-`))?.containerId ?? "");
  return drift.about(check.veth).mendedBy(removing("spoof-check", `of ${check.veth}`, step));
}

/** Our alias says whether a pod has a check. For upstream's pod, the config that it was added with does. */
function wantsCheck(spec: NetworkSpec, pod: Pod): boolean {
  return pod.port.alias?.rules.includes(SPOOF_CHECK) ?? spec.configOf(pod)?.macSpoofCheck === true;
}

export function compareSpoofChecks(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  const checks = listSpoofChecks(snapshot.nft);
  const live = checks.filter((check) => linkByName(snapshot.socket, check.veth) !== undefined);
  for (const check of checks) {
    // The chains of a stale check may serve a new pod of the same name.
    if (spec.isPrimary && !live.some(({ reference }) => reference === check.reference))
      drifts.add(staleCheckDrift(spec, check));
  }
  for (const pod of spec.pods) {
    const owner = pod.owner;
    if (owner === undefined || !wantsCheck(spec, pod)) continue;
    const isChecked = live.some((check) => check.veth === pod.port.link.name && isSpoofCheckWhole(snapshot.nft, check));
    if (!isChecked) drifts.add(lostCheckDrift(spec, snapshot, pod, owner));
  }
}
