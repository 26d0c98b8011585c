// The part of the node that bandwidth makes: token buckets, and the ifb devices on which pods' egress waits.
import { compareShaping } from "../../attachments/shaping/compare.ts";
import { deleteIfbs, findIfb, listUnusedIfbs, unusedIfbs } from "../../attachments/shaping/ifb.ts";
import { shapeVeth } from "../../attachments/shaping/install.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { BANDWIDTH } from "../../cni/plugin-names.ts";
import { type Limits, parseLimits } from "../../config/bandwidth.ts";
import { type Link, linkByIndex } from "../../netlink/route/link.ts";
import { listRedirects, NO_TARGET } from "../../netlink/route/redirect.ts";
import { ANY_CONTAINER, Drift, type Drifts, removing, restoring } from "../findings/drift.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import { ignoringCniError } from "../spec/network.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describePod, type Pod } from "../spec/pods.ts";
import { networkStep, remedyByHand, whileAlive } from "./mending.ts";

/** Returns the limits that the runtime asked for when it added the pod, if its cache tells. */
function limitsOf(spec: NetworkSpec, pod: Pod): Limits | undefined {
  const call = spec.cachedAdd(pod, BANDWIDTH, "bandwidth");
  return call === undefined ? undefined : ignoringCniError(() => parseLimits(call.conf));
}

function comparePod(spec: NetworkSpec, snapshot: Snapshot, pod: Pod, owner: Attachment): Drift | undefined {
  const veth = pod.port.link;
  const limits = limitsOf(spec, pod);
  // A filter that leads to an ifb which is gone or down drops all that the pod sends.
  const leadsNowhere = (target: number): boolean =>
    target === NO_TARGET || linkByIndex(snapshot.socket, target)?.isUp !== true;
  const isCutOff = listRedirects(snapshot.socket, veth.index).some((redirect) => leadsNowhere(redirect.target));
  const difference = limits === undefined ? undefined : compareShaping(snapshot.socket, owner, veth, limits);
  if (difference === undefined && !isCutOff) return undefined;

  const found = difference?.found ?? `the ifb of ${veth.name} is gone or down`;
  const isMendable = difference !== undefined && spec.mayMend(pod);
  const summary = isCutOff
    ? "pods can send nothing, since their bandwidth device is lost"
    : "pods have lost their bandwidth limits";
  const drift = new Drift(
    "bridge",
    "bandwidth-lost",
    summary,
    `${describePod(pod)}: ${found}`,
    isMendable ? undefined : remedyByHand(spec, pod),
  );
  if (isCutOff) drift.because("cut off");
  else drift.asWarning();
  if (limits === undefined || !isMendable) return drift.in(pod);
  const step = whileAlive(spec, pod, owner, (host) => void shapeVeth(host.socket, owner, veth, limits));
  return drift.in(pod).mendedBy(restoring("bandwidth", `of ${describePod(pod)}`, found, step));
}

/** Upstream makes an ifb before anything refers to it, so any running call may explain one that serves no pod. */
function strayIfbDrift(spec: NetworkSpec, ifb: Link): Drift {
  const step = networkStep(spec, ({ socket }) => {
    // The ifb may have gone with its pod's lease.
    if (findIfb(socket, ifb.name)?.index === ifb.index) deleteIfbs(socket, unusedIfbs(socket, [ifb]));
  });
  const drift = new Drift(
    "bridge",
    "stray-ifbs",
    "bandwidth's devices are left of pods that are gone",
    ifb.name,
    undefined,
  );
  return drift
    .asWarning()
    .about(ifb.name)
    .of(ANY_CONTAINER)
    .mendedBy(removing("ifb", ifb.name, step));
}

export function compareBandwidth(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (spec.isPrimary) for (const ifb of listUnusedIfbs(snapshot.socket)) drifts.add(strayIfbDrift(spec, ifb));
  if (spec.network.file.entryOfType(BANDWIDTH) === undefined) return;
  for (const pod of spec.pods) {
    const owner = pod.owner;
    if (owner !== undefined) drifts.add(comparePod(spec, snapshot, pod, owner));
  }
}
