// The rules that all host ports share. Their number does not depend on pods or ports. For IPv4 and one subnet:
//
//   hostport-prerouting   ip daddr != 127.0.0.0/8 fib daddr type local jump hostports
//   hostport-output       fib daddr type local jump hostports
//   hostports             ip daddr . meta l4proto . th dport @hostip-snat-13-10.244.1.0/24 jump hostport-snat-13-10.244.1.0/24
//                         dnat to <that key> map @hostip-address : <that key> map @hostip-port
//                         meta l4proto . th dport @hostport-snat-13-10.244.1.0/24 jump hostport-snat-13-10.244.1.0/24
//                         dnat to <that key> map @hostport-address : <that key> map @hostport-port
//   hostport-snat-13-10.244.1.0/24    ip saddr 10.244.1.0/24 meta mark set meta mark | 0x2000, and the same for 127.0.0.0/8
//   hostport-masquerade-13            meta mark & 0x2000 != 0 masquerade
//   localnet-guard        ip daddr 127.0.0.0/8 iif != lo, neither established, related nor translated: drop
//
// No element is a jump, because the kernel checks every jump again whenever one is added. Address and port are in two
// maps, and no set has user data, so that an old nft can still list the ruleset.
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { Address, addressSize, FAMILIES, type Family } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { parsePrefix, Prefix } from "../../ip/prefix.ts";
import type { Request } from "../../netlink/codec.ts";
import {
  NF_INET_LOCAL_IN,
  NF_INET_LOCAL_OUT,
  NF_INET_POST_ROUTING,
  NF_INET_PRE_ROUTING,
} from "../../netlink/nftables/abi.ts";
import { lacksNftables, type Nftables } from "../../netlink/nftables/connection.ts";
import type { Hook } from "../../netlink/nftables/decode.ts";
import type { RuleBody } from "../../netlink/nftables/expressions.ts";
import { addressType, concatenation, portType, protocolType } from "../../netlink/nftables/table.ts";
import { ENOENT, errnoOf, messageOf } from "../../sys/errno.ts";
import { ownTable } from "../own-table.ts";

/** After iptables, upstream's nftables backend and kube-proxy (-100), so that after a rollback upstream's rules win. */
const DNAT_PRIORITY = -95;
const MASQUERADE_PRIORITY = 95;
const GUARD_PRIORITY = -5;

const DISPATCH_CHAIN = "hostports";
const GUARD_CHAIN = "localnet-guard";
const EVERY_CLIENT = "all";

/** The start of a set's name. Keys in "hostip" sets begin with the host's address, and are looked up first. */
export type Scope = "hostip" | "hostport";

export const SCOPES: readonly Scope[] = ["hostip", "hostport"];

export function addressMapOf(scope: Scope): string {
  return `${scope}-address`;
}

export function portMapOf(scope: Scope): string {
  return `${scope}-port`;
}

/** A marking says which clients of a port get which bit of the packet mark, and so are masqueraded. */
export function markingOf(bit: number, clients: Prefix | undefined): string {
  // nft could not read a colon back from a saved ruleset.
  return `${bit}-${clients === undefined ? EVERY_CLIENT : clients.network().text.split(":").join("_")}`;
}

/** The set of the ports that have this marking. The chain that marks has the name of the "hostport" set. */
export function markingSetOf(scope: Scope, marking: string): string {
  return `${scope}-snat-${marking}`;
}

function isOwnChain(name: string): boolean {
  return name.startsWith("hostport") || name === GUARD_CHAIN;
}

function loopbackOf(family: Family): Prefix {
  const bytes = Buffer.alloc(addressSize(family));
  if (family === 4) bytes.writeUInt8(127, 0);
  else bytes.writeUInt8(1, 15);
  return new Prefix(new Address(bytes), family === 4 ? 8 : 128);
}

interface ChainPlan {
  readonly name: string;
  readonly hook: Hook | undefined;
  readonly rules: Request[];
}

