// The rules of upstream's nftables backend. We never write them, but delete them with the pods that upstream added.
import type { Attachment } from "../../cni/attachment.ts";
import { NFPROTO_INET } from "../../netlink/nftables/abi.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { Table } from "../../netlink/nftables/table.ts";
import { ENOENT } from "../../sys/errno.ts";
import type { OwnerFilter } from "../owner-filter.ts";
import { COMMENT_HASH_LENGTH, commentHashOf } from "../upstream-names.ts";

const CHAIN = "masq_checks";

function upstreamTable(): Table {
  return new Table(NFPROTO_INET, "cni_plugins_masquerade");
}

function ownerHashOf(owner: Attachment): string {
  return commentHashOf(`${owner.ifName}:${owner.containerId}`);
}

export function hasUpstreamNftMasquerade(nft: Nftables, owner: Attachment): boolean {
  const start = `${commentHashOf(owner.network)}-${ownerHashOf(owner)}`;
  return nft.rules(upstreamTable(), CHAIN).some((rule) => rule.comment().startsWith(start));
}

/** Deletes the rules that the filter selects. A rule's comment begins "<hash of the network>-<hash of the owner>". */
export function sweepUpstreamMasquerade(nft: Nftables, filter: OwnerFilter): void {
  const table = upstreamTable();
  const rules = nft.rules(table, CHAIN);
  if (rules.length === 0) return;
  const isSelected = filter.matcher(commentHashOf(filter.network), (owner) => ownerHashOf(owner));
  for (const rule of rules) {
    const comment = rule.comment();
    const networkHash = comment.slice(0, COMMENT_HASH_LENGTH);
    const ownerHash = comment.slice(COMMENT_HASH_LENGTH + 1, 2 * COMMENT_HASH_LENGTH + 1);
    if (!isSelected(networkHash, ownerHash)) continue;
    nft.commitUnless(ENOENT, "remove upstream's masquerade rule", [table.deleteRule(CHAIN, rule.handle())]);
  }
}
