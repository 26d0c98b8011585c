// GC: with a list, everything of this network that is not on it goes. Without one, only what is proven dead.
import { Site } from "../../attachments/host-network.ts";
import { reclaim, withLeasesIfAny } from "../../attachments/reclaim.ts";
import { isVethName, vethMac } from "../../attachments/veth-identity.ts";
import { type Attachment, distinctAttachments } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { runAll } from "../../cni/errors.ts";
import { type ValidAttachments, validAttachments } from "../../cni/valid-attachments.ts";
import type { Lease } from "../../ipam/store/lease-files.ts";
import { recordedOwners } from "../../ipam/store/records.ts";
import { Selection } from "../../rules/owner-filter.ts";
import { listSpoofChecks, possibleOwners } from "../../rules/spoof-check.ts";
import type { Caller } from "./caller.ts";
import { detachThoroughly } from "./del.ts";
import { removeRules } from "./rules.ts";

/** A spoof check names "<id>-<interface>" but no network. The name of its veth proves which, and where the id ends. */
function spoofCheckOwners(site: Site): Attachment[] {
  return listSpoofChecks(site.nft).flatMap((check) =>
    possibleOwners(check, site.conf.name).filter((owner) => isVethName(check.veth, vethMac(owner))),
  );
}

/** Everyone of this network who has left a trace. */
function knownOwners(site: Site): Attachment[] {
  const owners = spoofCheckOwners(site);
  for (const { label } of site.scan().ports) {
    const owner = label?.owner;
    if (owner !== undefined && owner.network === site.conf.name) owners.push(owner);
  }
  const files = site.files;
  if (files !== undefined) {
    for (const { owner } of files.readAll()) owners.push(owner);
    for (const owner of recordedOwners(files)) owners.push(owner);
  }
  return distinctAttachments(owners).filter((owner) => owner.containerId !== "");
}

function removeUnlisted(site: Site, valid: ValidAttachments): void {
  const unlisted = knownOwners(site).filter((owner) => !valid.includes(owner));
  if (unlisted.length > 0) detachThoroughly(site, unlisted, "");
  removeRules(site, new Selection(site.conf.name, valid.list, true), [], true);
}

/** Safe beside running ADDs. Returns the leases that were taken back. */
export function reclaimDead(site: Site, isSelected: (lease: Lease) => boolean): Lease[] {
  let reclaimed: Lease[] = [];
  withLeasesIfAny(site, (store) => {
    store.refresh();
    reclaimed = reclaim(site, store, isSelected);
  });
  return reclaimed;
}

export function collectGarbage(call: Call, caller: Caller): void {
  const valid = validAttachments(call.conf);
  using site = new Site(call.conf, caller);
  runAll([
    () => {
      if (valid !== undefined) removeUnlisted(site, valid);
    },
    // A lease that names nobody can be neither listed nor unlisted.
    () => void reclaimDead(site, (lease) => valid === undefined || lease.owner.containerId === ""),
    () => {
      if (site.externalIpam !== "") runPlugin(site.externalIpam, "GC", call);
    },
  ]);
}
