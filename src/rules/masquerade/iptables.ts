// Masquerade through iptables, in upstream's exact form, so that either plugin can remove what the other added.
// A container has one chain for each network, shared by its interfaces, and each of its addresses jumps to it.
import type { Attachment } from "../../cni/attachment.ts";
import { CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import { warn } from "../../cni/messages.ts";
import { type Address, FAMILIES, type Family } from "../../ip/address.ts";
import { parsePrefix, type Prefix } from "../../ip/prefix.ts";
import { NFPROTO_IPV4, NFPROTO_IPV6 } from "../../netlink/nftables/abi.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { Table } from "../../netlink/nftables/table.ts";
import { findIptables, hasLegacyNat, type Iptables, iptablesName, USUAL_DIRECTORIES } from "../iptables.ts";
import type { OwnerFilter } from "../owner-filter.ts";
import { masqueradeChainOf } from "../upstream-names.ts";
import { multicastPrefix } from "./nftables.ts";

const COMMENT_MAX = 255;
const LIST_JUMPS: readonly string[] = ["-S", "POSTROUTING"];

function commented(comment: string, target: string): string[] {
  return ["-m", "comment", "--comment", comment, "-j", target];
}

export function requireIptables(family: Family): Iptables {
  const iptables = findIptables(family, []);
  if (iptables !== undefined) return iptables;
  const remedy = `ipMasqBackend: put ${iptablesName(family)} on the runtime's PATH, or use "nftables"`;
  throw new CniError(INVALID_CONFIG, `failed to locate iptables: no ${iptablesName(family)} in PATH`, remedy);
}

export function enableIptablesMasquerade(owner: Attachment, address: Prefix): void {
  const family = address.address.family;
  const iptables = requireIptables(family);
  const chain = masqueradeChainOf(owner.network, owner.containerId);
  const comment = `name: "${owner.network}" id: "${owner.containerId}"`.slice(0, COMMENT_MAX);
  const isNew = iptables.succeeds(["-N", chain]);
  const ensure = (action: string, rule: string[]): void => {
    if (isNew || !iptables.succeeds(["-C", ...rule])) iptables.run([action, ...rule]);
  };
  // At the top, or a second subnet's exemption would come after the MASQUERADE.
  ensure("-I", [chain, "-d", address.network().text, ...commented(comment, "ACCEPT")]);
  ensure("-A", [chain, "!", "-d", multicastPrefix(family).text, ...commented(comment, "MASQUERADE")]);
  ensure("-A", ["POSTROUTING", "-s", address.address.text, ...commented(comment, chain)]);
}

interface Jump {
  readonly source: Prefix;
  readonly comment: string;
  readonly chain: string;
}

/** Reads `-A POSTROUTING -s 10.244.1.2/32 -m comment --comment "name: \"cbr0\" id: \"abc\"" -j CNI-…`. */
function parseJump(line: string): Jump | undefined {
  const words = line.split(" ");
  const source = words[2] === "-s" ? parsePrefix(words[3] ?? "") : undefined;
  const chain = words.at(-1) ?? "";
  if (source === undefined || words[6] !== "--comment" || !chain.startsWith("CNI-")) return undefined;
  const comment = words.slice(7, -2).join(" ").slice(1, -1).split('\\"').join('"');
  return { source, comment, chain };
}

/** The chains of containers that are not listed. Their comments say whose they are, and their names prove it. */
function unlistedChains(jumps: readonly Jump[], filter: OwnerFilter): string[] {
  const listed = new Set<string>(filter.owners.map((owner) => owner.containerId));
  const chains = new Set<string>();
  for (const { comment, chain } of jumps) {
    const containerId = comment.split('"')[3] ?? "";
    if (!listed.has(containerId) && chain === masqueradeChainOf(filter.network, containerId)) chains.add(chain);
  }
  return [...chains];
}

/** Who has an address now. A user with no container id could be anyone. */
type UsersOf = (source: Address) => Attachment[];

function mayOwn(user: Attachment, chain: string): boolean {
  return user.containerId === "" || masqueradeChainOf(user.network, user.containerId) === chain;
}

/** A DEL and a reclaim may be removing the same pod's rules. So a refusal counts only if `query` still finds the object. */
function removeUnlessGone(iptables: Iptables, removal: readonly string[], query: readonly string[]): void {
  if (iptables.runIfUsable(removal) !== undefined || iptables.runIfUsable(query) === undefined) return;
  iptables.run(removal);
}

function natTable(family: Family): Table {
  return new Table(family === 4 ? NFPROTO_IPV4 : NFPROTO_IPV6, "nat");
}

/** Whether either variant of iptables has a nat table here. Without one, no pod has rules that need the program. */
export function hasIptablesNat(nft: Nftables): boolean {
  return FAMILIES.some((family) => hasLegacyNat(family) || nft.hasTable(natTable(family)));
}

function removeChain(
  iptables: Iptables,
  chain: string,
  isKnown: boolean,
  jumps: readonly Jump[],
  usersOf: UsersOf,
): void {
  let isStillUsed = false;
  const own = jumps.filter((jump) => jump.chain === chain);
  for (const { source, comment } of own) {
    // Old releases jumped for the whole subnet.
    if (source.hostBits() === 0 && usersOf(source.address).some((user) => mayOwn(user, chain))) isStillUsed = true;
    else {
      const jump = ["POSTROUTING", "-s", source.text, ...commented(comment, chain)];
      removeUnlessGone(iptables, ["-D", ...jump], ["-C", ...jump]);
    }
  }
  if (isStillUsed) return;
  if (isKnown || own.length > 0) removeUnlessGone(iptables, ["-F", chain], ["-S", chain]);
  else if (iptables.runIfUsable(["-F", chain]) === undefined) return;
  removeUnlessGone(iptables, ["-X", chain], ["-S", chain]);
}

function sweepFamily(
  nft: Nftables,
  family: Family,
  filter: OwnerFilter,
  checksLegacy: boolean,
  usersOf: UsersOf,
): void {
  // iptables-nft keeps its rules in nftables, where we can look without starting a program.
  const nat = natTable(family);
  const inLegacy = checksLegacy && hasLegacyNat(family);
  if (!inLegacy && !nft.hasTable(nat)) return;
  const listed = filter.isAllBut
    ? []
    : filter.owners.map((owner) => masqueradeChainOf(owner.network, owner.containerId));
  const known = listed.filter((chain) => nft.hasChain(nat, chain));
  if (!inLegacy && !filter.isAllBut && known.length === 0) return;

  const iptables = findIptables(family, USUAL_DIRECTORIES);
  if (iptables === undefined) {
    if (known.length > 0) warn(`cannot run ${iptablesName(family)}, so the nat chain ${known.join(", ")} stays`);
    return;
  }
  // A program that cannot work on this host must not fail the DEL of a pod that may have no rules at all.
  const listing = known.length > 0 ? iptables.run(LIST_JUMPS) : iptables.runIfUsable(LIST_JUMPS);
  if (listing === undefined) return;
  const jumps: Jump[] = [];
  for (const line of listing.split("\n")) {
    const jump = parseJump(line);
    if (jump !== undefined) jumps.push(jump);
  }
  // An ADD that was killed may have left a chain with no jump. For one owner it is worth a blind try.
  const mayExist = (chain: string): boolean =>
    listed.length === 1 || known.includes(chain) || jumps.some((jump) => jump.chain === chain);
  const chains = filter.isAllBut ? unlistedChains(jumps, filter) : listed.filter((chain) => mayExist(chain));
  for (const chain of new Set<string>(chains)) removeChain(iptables, chain, known.includes(chain), jumps, usersOf);
}

/** A jump stays if another interface of the same container may be using its address. */
export function sweepIptablesMasquerade(
  nft: Nftables,
  filter: OwnerFilter,
  checksLegacy: boolean,
  usersOf: UsersOf,
): void {
  for (const family of FAMILIES) sweepFamily(nft, family, filter, checksLegacy, usersOf);
}
