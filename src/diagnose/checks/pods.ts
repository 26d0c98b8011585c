// Each pod by itself, as CHECK would look at it.
import { isMasqueradeWhole } from "../../attachments/masquerade.ts";
import { addressesHeldBy } from "../../attachments/veths/inventory.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { describePod, type Pod } from "../../node/snapshot/pods.ts";
import { Fault } from "../paths/fault.ts";
import { lostMasqueradeFault } from "../paths/firewall-faults.ts";
import { interfaceFault, lostRouteFault, portFault, portOptionFault } from "../paths/pod-faults.ts";
import type { Area } from "../../node/findings/areas.ts";
import { byRecreating } from "../../node/findings/remedies.ts";
import { counted, someOf } from "../../node/wording.ts";
import type { FaultLog } from "./fault-log.ts";

function checkMasquerade(faults: FaultLog, snapshot: NetworkSnapshot, pod: Pod): void {
  const owner = pod.owner;
  const alias = pod.port.alias;
  if (owner === undefined || alias === undefined) return;
  if (!pod.addresses.every((address) => isMasqueradeWhole(snapshot.host.tables, owner, alias, address)))
    faults.add(lostMasqueradeFault(snapshot, pod));
}

function checkDuplicates(faults: FaultLog, snapshot: NetworkSnapshot): void {
  const firstHolders = new Map<string, Pod>();
  for (const pod of snapshot.pods) {
    for (const address of addressesHeldBy(pod.port)) {
      if (!snapshot.subnets.some((subnet) => subnet.contains(address))) continue;
      const first = firstHolders.get(address.text) ?? pod;
      firstHolders.set(address.text, first);
      if (first.port.link.index === pod.port.link.index) continue;
      for (const holder of [first, pod]) {
        const evidence = `${describePod(holder)} on ${holder.port.link.name} has it`;
        faults.add(
          new Fault("bridge", "duplicate-address", `two pods hold ${address.text}`, evidence, byRecreating(holder)).in(
            holder,
          ),
        );
      }
    }
  }
}

export function checkPods(area: Area, faults: FaultLog, snapshot: NetworkSnapshot): void {
  for (const pod of snapshot.pods) {
    const unplugged = portFault(snapshot, pod);
    faults.add(unplugged ?? portOptionFault(snapshot, pod));
    checkMasquerade(faults, snapshot, pod);
    if (unplugged !== undefined) continue;
    for (const address of pod.addresses) {
      faults.add(interfaceFault(snapshot, pod, address.address) ?? lostRouteFault(snapshot, pod, address));
    }
  }
  checkDuplicates(faults, snapshot);
  // Entering a pod takes the capability SYS_ADMIN, which a monitoring container goes without.
  const unseen = snapshot.pods.filter((pod) => snapshot.visitor.interiorOf(pod) === undefined).length;
  if (unseen > 0) area.notes.push(`the inside of ${counted(unseen, "pod")} was not seen`);
}

/** Pods that are left in a subnet that the node no longer has. */
export function checkPodSubnets(faults: FaultLog, snapshot: NetworkSnapshot): void {
  const summary = `pods are outside the node's subnet, ${someOf(snapshot.subnets.map((subnet) => subnet.text))}`;
  for (const pod of snapshot.podsOfOtherSubnets()) {
    faults.add(new Fault("bridge", "stray-pods", summary, describePod(pod), byRecreating(pod)).in(pod));
  }
}
