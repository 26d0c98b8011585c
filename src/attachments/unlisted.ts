// Removing everything of a network that is not on the list that a runtime sends with GC.
import { type Attachment, distinctAttachments } from "../cni/attachment.ts";
import type { ValidAttachments } from "../cni/valid-attachments.ts";
import { recordedOwners } from "../ipam/store/records.ts";
import { allOwnersExcept } from "../rules/owner-filter.ts";
import { listSpoofChecks, possibleOwners } from "../rules/spoof-check.ts";
import { searchForRemains, Traces } from "./find-remains.ts";
import type { HostNetwork } from "./host-network.ts";
import { removeResources, resourceKinds } from "./resource-kinds.ts";
import { teardown } from "./teardown.ts";
import { findVethOf, isVethName, vethMac } from "./veths/identity.ts";

/**
 * A spoof check names "<id>-<interface>" and no network, and both parts may hold hyphens. It also names its veth, whose
 * name derives from the owner. So each way to read it is tried, and the one that gives that name is the owner.
 */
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

export function removeUnlisted(host: HostNetwork, valid: ValidAttachments): void {
  const unlisted = knownOwners(host).filter((owner) => !valid.includes(owner));
  const traces = unlisted.map((owner) => new Traces(host, owner, findVethOf(host.socket, owner), ""));
  if (traces.length > 0) teardown(host, searchForRemains(host, "unlisted", traces));
  // Rules can outlast every other trace of their owner.
  const filter = allOwnersExcept(host.conf.name, valid.list);
  removeResources(host, resourceKinds(), {
    occasion: "unlisted",
    filter,
    addresses: [],
    mayHaveIptablesMasquerade: true,
  });
}
