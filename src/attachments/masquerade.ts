// Which pods are masqueraded, and through which backend.
import { attachmentTag } from "../cni/attachment.ts";
import type { Address } from "../ip/address.ts";
import type { MasqueradedPod, MasqueradedPods } from "../rules/masquerade/restore.ts";
import { NFT_MASQUERADE } from "./veth-alias.ts";
import { tagOfVeth } from "./veth-identity.ts";
import type { VethInventory } from "./veth-inventory.ts";

/** Of every network on the node. */
export function masqueradedPods(inventory: VethInventory): MasqueradedPods {
  const pods: MasqueradedPod[] = [];
  const undecided: Address[] = [];
  for (const { link, alias, addresses } of inventory.ports) {
    if (alias === undefined) {
      for (const { address } of addresses) undecided.push(address);
    } else if (alias.rules.includes(NFT_MASQUERADE)) {
      const owner = alias.owner;
      const tag = owner === undefined ? tagOfVeth(link) : attachmentTag(owner);
      pods.push({ tag, owner, addresses: alias.listsAddresses ? alias.addresses : addresses });
    }
  }
  return { pods, undecided, isComplete: inventory.isComplete };
}
