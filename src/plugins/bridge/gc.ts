// GC: with a list, everything of this network that is not on it goes. Without one, only what is proven dead.
import { HostNetwork } from "../../attachments/host-network.ts";
import { reclaim, withLeasesIfAny } from "../../attachments/reclaim.ts";
import { isVethName, vethMac } from "../../attachments/veth-identity.ts";
import { type Attachment, distinctAttachments } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { runAll } from "../../cni/steps.ts";
import { type ValidAttachments, validAttachments } from "../../cni/valid-attachments.ts";
import type { Lease } from "../../ipam/store/lease-files.ts";
import { recordedOwners } from "../../ipam/store/records.ts";
import { allOwnersExcept } from "../../rules/owner-filter.ts";
import { listSpoofChecks, possibleOwners } from "../../rules/spoof-check.ts";
import type { Caller } from "./caller.ts";
import { detachThoroughly } from "./del.ts";
import { removeRules } from "./rules.ts";

/** A spoof check names "<id>-<interface>" but no network. The name of its veth proves which, and where the id ends. */
function spoofCheckOwners(host: HostNetwork): Attachment[] {
  return listSpoofChecks(host.nft).flatMap((check) =>
    possibleOwners(check, host.conf.name).filter((owner) => isVethName(check.veth, vethMac(owner))),
  );
}

/** Everyone of this network who has left a trace. */
function knownOwners(host: HostNetwork): Attachment[] {
  const owners = spoofCheckOwners(host);
  for (const { alias } of host.inventory().ports) {
    const owner = alias?.owner;
    if (owner !== undefined && owner.network === host.conf.name) owners.push(owner);
  }
  const files = host.files;
  if (files !== undefined) {
    for (const { owner } of files.readAll()) owners.push(owner);
    for (const owner of recordedOwners(files)) owners.push(owner);
  }
  return distinctAttachments(owners).filter((owner) => owner.containerId !== "");
}

function removeUnlisted(host: HostNetwork, valid: ValidAttachments): void {
  const unlisted = knownOwners(host).filter((owner) => !valid.includes(owner));
  if (unlisted.length > 0) detachThoroughly(host, unlisted, "");
  removeRules(host, allOwnersExcept(host.conf.name, valid.list), [], true);
}

/** Safe beside running ADDs. Returns the leases that were taken back. */
export function reclaimDead(host: HostNetwork, isSelected: (lease: Lease) => boolean): Lease[] {
  let reclaimed: Lease[] = [];
  withLeasesIfAny(host, (store) => {
    store.refresh();
    reclaimed = reclaim(host, store, isSelected);
  });
  return reclaimed;
}

export function collectGarbage(call: Call, caller: Caller): void {
  const valid = validAttachments(call.conf);
  using host = new HostNetwork(call.conf, caller);
  runAll([
    () => {
      if (valid !== undefined) removeUnlisted(host, valid);
    },
    // A lease that names nobody can be neither listed nor unlisted.
    () => void reclaimDead(host, (lease) => valid === undefined || lease.owner.containerId === ""),
    () => {
      if (host.externalIpam !== "") runPlugin(host.externalIpam, "GC", call);
    },
  ]);
}
