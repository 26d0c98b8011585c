// Masquerade in iptables' nat table, in upstream's exact form, so that either plugin can remove what the other added.
// A container has one chain for each network, which its interfaces share, and each of its addresses jumps to it:
//
//   POSTROUTING   -s 10.244.1.2/32 -j CNI-<hash of network and container>
//   CNI-<hash>    -d 10.244.1.0/24 -j ACCEPT
//                 ! -d 224.0.0.0/4 -j MASQUERADE
import type { Attachment } from "../../cni/attachment.ts";
import type { Family } from "../../ip/address.ts";
import { parsePrefix, Prefix } from "../../ip/prefix.ts";
import { isMasqueradeChain, masqueradeChainOf } from "../upstream-names.ts";
import type { RuleTable, StoredRule, TableEdit } from "../writer/rule-table.ts";
import { IPTABLES_COMMENT_MAX, IptablesRule } from "../writer/rule.ts";
import { multicastPrefix } from "./nftables.ts";

const ENTRY_CHAIN = "POSTROUTING";

/** A rule of POSTROUTING that leads to a container's chain. */
export interface MasqueradeJump {
  readonly stored: StoredRule;
  readonly chain: string;
  /** The pod's address. Old releases of upstream jumped for the whole subnet. */
  readonly source: Prefix;
  /** The names from the rule's comment, or "" if the comment is missing or cut short. */
  readonly network: string;
  readonly containerId: string;
}

/** Decodes a jump, or returns undefined for another rule. A jump's comment is `name: "<network>" id: "<container>"`. */
function jumpOf(stored: StoredRule): MasqueradeJump | undefined {
  const { target, source, negatesSource, comment } = stored.decode();
  if (source === undefined || negatesSource || !isMasqueradeChain(target)) return undefined;
  const parts = comment.split('"');
  const isWhole = parts.length === 5;
  const network = isWhole ? (parts[1] ?? "") : "";
  return { stored, chain: target, source, network, containerId: isWhole ? (parts[3] ?? "") : "" };
}

/** Lists the jumps to containers' chains. A rule that fails `mayBeWanted` is not decoded. */
export function listMasqueradeJumps(table: RuleTable, mayBeWanted: (stored: StoredRule) => boolean): MasqueradeJump[] {
  const jumps: MasqueradeJump[] = [];
  for (const stored of table.rules(ENTRY_CHAIN)) {
    const jump = mayBeWanted(stored) ? jumpOf(stored) : undefined;
    if (jump !== undefined) jumps.push(jump);
  }
  return jumps;
}

/** Whether a jump has our seal, which shows that nobody has flushed or reloaded the table since we last mended it. */
export function hasSealedJump(table: RuleTable): boolean {
  return table.rules(ENTRY_CHAIN).some((stored) => stored.isSealed());
}

/** Builds the rules of the container's chain, and then the jumps to it. */
function rulesOf(owner: Attachment, addresses: readonly Prefix[], family: Family): IptablesRule[] {
  const chain = masqueradeChainOf(owner.network, owner.containerId);
  const rules: IptablesRule[] = [];
  const add = (inChain: string, target: string): IptablesRule => {
    const rule = new IptablesRule(inChain, target);
    rule.comment = `name: "${owner.network}" id: "${owner.containerId}"`.slice(0, IPTABLES_COMMENT_MAX);
    rules.push(rule);
    return rule;
  };
  for (const subnet of new Set<string>(addresses.map((address) => address.network().text))) {
    add(chain, "ACCEPT").destination = parsePrefix(subnet);
  }
  const masquerade = add(chain, "MASQUERADE");
  masquerade.destination = multicastPrefix(family);
  masquerade.negatesDestination = true;
  for (const { address } of addresses) add(ENTRY_CHAIN, chain).source = new Prefix(address, address.bytes.length * 8);
  return rules;
}

/** Returns the rules that the table lacks for these addresses, which must be of its family. */
export function missingMasqueradeRules(
  table: RuleTable,
  owner: Attachment,
  addresses: readonly Prefix[],
): IptablesRule[] {
  const chain = masqueradeChainOf(owner.network, owner.containerId);
  const wanted = rulesOf(owner, addresses, table.family);
  if (!table.hasChain(chain)) return wanted;
  const stored = [...table.rules(chain), ...table.jumps(ENTRY_CHAIN, chain)];
  const present = new Set<string>(stored.map((rule) => rule.decode().effect()));
  return wanted.filter((rule) => !present.has(rule.effect()));
}

/**
 * Adds to `edit` the rules that the addresses lack. With `seals`, new jumps get the seal that `hasSealedJump` tests.
 */
export function planIptablesMasquerade(
  edit: TableEdit,
  table: RuleTable,
  owner: Attachment,
  addresses: readonly Prefix[],
  seals: boolean,
): void {
  const chain = masqueradeChainOf(owner.network, owner.containerId);
  const isNew = !table.hasChain(chain);
  const missing = isNew ? rulesOf(owner, addresses, table.family) : missingMasqueradeRules(table, owner, addresses);
  if (isNew) edit.createChain(chain);
  for (const rule of missing) {
    rule.wantsSeal = seals && rule.chain === ENTRY_CHAIN;
    // A further subnet's exemption must come before the MASQUERADE that is there.
    if (rule.target === "ACCEPT" && !isNew) edit.insert(rule);
    else edit.append(rule);
  }
}

/**
 * Adds to `edit` the removal of the selected jumps to `chains`, and of each chain left unused and not in `keptChains`.
 */
export function planMasqueradeRemoval(
  edit: TableEdit,
  table: RuleTable,
  chains: readonly string[],
  isSelected: (jump: MasqueradeJump) => boolean,
  keptChains: readonly string[],
): void {
  const unused = new Set<string>(chains.filter((chain) => table.hasChain(chain)));
  if (unused.size === 0) return;
  const sought = new Set<string>([...unused]);
  const only = chains.length === 1 ? chains.at(0) : undefined;
  for (const jump of listMasqueradeJumps(table, (stored) => only === undefined || stored.jumpsTo(only))) {
    if (!sought.has(jump.chain)) continue;
    if (isSelected(jump)) edit.delete(ENTRY_CHAIN, jump.stored);
    else unused.delete(jump.chain);
  }
  for (const chain of unused) {
    if (!keptChains.includes(chain)) edit.deleteChain(chain);
  }
}
