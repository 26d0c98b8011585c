// The rules of upstream's nftables backend. We never write them, but delete them with the pods that upstream added.
import { NFPROTO_INET } from "../../netlink/nftables/abi.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { Table } from "../../netlink/nftables/table.ts";
import { ENOENT } from "../../sys/errno.ts";
import { sha512Hex } from "../../sys/sha512.ts";
import type { Selection } from "../owner-filter.ts";

const CHAIN = "masq_checks";
const HASH_LENGTH = 16;

function hashOf(text: string): string {
  return sha512Hex(text).slice(0, HASH_LENGTH);
}

/** A comment begins "<hash of the network>-<hash of the owner>". The names after that may have been cut. */
export function sweepUpstreamMasquerade(nft: Nftables, selection: Selection): void {
  const table = new Table(NFPROTO_INET, "cni_plugins_masquerade");
  const rules = nft.rules(table, CHAIN);
  if (rules.length === 0) return;
  const isSelected = selection.matcher(hashOf(selection.network), (owner) =>
    hashOf(`${owner.ifName}:${owner.containerId}`),
  );
  for (const { comment, handle } of rules) {
    if (!isSelected(comment.slice(0, HASH_LENGTH), comment.slice(HASH_LENGTH + 1, 2 * HASH_LENGTH + 1))) continue;
    nft.commitUnless(ENOENT, "remove upstream's masquerade rule", [table.deleteRule(CHAIN, handle)]);
  }
}
