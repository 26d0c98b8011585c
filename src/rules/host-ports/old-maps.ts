// Reading and removing the host ports that release 0.2.0 made. It kept them in maps and sets in our own tables:
//
//   hostport-address, hostport-port      maps from a key to the pod's address, and to its port
//   hostport-snat-<bit>-<subnet or all>  the keys whose clients from that subnet are masqueraded, by that bit of the mark
//   hostip-…                             the same for ports with a hostIP, which begins the key
//
// A key ends with the protocol and the host port, each padded to four bytes. A subnet has "_" for ":". An element of an
// address map has the comment "<tag> <network tag> <veth or /> <network> <interface> <container>".
import { type Attachment, attachmentTag, unescapeName } from "../../cni/attachment.ts";
import type { Masquerade } from "../../config/firewall-options.ts";
import type { PortMapping } from "../../config/port-mapping.ts";
import { Address, FAMILIES, unspecifiedAddress } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { parsePrefix, Prefix } from "../../ip/prefix.ts";
import type { Request } from "../../netlink/codec.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import type { StoredElement } from "../../netlink/nftables/decode.ts";
import type { Table } from "../../netlink/nftables/table.ts";
import { ownTable } from "../own-table.ts";
import { type Forward, forwardsTo } from "./mapping.ts";

export const OLD_DISPATCH_CHAIN = "hostports";
const OLD_GUARD_CHAIN = "localnet-guard";

const PORT_KEY_SIZE = 8;

/** The host ports of one attachment. */
export class OldPorts {
  readonly tag: string;
  /** The name of the pod's host veth, or "". */
  readonly veth: string;
  /** The attachment, or undefined if its names were too long for the comment. */
  readonly owner: Attachment | undefined;
  readonly addresses: Prefix[] = [];
  readonly mappings: PortMapping[] = [];
  masquerade: Masquerade = "none";
  markBit = 13;

  constructor(comment: string) {
    const words = comment.split(" ");
    const named: Attachment = {
      network: words[3] ?? "",
      ifName: unescapeName(words[4] ?? ""),
      containerId: words[5] ?? "",
    };
    this.tag = words[0] ?? "";
    this.veth = words[2] === "/" ? "" : unescapeName(words[2] ?? "");
    this.owner = attachmentTag(named) === this.tag ? named : undefined;
  }

  /** Adds one element, unless it is malformed. `marking` is the "<bit>-<subnet or all>" of its snat set, or "". */
  add(key: Buffer, address: Buffer, port: Buffer, marking: string): void {
    const at = key.length - PORT_KEY_SIZE;
    if ((address.length !== 4 && address.length !== 16) || (at !== 0 && at !== address.length) || port.length < 2)
      return;
    const target = new Address(address);
    const hostIP = at === 0 ? unspecifiedAddress(target.family) : new Address(key.subarray(0, at));
    const hostPort = key.readUInt16BE(at + 4);
    const containerPort = port.readUInt16BE(0);
    this.mappings.push({ protocol: key.readUInt8(at), hostIP, hostPort, containerPort, count: 1 });
    if (this.addresses.some((known) => known.address.equals(target))) return;
    const parts = marking.split("-");
    const clients = parsePrefix((parts[1] ?? "").split("_").join(":"));
    const bits = address.length * 8;
    this.addresses.push(new Prefix(target, Math.min(clients?.length ?? bits, bits)));
    if (marking === "") return;
    this.masquerade = clients === undefined ? "all" : "local";
    this.markBit = parseDecimal(parts[0] ?? "");
  }

  forwards(): Forward[] {
    return this.addresses.flatMap(({ address }) => forwardsTo(this.mappings, address));
  }
}

export function hasOldMaps(nft: Nftables): boolean {
  return FAMILIES.some((family) => nft.hasChain(ownTable(family), OLD_DISPATCH_CHAIN));
}

function readScope(nft: Nftables, table: Table, scope: string, byComment: Map<string, OldPorts>): void {
  const ports = new Map<string, StoredElement>();
  for (const element of nft.elements(table, `${scope}-port`)) ports.set(element.key.toString("hex"), element);
  const markings = new Map<string, string>();
  const start = `${scope}-snat-`;
  for (const set of nft.setNames(table).filter((name) => name.startsWith(start))) {
    for (const { key } of nft.elements(table, set)) markings.set(key.toString("hex"), set.slice(start.length));
  }
  for (const { key, value, comment } of nft.elements(table, `${scope}-address`)) {
    const port = ports.get(key.toString("hex"));
    if (port === undefined) continue;
    const owner = byComment.get(comment) ?? new OldPorts(comment);
    byComment.set(comment, owner);
    owner.add(key, value, port.value, markings.get(key.toString("hex")) ?? "");
  }
}

export function listOldPorts(nft: Nftables): OldPorts[] {
  const byComment = new Map<string, OldPorts>();
  if (!hasOldMaps(nft)) return [];
  for (const family of FAMILIES) {
    for (const scope of ["hostip", "hostport"]) readScope(nft, ownTable(family), scope, byComment);
  }
  return [...byComment.values()];
}

/** Removes the chains, maps and sets, and the table too if it holds nothing else. */
export function removeOldMaps(nft: Nftables): void {
  const isOld = (name: string): boolean =>
    name.startsWith("hostport") || name.startsWith("hostip") || name === OLD_GUARD_CHAIN;
  for (const family of FAMILIES) {
    const table = ownTable(family);
    nft.commitPlanned("remove the host ports of release 0.2.0", (): Request[] => {
      const chains = nft.chains(table.family).filter((chain) => chain.table === table.name);
      const old = chains.map((chain) => chain.name).filter((name) => isOld(name));
      if (old.length === 0) return [];
      if (old.length === chains.length) return [table.delete()];
      const sets = nft.setNames(table).filter((name) => isOld(name));
      return [
        ...old.map((name) => table.flushChain(name)),
        ...old.map((name) => table.deleteChain(name)),
        ...sets.map((name) => table.deleteSet(name)),
      ];
    });
  }
}
