// From a limit to the kernel's token bucket. The numbers and their rounding are upstream's, so that either side's CHECK
// passes the other's pods. They differ only where upstream's overflow, or would let no packet through.
import { UINT32_MAX } from "../../cni/config-field.ts";
import { ETH_HLEN } from "../../netlink/route/abi.ts";
import { type TokenBucket, UINT32_RANGE } from "../../netlink/route/qdisc.ts";
import type { Limit } from "./config.ts";

const MICROSECONDS = 1000000;
const TICKS_PER_MICROSECOND = 15.625;
/** How long a packet may wait for tokens once the burst is used up. */
const LATENCY_MICROSECONDS = 25000;

function burstMicroseconds(limit: Limit): number {
  return Math.floor((limit.burst * MICROSECONDS) / limit.rate);
}

function ticksOf(microseconds: number): number {
  return Math.floor(microseconds * TICKS_PER_MICROSECOND);
}

function queuedBytes(limit: Limit): number {
  return Math.floor((limit.rate * LATENCY_MICROSECONDS) / MICROSECONDS);
}

/** The kernel drops a packet that is larger than the bucket, so the bucket holds at least one frame. */
export function bucketFor(limit: Limit, mtu: number): TokenBucket {
  const frame = mtu + ETH_HLEN;
  const frameTicks = Math.ceil((frame * MICROSECONDS * TICKS_PER_MICROSECOND) / limit.rate);
  return {
    rate: limit.rate,
    buffer: Math.min(Math.max(ticksOf(burstMicroseconds(limit)), frameTicks), UINT32_MAX),
    limit: Math.min(queuedBytes(limit) + Math.max(limit.burst, frame), UINT32_MAX),
  };
}

/** What upstream makes of the same limit. */
export function upstreamBucketFor(limit: Limit): TokenBucket {
  return {
    rate: limit.rate,
    buffer: ticksOf(burstMicroseconds(limit) % UINT32_RANGE) % UINT32_RANGE,
    limit: (queuedBytes(limit) + limit.burst) % UINT32_RANGE,
  };
}
