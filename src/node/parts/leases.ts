// The part of the node that is host-local's lease files: every live pod has its own, and no dead pod has any.
import { leaseFilesOf } from "../../ipam/store/lease-files.ts";
import { Drift, type Drifts, MendStep, removing, restoring } from "../findings/drift.ts";
import { byCommand } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import { toolCommand } from "../spec/directories.ts";
import { reclaimLeases } from "../spec/leases.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { podName } from "../spec/pods.ts";
import { networkStep } from "./mending.ts";

function compareDeadLeases(spec: NetworkSpec, drifts: Drifts): void {
  const dead = spec.leases().filter((entry) => entry.state === "dead");
  const step = new MendStep(() => void reclaimLeases(spec.network, dead));
  const remedy = byCommand(
    toolCommand(spec.directories, "gc"),
    "the plugin also takes them back itself once the range is full",
  );
  for (const { lease, pod } of dead) {
    const address = lease.address.text;
    const evidence = `no pod holds ${pod === "" ? address : `${address} (${pod})`} of network ${spec.network.conf.name}`;
    const drift = new Drift(
      "leases",
      "dead-leases",
      "pods that are gone still have leases",
      evidence,
      remedy,
    ).asWarning();
    const mend = removing("lease", pod === "" ? address : `${address} of ${pod}`, step);
    drifts.add(drift.about(address).of(lease.owner.containerId).mendedBy(mend));
  }
}

/** Our plugin notices a lost lease by itself, but upstream's would give the address to a second pod. */
function compareLiveLeases(spec: NetworkSpec, drifts: Drifts): void {
  const files = leaseFilesOf(spec.network.delegate);
  // Opening the store rebuilds its index after any change to the directory, which writes the leases of live pods again.
  const step = networkStep(spec, (host) => void host.withLeases(files, (store) => store.wasRebuilt));
  for (const pod of spec.pods) {
    if (pod.port.alias?.owner === undefined || !spec.mayMend(pod)) continue;
    for (const { address } of pod.addresses) {
      if (!spec.network.sets.some((set) => set.contains(address)) || files.read(address) !== undefined) continue;
      const evidence = `${files.path} has no lease of ${address.text} for ${podName(pod)}`;
      const drift = new Drift(
        "leases",
        "lease-lost",
        "running pods have lost their leases",
        evidence,
        undefined,
      ).asWarning();
      drifts.add(drift.in(pod).mendedBy(restoring("lease", `${address.text} of ${podName(pod)}`, "missing", step)));
    }
  }
}

export function compareLeases(spec: NetworkSpec, _snapshot: Snapshot, drifts: Drifts): void {
  if (!spec.network.hasLeases()) return;
  compareDeadLeases(spec, drifts);
  compareLiveLeases(spec, drifts);
}
