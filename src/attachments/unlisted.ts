// Removes everything of a network that is missing from the list that a runtime sends with GC.
import { type Attachment, distinctAttachments } from "../cni/attachment.ts";
import type { ValidAttachments } from "../cni/valid-attachments.ts";
import { recordedOwners } from "../ipam/store/records.ts";
import { allOwnersExcept } from "../rules/owner-filter.ts";
import { listSpoofChecks, possibleOwners } from "../rules/spoof-check.ts";
import type { HostNetwork } from "./host-network.ts";
import { planBySearch, FoundOwner } from "./plan-teardown.ts";
import { removeResources, resourceKinds } from "./resource-kinds.ts";
import { teardown } from "./teardown.ts";
import { findVethOf, isVethName, vethMac } from "./veths/identity.ts";

/**
 * Lists the owners of this network's spoof checks. A check names only "<id>-<interface>", and both parts may hold
 * hyphens. So each split is tried, and the owner is the one from which the check's veth name derives.
 */
function spoofCheckOwners(host: HostNetwork): Attachment[] {
  return listSpoofChecks(host.nft).flatMap((check) =>
    possibleOwners(check, host.conf.name).filter((owner) => isVethName(check.veth, vethMac(owner))),
  );
}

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

export function removeUnlisted(host: HostNetwork, valid: ValidAttachments): void {
  const unlisted = knownOwners(host).filter((owner) => !valid.includes(owner));
  const found = unlisted.map((owner) => new FoundOwner(host, owner, findVethOf(host.socket, owner), ""));
  if (found.length > 0) teardown(host, planBySearch(host, "unlisted", found));
  // Rules can outlast everything else of their owner.
  const filter = allOwnersExcept(host.conf.name, valid.list);
  removeResources(host, resourceKinds(), {
    reason: "unlisted",
    filter,
    addresses: [],
    mayHaveIptablesMasquerade: true,
  });
}
