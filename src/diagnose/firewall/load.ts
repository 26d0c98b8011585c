// A part of a packet or of its surroundings, as the bytes that nftables would load into a register.
import type { Family } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import { portBytes } from "../../ip/protocol.ts";
import { nftFamily } from "../../netlink/nftables/expressions.ts";
import { masked, reversedBytes } from "./bytes.ts";
import { ADDRESS_TYPES, CONNECTION_STATUSES, NFT_STATES } from "./names.ts";
import { isNeighbourDiscovery, type Packet, type Tuple } from "./packet.ts";
import type { Trial } from "./trial.ts";

export type Field =
  | "saddr"
  | "daddr"
  | "sport"
  | "dport"
  | "original saddr"
  | "original daddr"
  | "original sport"
  | "original dport"
  | "reply saddr"
  | "reply daddr"
  | "reply sport"
  | "reply dport"
  | "l4proto"
  | "nfproto"
  | "ether type"
  | "ether saddr"
  | "hoplimit"
  | "tcp flags"
  | "icmp type"
  | "iifname"
  | "oifname"
  | "ibrname"
  | "obrname"
  | "iif"
  | "oif"
  | "mark"
  | "pkttype"
  | "ct state"
  | "ct status"
  | "ct mark"
  | "ct direction"
  | "saddr type"
  | "daddr type"
  | "strict reverse path"
  | "loose reverse path"
  /** What is 0 in every packet that we trace: a fragment's offset, an ICMP code, the presence of an extension header. */
  | "zero"
  | "unknown";

const INTERFACE_NAME_SIZE = 16;

function hostOrder(value: number): Buffer {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32LE(value >>> 0, 0);
  return bytes;
}

function nameBytes(name: string): Buffer {
  const bytes = Buffer.alloc(INTERFACE_NAME_SIZE);
  bytes.write(name, 0);
  return bytes;
}

function optionalNumberBytes(value: number | undefined): Buffer | undefined {
  return value === undefined ? undefined : hostOrder(value);
}

function tupleField(tuple: Tuple, field: string): Buffer {
  if (field.endsWith("addr")) return field.endsWith("saddr") ? tuple.source.bytes : tuple.destination.bytes;
  return portBytes(field.endsWith("sport") ? tuple.sourcePort : tuple.destinationPort);
}

function statusOf(packet: Packet): number {
  const words = [packet.isReply ? "seen-reply,confirmed" : "0"];
  if (packet.hasSourceNat()) words.push("snat");
  if (packet.hasDestinationNat()) words.push("dnat");
  return CONNECTION_STATUSES.bitsOf(words.join(",")) ?? 0;
}

function linkIndexBytes(trial: Trial, name: string): Buffer | undefined {
  return optionalNumberBytes(name === "" ? 0 : trial.scene.host.linkIndex(name));
}

function readField(trial: Trial, field: Field): Buffer | undefined {
  const packet = trial.packet;
  const { hop, sourceMac } = trial.scene;
  switch (field) {
    case "saddr":
      return packet.source.bytes;
    case "daddr":
      return packet.destination.bytes;
    case "l4proto":
      return Buffer.from([trial.protocolNumber()]);
    case "iifname":
    case "oifname":
      return nameBytes(trial.interfaceName(field === "iifname"));
    case "sport":
      return portBytes(packet.protocol === "icmp" ? packet.icmpType << 8 : packet.sourcePort);
    case "dport":
      return portBytes(packet.destinationPort);
    case "mark":
      return optionalNumberBytes(trial.mark());
    case "ct state":
      return optionalNumberBytes(NFT_STATES.numberOf(trial.state()));
    case "ct status":
      return hostOrder(statusOf(packet));
    case "ct mark":
      return optionalNumberBytes(trial.connectionMark());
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
      return Buffer.from([trial.tcpFlags()]);
    case "icmp type":
      return Buffer.from([packet.icmpType]);
    case "ibrname":
    case "obrname":
      return nameBytes((field === "ibrname" ? hop.incoming : hop.outgoing) ?? "");
    case "iif":
    case "oif":
      return linkIndexBytes(trial, trial.interfaceName(field === "iif"));
    case "pkttype":
      return Buffer.from([trial.addressType(packet.destination) === "multicast" ? 2 : 0]);
    case "saddr type":
    case "daddr type":
      return optionalNumberBytes(
        ADDRESS_TYPES.numberOf(trial.addressType(field === "saddr type" ? packet.source : packet.destination)),
      );
    case "strict reverse path":
    case "loose reverse path":
      return hostOrder(trial.hasReversePath(field === "strict reverse path") ? 1 : 0);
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
  readonly field: Field;
  /** How nft spells it: "ip saddr", "meta mark". */
  readonly text: string;
  /** It may be less than the field's: a prefix of whole bytes is compared by loading only those. */
  readonly length: number;
  /** Empty unless the rule masks what it loaded. */
  mask: Buffer = Buffer.alloc(0);
  flip: Buffer = Buffer.alloc(0);
  /** A number in host order is turned around before it is compared with a range. */
  isReversed = false;

  constructor(field: Field, text: string, length: number) {
    this.field = field;
    this.text = text;
    this.length = length;
  }

  isAddress(): boolean {
    return this.field.endsWith("addr") && this.field !== "ether saddr";
  }

  withMask(mask: Buffer, flip: Buffer): Load {
    const load = new Load(this.isReversed ? "unknown" : this.field, this.text, mask.length);
    const isMasked = this.mask.length > 0;
    load.mask = isMasked ? masked(this.mask, mask, Buffer.alloc(0)) : mask;
    load.flip = isMasked ? masked(this.flip, mask, flip) : flip;
    return load;
  }

  /** A wildcard is compared by only the first bytes of the name. */
  cutTo(length: number): Load {
    return length < this.length && this.mask.length === 0 ? new Load(this.field, this.text, length) : this;
  }

  reversed(): Load {
    const load = new Load(this.field, this.text, this.length);
    load.mask = this.mask;
    load.flip = this.flip;
    load.isReversed = !this.isReversed;
    return load;
  }

  /** Undefined if we cannot know. */
  read(trial: Trial): Buffer | undefined {
    const whole = readField(trial, this.field);
    if (whole === undefined) return undefined;
    const loaded = whole.length > this.length ? whole.subarray(0, this.length) : whole;
    const value = this.mask.length === 0 ? loaded : masked(loaded, this.mask, this.flip);
    return this.isReversed ? reversedBytes(value) : value;
  }
}
