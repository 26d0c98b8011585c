// A traffic-control filter that drops IPv4 packets with an address in 127.0.0.0/8. It is a classic BPF program.
import { NLM_F_ACK, NLM_F_CREATE, Request } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  ETH_P_IP,
  RTM_GETTFILTER,
  RTM_NEWTFILTER,
  TCA_BPF_FLAGS,
  TCA_BPF_FLAG_ACT_DIRECT,
  TCA_BPF_OPS,
  TCA_BPF_OPS_LEN,
  TCA_KIND,
  TCA_OPTIONS,
  TC_ACT_SHOT,
  TC_ACT_UNSPEC,
  TC_H_MIN_EGRESS,
  TC_H_MIN_INGRESS,
} from "./abi.ts";
import { INGRESS_HANDLE, trafficControlHeader } from "./qdisc.ts";

export type Direction = "incoming" | "outgoing";

/** Our filter's priority, which also identifies it. Lower numbers run first, and bandwidth's redirect has 1. */
const PRIORITY = 127;
const HANDLE = 127;

// Instructions of classic BPF, from linux/bpf_common.h.
const LOAD_BYTE = 0x30;
const JUMP_IF_EQUAL = 0x15;
const RETURN = 0x06;
/** The kernel's SKF_NET_OFF: a load at this offset reads the first byte of the IP header, on any kind of link. */
const NETWORK_HEADER = -0x100000;
const LOOPBACK_BYTE = 127;

/** Encodes one struct sock_filter. A jump whose condition holds skips `skipped` instructions. */
function instruction(code: number, skipped: number, operand: number): Buffer {
  const bytes = Buffer.alloc(8);
  bytes.writeUInt16LE(code, 0);
  bytes.writeUInt8(skipped, 2);
  bytes.writeInt32LE(operand, 4);
  return bytes;
}

/** Builds a program that drops a packet if the byte at any offset is 127, and leaves others to the next filter. */
function program(offsets: readonly number[]): Buffer {
  const instructions: Buffer[] = [];
  let remaining = offsets.length;
  for (const offset of offsets) {
    remaining--;
    instructions.push(instruction(LOAD_BYTE, 0, NETWORK_HEADER + offset));
    instructions.push(instruction(JUMP_IF_EQUAL, 2 * remaining + 1, LOOPBACK_BYTE));
  }
  instructions.push(instruction(RETURN, 0, TC_ACT_UNSPEC), instruction(RETURN, 0, TC_ACT_SHOT));
  return Buffer.concat(instructions);
}

function filterRequest(type: number, flags: number, index: number, direction: Direction): Request {
  const parent = INGRESS_HANDLE + (direction === "incoming" ? TC_H_MIN_INGRESS : TC_H_MIN_EGRESS);
  const info = (PRIORITY << 16) | (ETH_P_IP >> 8); // the protocol is in network order
  const request = new Request(type, flags, trafficControlHeader(index, HANDLE, parent, info));
  request.string(TCA_KIND, "bpf");
  return request;
}

/** Adds or replaces the filter, for the addresses at these offsets of the IP header. The link needs a clsact qdisc. */
export function newLoopbackFilter(index: number, direction: Direction, offsets: readonly number[]): Request {
  const code = program(offsets);
  const request = filterRequest(RTM_NEWTFILTER, NLM_F_ACK | NLM_F_CREATE, index, direction);
  request.nested(TCA_OPTIONS, () => {
    request.bytes(TCA_BPF_OPS_LEN, Buffer.from([code.length / 8, 0]));
    request.bytes(TCA_BPF_OPS, code);
    request.u32(TCA_BPF_FLAGS, TCA_BPF_FLAG_ACT_DIRECT);
  });
  return request;
}

export function hasLoopbackFilter(socket: Netlink, index: number, direction: Direction): boolean {
  // The kernel has several ways to say that the link has no such qdisc or filter.
  return socket.tryGet("look up a filter", filterRequest(RTM_GETTFILTER, 0, index, direction)) !== undefined;
}
