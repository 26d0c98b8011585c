// The ipsets that iptables' rules match against, as kube-proxy's IPVS mode and k3s's network policy have them.
import { addressSize } from "../../ip/address.ts";
import { portBytes } from "../../ip/protocol.ts";
import { findIpset, type Ipset, ipsetEntries, type IpsetEntry } from "../../netlink/ipset.ts";
import { NFT_SET_ELEM_INTERVAL_END } from "../../netlink/nftables/abi.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import { Load } from "./load.ts";
import { joinKey, Members, SetLookup } from "./members.ts";
import type { RuleContext } from "./rule.ts";

/** Returns the parts of a key, from a type such as "hash:ip,port,net". */
function dimensionsOf(set: Ipset): string[] {
  return set.type.slice(set.type.indexOf(":") + 1).split(",");
}

/** Tells whether a port comes with its protocol, as in a hash. A bitmap is for TCP and UDP alike. */
function hasProtocol(set: Ipset): boolean {
  return set.type.startsWith("hash:");
}

function elementOf(set: Ipset, dimensions: readonly string[], entry: IpsetEntry): StoredElement {
  const first: Buffer[] = [];
  const last: Buffer[] = [];
  let addresses = 0;
  for (const dimension of dimensions) {
    const prefix = dimension === "port" ? undefined : entry.prefixes.at(addresses++);
    const port = hasProtocol(set) ? [Buffer.from([entry.protocol]), portBytes(entry.port)] : [portBytes(entry.port)];
    first.push(...(prefix === undefined ? port : [prefix.first().bytes]));
    last.push(...(prefix === undefined ? port : [prefix.last().bytes]));
  }
  const flags = entry.isException ? NFT_SET_ELEM_INTERVAL_END : 0;
  return { key: joinKey(first), keyEnd: joinKey(last), flags, value: Buffer.alloc(0), verdict: undefined, comment: "" };
}

function hostBitsOf(entry: IpsetEntry): number {
  return entry.prefixes.reduce((sum, prefix) => sum + prefix.hostBits(), 0);
}

export class Ipsets {
  readonly #headers = new Map<string, Ipset>();
  readonly #members = new Map<string, Members>();

  #membersOf(set: Ipset): Members {
    const known = this.#members.get(set.name);
    if (known !== undefined) return known;
    // The narrowest network decides, which is how a "nomatch" entry makes an exception.
    const entries = ipsetEntries(set.name).sort((a, b) => hostBitsOf(a) - hostBitsOf(b));
    const dimensions = dimensionsOf(set);
    const elements = entries.map((entry) => elementOf(set, dimensions, entry));
    const members = new Members(elements, false);
    this.#members.set(set.name, members);
    return members;
  }

  /** Returns undefined if we cannot read the set. `sides` has "src" or "dst" for each part of the key. */
  lookup(name: string, sides: readonly string[], context: RuleContext): SetLookup | undefined {
    const set = this.#headers.get(name) ?? findIpset(name);
    if (set === undefined) return undefined;
    this.#headers.set(name, set);
    const dimensions = dimensionsOf(set);
    const isReadable = dimensions.every((dimension) => ["ip", "net", "port"].includes(dimension));
    if (!isReadable || sides.length < dimensions.length) return undefined;
    const key: Load[] = [];
    for (let position = 0; position < dimensions.length; position++) {
      const isSource = sides[position] === "src";
      if (dimensions[position] !== "port")
        key.push(new Load(isSource ? "saddr" : "daddr", "", addressSize(context.family)));
      else {
        if (hasProtocol(set)) key.push(new Load("l4proto", "", 1));
        key.push(new Load(isSource ? "sport" : "dport", "", 2));
      }
    }
    return new SetLookup(key, () => this.#membersOf(set), context.classes);
  }
}
