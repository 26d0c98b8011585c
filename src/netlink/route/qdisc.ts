// Queueing disciplines: a token bucket at the root of a link, and the ingress qdisc that filters hang from.
import { UINT32_MAX } from "../../ip/digits.ts";
import { NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, Payload, Request, requireSize } from "../codec.ts";
import type { Netlink } from "../socket.ts";
import {
  RTM_DELQDISC,
  RTM_GETQDISC,
  RTM_NEWQDISC,
  TCA_KIND,
  TCA_OPTIONS,
  TCA_TBF_BURST,
  TCA_TBF_PARMS,
  TCA_TBF_RATE64,
  TC_H_INGRESS,
  TC_H_ROOT,
} from "./abi.ts";

export const TCMSG_SIZE = 20;
const TC_TBF_QOPT_SIZE = 36;
const TBF_LIMIT_OFFSET = 24;
const TBF_BUFFER_OFFSET = 28;
const TBF_RATE_OFFSET = 8;

/** The handles that tc shows as "1:" and "ffff:". */
export const ROOT_HANDLE = 0x10000;
export const INGRESS_HANDLE = 0xffff0000;

export const UINT32_RANGE = 0x100000000;

/** A tbf qdisc's parameters, in the kernel's units. */
export interface TokenBucket {
  /** The rate in bytes per second. */
  readonly rate: number;
  /** The size of the bucket, as the time that it takes to fill, in ticks of 64 ns. */
  readonly buffer: number;
  /** The bytes that may wait for tokens. */
  readonly limit: number;
  /** The size of the bucket in bytes, which overrides `buffer`, or 0. The kernel does not report it. */
  readonly size: number;
}

export function trafficControlHeader(index: number, handle: number, parent: number, info: number): Buffer {
  const header = Buffer.alloc(TCMSG_SIZE);
  header.writeUInt32LE(index, 4);
  header.writeUInt32LE(handle, 8);
  header.writeUInt32LE(parent, 12);
  header.writeUInt32LE(info, 16);
  return header;
}

function newQdisc(index: number, handle: number, parent: number, kind: string): Request {
  const header = trafficControlHeader(index, handle, parent, 0);
  const request = new Request(RTM_NEWQDISC, NLM_F_ACK | NLM_F_CREATE | NLM_F_EXCL, header);
  request.string(TCA_KIND, kind);
  return request;
}

/** Adds a tbf root qdisc. The kernel answers EEXIST if someone has already given the link a root qdisc. */
export function newTokenBucket(index: number, bucket: TokenBucket): Request {
  const parameters = Buffer.alloc(TC_TBF_QOPT_SIZE);
  parameters.writeUInt32LE(Math.min(bucket.rate, UINT32_MAX), TBF_RATE_OFFSET);
  parameters.writeUInt32LE(bucket.limit, TBF_LIMIT_OFFSET);
  parameters.writeUInt32LE(bucket.buffer, TBF_BUFFER_OFFSET);
  const request = newQdisc(index, ROOT_HANDLE, TC_H_ROOT, "tbf");
  request.nested(TCA_OPTIONS, () => {
    request.bytes(TCA_TBF_PARMS, parameters);
    if (bucket.size !== 0) request.u32(TCA_TBF_BURST, bucket.size);
    if (bucket.rate <= UINT32_MAX) return;
    const rate = Buffer.alloc(8);
    rate.writeUInt32LE(bucket.rate % UINT32_RANGE, 0);
    rate.writeUInt32LE(Math.floor(bucket.rate / UINT32_RANGE), 4);
    request.bytes(TCA_TBF_RATE64, rate);
  });
  return request;
}

export function newIngressQdisc(index: number): Request {
  return newQdisc(index, INGRESS_HANDLE, TC_H_INGRESS, "ingress");
}

/** Adds a clsact qdisc, which takes the place of an ingress qdisc and can also filter what the link sends. */
export function newClsactQdisc(index: number): Request {
  return newQdisc(index, INGRESS_HANDLE, TC_H_INGRESS, "clsact");
}

/** `parent` is TC_H_ROOT or TC_H_INGRESS. */
export function deleteQdisc(index: number, parent: number): Request {
  return new Request(RTM_DELQDISC, NLM_F_ACK, trafficControlHeader(index, 0, parent, 0));
}

function decodeTokenBucket(options: Payload): TokenBucket {
  const parameters = requireSize(options.bytes(TCA_TBF_PARMS), TC_TBF_QOPT_SIZE);
  let rate = parameters.readUInt32LE(TBF_RATE_OFFSET);
  if (options.has(TCA_TBF_RATE64)) {
    const wide = requireSize(options.bytes(TCA_TBF_RATE64), 8);
    rate = wide.readUInt32LE(4) * UINT32_RANGE + wide.readUInt32LE(0);
  }
  return {
    rate,
    buffer: parameters.readUInt32LE(TBF_BUFFER_OFFSET),
    limit: parameters.readUInt32LE(TBF_LIMIT_OFFSET),
    size: 0,
  };
}

/** Lists the qdiscs of all links: the kernel ignores the index in the request. */
function dumpQdiscs(socket: Netlink, index: number): readonly Buffer[] {
  return socket.dump("list qdiscs", new Request(RTM_GETQDISC, NLM_F_DUMP, trafficControlHeader(index, 0, 0, 0))).bodies;
}

/** Returns the link's root qdisc, or undefined if that is not a tbf. */
export function tokenBucketOf(socket: Netlink, index: number): TokenBucket | undefined {
  for (const body of dumpQdiscs(socket, index)) {
    const attributes = new Payload(body, TCMSG_SIZE);
    const isRoot = body.readUInt32LE(4) === index && body.readUInt32LE(12) === TC_H_ROOT;
    if (isRoot && attributes.string(TCA_KIND) === "tbf") return decodeTokenBucket(attributes.nested(TCA_OPTIONS));
  }
  return undefined;
}

export function hasClsactQdisc(socket: Netlink, index: number): boolean {
  return dumpQdiscs(socket, index).some(
    (body) => new Payload(body, TCMSG_SIZE).string(TCA_KIND) === "clsact" && body.readUInt32LE(4) === index,
  );
}