/** The chains that some markings need in one family, each with the requests that fill it. */
class Blueprint {
  readonly chains: ChainPlan[] = [];
  readonly #family: Family;

  constructor(family: Family, markings: readonly string[]) {
    this.#family = family;
    for (const marking of markings) this.#addMarking(marking);
    this.#addDispatch(markings);
    this.#addEntry("hostport-prerouting", NF_INET_PRE_ROUTING, true);
    // IPv6 cannot route ::1 to a pod. Left alone, the connection is refused, and a client of "localhost" tries IPv4.
    this.#addEntry("hostport-output", NF_INET_LOCAL_OUT, family === 6);
    if (family === 4) this.#addGuard();
  }

  #chain(name: string, hook: Hook | undefined): ChainPlan {
    const chain: ChainPlan = { name, hook, rules: [] };
    this.chains.push(chain);
    return chain;
  }

  #rule(chain: ChainPlan, fill: (rule: RuleBody) => void): void {
    chain.rules.push(ownTable(this.#family).appendRule(chain.name, "", fill));
  }

  #addMarking(marking: string): void {
    const parts = marking.split("-");
    const bit = parseDecimal(parts[0] ?? "");
    const clients = parsePrefix((parts[1] ?? "").split("_").join(":"));
    const chain = this.#chain(markingSetOf("hostport", marking), undefined);
    const mark = (source: Prefix | undefined): void => {
      this.#rule(chain, (rule) => {
        if (source !== undefined) rule.sourceInside(source);
        rule.setMarkBit(bit);
      });
    };
    mark(clients);
    if (clients !== undefined && this.#family === 4) mark(loopbackOf(4));

    const name = `hostport-masquerade-${bit}`;
    if (this.chains.some((known) => known.name === name)) return;
    const hook: Hook = { type: "nat", number: NF_INET_POST_ROUTING, priority: MASQUERADE_PRIORITY };
    this.#rule(this.#chain(name, hook), (rule) => {
      rule.hasMarkBit(bit);
      rule.masquerade();
    });
  }

  #addDispatch(markings: readonly string[]): void {
    const family = this.#family;
    const chain = this.#chain(DISPATCH_CHAIN, undefined);
    for (const scope of SCOPES) {
      for (const marking of markings) {
        this.#rule(chain, (rule) => {
          rule.portIn(family, scope === "hostip", markingSetOf(scope, marking));
          rule.jump(markingSetOf("hostport", marking));
        });
      }
      this.#rule(chain, (rule) => {
        rule.translateByPort(family, scope === "hostip", addressMapOf(scope), portMapOf(scope));
      });
    }
  }

  #addEntry(name: string, hookNumber: number, sparesLoopback: boolean): void {
    this.#rule(this.#chain(name, { type: "nat", number: hookNumber, priority: DNAT_PRIORITY }), (rule) => {
      if (sparesLoopback) rule.destinationOutside(loopbackOf(this.#family));
      rule.destinationIsLocal();
      rule.jump(DISPATCH_CHAIN);
    });
  }

  /** route_localnet, which a port on 127.0.0.1 needs, would otherwise open the host's own loopback services to pods. */
  #addGuard(): void {
    const hook: Hook = { type: "filter", number: NF_INET_LOCAL_IN, priority: GUARD_PRIORITY };
    this.#rule(this.#chain(GUARD_CHAIN, hook), (rule) => {
      rule.destinationInside(loopbackOf(4));
      rule.arrivedFromElsewhere();
      rule.isUnsolicited();
      rule.isUntranslated();
      rule.drop();
    });
  }
}

