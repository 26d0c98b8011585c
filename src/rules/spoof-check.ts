// macspoofchk, in upstream's exact form, so that either plugin can remove what the other added:
//
//   PREROUTING               iifname <veth> jump cni-br-iface-<reference>
//   cni-br-iface-<ref>       jump cni-br-iface-<reference>-mac
//   cni-br-iface-<ref>-mac   ether saddr <pod's MAC> return; drop
import { type Attachment, escapeName, unescapeName } from "../cni/attachment.ts";
import { type Request, textBeforeNul } from "../netlink/codec.ts";
import { NF_BR_PRE_ROUTING, NFPROTO_BRIDGE } from "../netlink/nftables/abi.ts";
import type { Nftables } from "../netlink/nftables/connection.ts";
import { type Hook, jumpTarget } from "../netlink/nftables/decode.ts";
import { Table } from "../netlink/nftables/table.ts";
import { ENOENT } from "../sys/errno.ts";

const BASE_CHAIN = "PREROUTING";
const PRIORITY = -300;
const CHAIN_PREFIX = "cni-br-iface-";

export interface SpoofCheck {
  /** The owner as "<container id>-<interface>". It does not name the network. */
  readonly reference: string;
  readonly veth: string;
  readonly handle: Buffer;
}

function natTable(): Table {
  return new Table(NFPROTO_BRIDGE, "nat");
}

/** Returns upstream's reference, but escapes what nft could not read back from a saved ruleset. */
function referenceOf(owner: Attachment): string {
  return `${owner.containerId}-${escapeName(owner.ifName).split("%").join("/")}`;
}

/** Lists every owner that the reference could mean, since both the container id and the interface may hold hyphens. */
export function possibleOwners(check: SpoofCheck, network: string): Attachment[] {
  const parts = check.reference.split("-");
  const owners: Attachment[] = [];
  for (let cut = 1; cut < parts.length; cut++) {
    const ifName = unescapeName(parts.slice(cut).join("-").split("/").join("%"));
    owners.push({ network, containerId: parts.slice(0, cut).join("-"), ifName });
  }
  return owners;
}

export function listSpoofChecks(nft: Nftables): SpoofCheck[] {
  const checks: SpoofCheck[] = [];
  for (const rule of nft.rules(natTable(), BASE_CHAIN)) {
    const expressions = rule.expressions();
    const target = jumpTarget(expressions);
    if (target === undefined || !target.startsWith(CHAIN_PREFIX)) continue;
    const comparison = expressions.find((expression) => expression.name === "cmp");
    const veth = comparison === undefined ? "" : textBeforeNul(comparison.value);
    checks.push({ reference: target.slice(CHAIN_PREFIX.length), veth, handle: rule.handle() });
  }
  return checks;
}

/** Whether the two chains that a check's jump leads to still have their rules. */
export function isSpoofCheckWhole(nft: Nftables, { reference }: SpoofCheck): boolean {
  const chain = `${CHAIN_PREFIX}${reference}`;
  return nft.hasRules(natTable(), chain) && nft.rules(natTable(), `${chain}-mac`).length >= 2;
}

function planSpoofCheck(nft: Nftables, owner: Attachment, veth: string, mac: string): Request[] {
  const table = natTable();
  const reference = referenceOf(owner);
  const chain = `${CHAIN_PREFIX}${reference}`;
  const macChain = `${chain}-mac`;
  const comment = `macspoofchk-${reference}`;
  const hook: Hook = { type: "filter", number: NF_BR_PRE_ROUTING, priority: PRIORITY };
  const stale = nft.hasChain(table, chain) ? listSpoofChecks(nft).filter((check) => check.reference === reference) : [];
  return [
    table.ensure(),
    // Declaring a base chain that exists counts as changing it, after which closing the socket waits.
    ...(nft.hasChain(table, BASE_CHAIN) ? [] : [table.ensureBaseChain(BASE_CHAIN, hook)]),
    table.ensureChain(chain),
    table.ensureChain(macChain),
    table.flushChain(chain),
    table.flushChain(macChain),
    ...stale.map((check) => table.deleteRule(BASE_CHAIN, check.handle)),
    table.appendRule(BASE_CHAIN, comment, (rule) => {
      rule.matchInputName(veth);
      rule.jump(chain);
    }),
    table.appendRule(chain, comment, (rule) => {
      rule.jump(macChain);
    }),
    table.appendRule(macChain, comment, (rule) => {
      rule.matchSourceMac(mac);
      rule.return();
    }),
    table.appendRule(macChain, comment, (rule) => {
      rule.drop();
    }),
  ];
}

/** Adds the check, and replaces any that an earlier attachment of the same owner left. */
export function enableSpoofCheck(nft: Nftables, owner: Attachment, veth: string, mac: string): void {
  const operation = `set up macspoofchk for ${veth}`;
  // The plan relies on what it has just read, and a flush of the ruleset can take that away.
  if (nft.commitUnless(ENOENT, operation, planSpoofCheck(nft, owner, veth, mac))) return;
  nft.commitPlanned(operation, () => planSpoofCheck(nft, owner, veth, mac));
}

/** Removes the owners' checks. A check whose veth `isLive` stays: it serves the same names on another network. */
export function removeSpoofChecks(
  nft: Nftables,
  owners: readonly Attachment[],
  isLive: (veth: string) => boolean,
): void {
  const table = natTable();
  if (!nft.hasTable(table)) return;
  const references = owners.flatMap((owner) => [referenceOf(owner), `${owner.containerId}-${owner.ifName}`]);
  const present = [...new Set<string>(references)].filter((reference) =>
    nft.hasChain(table, `${CHAIN_PREFIX}${reference}`),
  );
  const checks: SpoofCheck[] = present.length === 0 ? [] : listSpoofChecks(nft);
  for (const reference of present) {
    const jumps = checks.filter((check) => check.reference === reference);
    if (jumps.some((check) => isLive(check.veth))) continue;
    const chain = `${CHAIN_PREFIX}${reference}`;
    nft.commitUnless(ENOENT, `remove ${chain}`, [
      ...jumps.map((check) => table.deleteRule(BASE_CHAIN, check.handle)),
      table.flushChain(chain),
      table.deleteChain(chain),
      table.ensureChain(`${chain}-mac`),
      table.flushChain(`${chain}-mac`),
      table.deleteChain(`${chain}-mac`),
    ]);
  }
}
