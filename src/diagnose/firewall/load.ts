// A part of a packet or of its surroundings, as the bytes that nftables would load into a register.
import type { Family } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import { portBytes } from "../../ip/protocol.ts";
import { nftFamily } from "../../netlink/nftables/expressions.ts";
import { masked, reversedBytes } from "./bytes.ts";
import { ADDRESS_TYPES, CONNECTION_STATUSES, NFT_STATES } from "./names.ts";
import { isNeighbourDiscovery, type Packet, type Tuple } from "./packet.ts";
import type { RuleRun } from "./rule-run.ts";

type TupleField = "saddr" | "daddr" | "sport" | "dport";
type OriginalField = "original saddr" | "original daddr" | "original sport" | "original dport";
type ReplyField = "reply saddr" | "reply daddr" | "reply sport" | "reply dport";
type ConntrackField = "ct state" | "ct status" | "ct mark" | "ct direction" | OriginalField | ReplyField;
type ProtocolField = "l4proto" | "ether type" | "ether saddr" | "hoplimit" | "tcp flags" | "icmp type";
type MetaField = "nfproto" | "iifname" | "oifname" | "ibrname" | "obrname" | "iif" | "oif" | "mark" | "pkttype";
type FibField = "saddr type" | "daddr type" | "strict reverse path" | "loose reverse path";

/** "zero" stands for fields that are 0 in all our packets: fragment offset, ICMP code, extension header present. */
export type PacketField = TupleField | ConntrackField | ProtocolField | MetaField | FibField | "zero" | "unknown";

const INTERFACE_NAME_SIZE = 16;

function hostU32(value: number | undefined): Buffer | undefined {
  if (value === undefined) return undefined;
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value >>> 0, 0);
  return bytes;
}

function nameBytes(name: string): Buffer {
  const bytes = Buffer.alloc(INTERFACE_NAME_SIZE);
  bytes.write(name, 0);
  return bytes;
}

function tupleField(tuple: Tuple, field: string): Buffer {
  if (field.endsWith("addr")) return field.endsWith("saddr") ? tuple.source.bytes : tuple.destination.bytes;
  return portBytes(field.endsWith("sport") ? tuple.sourcePort : tuple.destinationPort);
}

function statusOf(packet: Packet): number {
  const words = [packet.isReply || packet.state === "established" ? "seen-reply,confirmed" : "0"];
  if (packet.hasSourceNat()) words.push("snat");
  if (packet.hasDestinationNat()) words.push("dnat");
  return CONNECTION_STATUSES.bitsOf(words.join(",")) ?? 0;
}

function linkIndexBytes(run: RuleRun, name: string): Buffer | undefined {
  return hostU32(name === "" ? 0 : run.hookState.host.linkIndex(name));
}

function readField(run: RuleRun, field: PacketField): Buffer | undefined {
  const packet = run.packet;
  const { hop, sourceMac } = run.hookState;
  switch (field) {
    case "saddr":
      return packet.source.bytes;
    case "daddr":
      return packet.destination.bytes;
    case "l4proto":
      return Buffer.from([run.protocolNumber()]);
    case "iifname":
    case "oifname":
      return nameBytes(run.interfaceName(field === "iifname"));
    case "sport":
      return portBytes(packet.protocol === "icmp" ? packet.icmpType << 8 : packet.sourcePort);
    case "dport":
      return portBytes(packet.destinationPort);
    case "mark":
      return hostU32(run.mark());
    case "ct state":
      return hostU32(NFT_STATES.numberOf(run.state()));
    case "ct status":
      return hostU32(statusOf(packet));
    case "ct mark":
      return hostU32(run.connectionMark());
    case "ct direction":
      return Buffer.from([packet.isReply ? 1 : 0]);
    case "original saddr":
    case "original daddr":
    case "original sport":
    case "original dport":
      return tupleField(packet.original, field);
    case "reply saddr":
    case "reply daddr":
    case "reply sport":
    case "reply dport":
      return tupleField(packet.replyTuple(), field);
    case "nfproto":
      return Buffer.from([nftFamily(packet.source.family)]);
    case "ether type":
      return etherTypeOf(packet.source.family);
    case "ether saddr":
      return sourceMac === undefined ? undefined : macBytes(sourceMac);
    case "hoplimit":
      return isNeighbourDiscovery(packet) ? Buffer.from([255]) : undefined;
    case "tcp flags":
      return Buffer.from([run.tcpFlags()]);
    case "icmp type":
      return Buffer.from([packet.icmpType]);
    case "ibrname":
    case "obrname":
      return nameBytes((field === "ibrname" ? hop.incoming : hop.outgoing) ?? "");
    case "iif":
    case "oif":
      return linkIndexBytes(run, run.interfaceName(field === "iif"));
    case "pkttype":
      return Buffer.from([run.addressType(packet.destination) === "multicast" ? 2 : 0]);
    case "saddr type":
    case "daddr type":
      return hostU32(
        ADDRESS_TYPES.numberOf(run.addressType(field === "saddr type" ? packet.source : packet.destination)),
      );
    case "strict reverse path":
    case "loose reverse path":
      return hostU32(run.hasReversePath(field === "strict reverse path") ? 1 : 0);
    case "zero":
      return Buffer.alloc(4);
    case "unknown":
      return undefined;
  }
}

export function etherTypeOf(family: Family): Buffer {
  return portBytes(family === 4 ? 0x0800 : 0x86dd);
}

export class Load {
  readonly field: PacketField;
  /** The text is nft's spelling, such as "ip saddr". */
  readonly text: string;
  /** The length may be less than the field's: nft loads only the whole bytes of a prefix. */
  readonly length: number;
  /** The mask is empty unless the rule masks what it loaded. */
  mask: Buffer = Buffer.alloc(0);
  xor: Buffer = Buffer.alloc(0);
  /** A number in host order is turned around before it is compared with a range. */
  isReversed = false;

  constructor(field: PacketField, text: string, length: number) {
    this.field = field;
    this.text = text;
    this.length = length;
  }

  isAddress(): boolean {
    return this.field.endsWith("addr") && this.field !== "ether saddr";
  }

  withMask(mask: Buffer, xor: Buffer): Load {
    const load = new Load(this.isReversed ? "unknown" : this.field, this.text, mask.length);
    const isMasked = this.mask.length > 0;
    load.mask = isMasked ? masked(this.mask, mask, Buffer.alloc(0)) : mask;
    load.xor = isMasked ? masked(this.xor, mask, xor) : xor;
    return load;
  }

  /** Shortens the load, since a wildcard compares only the first bytes of a name. */
  cutTo(length: number): Load {
    return length < this.length && this.mask.length === 0 ? new Load(this.field, this.text, length) : this;
  }

  reversed(): Load {
    const load = new Load(this.field, this.text, this.length);
    load.mask = this.mask;
    load.xor = this.xor;
    load.isReversed = !this.isReversed;
    return load;
  }

  /** Returns undefined if the value is unknown. */
  read(run: RuleRun): Buffer | undefined {
    const whole = readField(run, this.field);
    if (whole === undefined) return undefined;
    const loaded = whole.length > this.length ? whole.subarray(0, this.length) : whole;
    const value = this.mask.length === 0 ? loaded : masked(loaded, this.mask, this.xor);
    return this.isReversed ? reversedBytes(value) : value;
  }
}