/** Makes the sets that are missing, and deletes those of markings that are no longer in use. */
function planSets(family: Family, markings: readonly string[], present: readonly string[]): Request[] {
  const table = ownTable(family);
  const requests: Request[] = [];
  for (const scope of SCOPES) {
    const start = scope === "hostip" ? concatenation(addressType(family), protocolType()) : protocolType();
    const key = concatenation(start, portType());
    const addresses = addressMapOf(scope);
    const ports = portMapOf(scope);
    if (!present.includes(addresses)) requests.push(table.ensureMap(addresses, key, addressType(family)));
    if (!present.includes(ports)) requests.push(table.ensureMap(ports, key, portType()));
    const wanted = markings.map((marking) => markingSetOf(scope, marking));
    for (const set of wanted) {
      if (!present.includes(set)) requests.push(table.ensureSet(set, key));
    }
    for (const set of present) {
      if (set.startsWith(markingSetOf(scope, "")) && !wanted.includes(set)) requests.push(table.deleteSet(set));
    }
  }
  return requests;
}

function planRules(nft: Nftables, family: Family, markings: readonly string[]): Request[] {
  const table = ownTable(family);
  const chains = new Blueprint(family, markings).chains;
  const stored = nft.chains(table.family).filter((chain) => chain.table === table.name && isOwnChain(chain.name));
  const present = stored.map((chain) => chain.name);
  const requests = [table.ensure(), ...present.map((name) => table.flushChain(name))];
  for (const name of present) {
    if (!chains.some((chain) => chain.name === name)) requests.push(table.deleteChain(name));
  }
  for (const { name, hook } of chains) {
    if (present.includes(name)) continue;
    requests.push(hook === undefined ? table.ensureChain(name) : table.ensureBaseChain(name, hook));
  }
  return [...requests, ...planSets(family, markings, nft.setNames(table)), ...chains.flatMap((chain) => chain.rules)];
}

/** This kernel lacks nftables, or a part of it that host ports need. */
export class NftablesMissing extends CniError {}

/** Replaces the rules in one step. The elements stay, but for those of markings that are not listed. */
export function buildRules(nft: Nftables, family: Family, markings: readonly string[]): void {
  try {
    nft.commitPlanned("set up the rules of host ports", () => planRules(nft, family, markings));
  } catch (error) {
    // The ruleset is as the plan saw it, so what the kernel does not find is a kind of expression or chain.
    if (!lacksNftables(error) && errnoOf(error) !== ENOENT) throw error;
    throw new NftablesMissing(IO_FAILURE, messageOf(error), "host ports need nftables with NAT and fib");
  }
}

/** The name of a chain that is missing or lacks a rule, if there is one. */
export function findBrokenChain(nft: Nftables, family: Family, markings: readonly string[]): string | undefined {
  const stored = nft.allRules(ownTable(family)).map((rule) => rule.chain());
  const isShort = (chain: ChainPlan): boolean =>
    stored.filter((name) => name === chain.name).length < chain.rules.length;
  return new Blueprint(family, markings).chains.find((chain) => isShort(chain))?.name;
}

/**
 * The handles of our tables and rules. The kernel never hands out a table's handle twice, nor a rule's within a table,
 * so the text changes when someone flushes the ruleset, loads a saved one, or adds or deletes a rule of ours.
 */
export function fingerprintRules(nft: Nftables): string {
  let text = "";
  for (const family of FAMILIES) {
    const table = ownTable(family);
    const handle = nft.tables(table.family).find((stored) => stored.name === table.name)?.handle;
    if (handle === undefined) continue;
    let rules = "";
    for (const rule of nft.allRules(table)) {
      const chain = rule.chain();
      if (isOwnChain(chain)) rules += ` ${family}:${chain}#${rule.handle().toString("hex", 4, 8)}`;
    }
    if (rules !== "") text += ` ${handle}${rules}`;
  }
  return text;
}

/** Whether the rules with this fingerprint serve ports with this marking, or with none. */
export function servesMarking(fingerprint: string, family: Family, marking: string | undefined): boolean {
  const chain = marking === undefined ? DISPATCH_CHAIN : markingSetOf("hostport", marking);
  return fingerprint.includes(` ${family}:${chain}#`);
}
