// Turns a limit into the kernel's token bucket. The numbers and their rounding are upstream's, so that either side's
// CHECK passes the other's pods. They differ only where upstream's overflow, let no packet through, do not limit at
// all, or queue more than a second of traffic.
import type { BandwidthLimit } from "../../config/bandwidth.ts";
import { UINT32_MAX } from "../../ip/digits.ts";
import { ETH_HLEN } from "../../netlink/route/abi.ts";
import { type TokenBucket, UINT32_RANGE } from "../../netlink/route/qdisc.ts";

const MICROSECONDS = 1000000;
const TICKS_PER_MICROSECOND = 15.625;
/** A packet may wait this long for tokens once the burst is used up. */
const LATENCY_MICROSECONDS = 25000;

/** The largest packet that TCP hands to a veth. */
const GSO_SIZE = 64 * 1024;
/** The bytes that a bounded queue has beyond its latency. */
const QUEUE_ROOM = 4 * GSO_SIZE;
/** Unless it is told the bucket's size in bytes, the kernel drops a packet that takes longer than this to send. */
const MAX_PACKET_SECONDS = 4;

function ticksToSend(bytes: number, rate: number): number {
  return Math.floor(Math.floor((bytes * MICROSECONDS) / rate) * TICKS_PER_MICROSECOND);
}

function latencyBytes(rate: number): number {
  return Math.floor((rate * LATENCY_MICROSECONDS) / MICROSECONDS);
}

/** Returns a bucket and a queue that each hold at least one frame, since the kernel drops a larger packet. */
function bucketOf(rate: number, burst: number, queueRoom: number, frame: number): TokenBucket {
  const frameTicks = Math.ceil((frame * MICROSECONDS * TICKS_PER_MICROSECOND) / rate);
  return {
    rate,
    buffer: Math.min(Math.max(ticksToSend(burst, rate), frameTicks), UINT32_MAX),
    limit: Math.min(latencyBytes(rate) + Math.max(queueRoom, frame), UINT32_MAX),
    size: rate * MAX_PACKET_SECONDS < frame ? Math.max(burst, frame) : 0,
  };
}

/** Returns a burst of a tenth of a second. A slow link gets a GSO packet or a second, or at least a few frames. */
function defaultBurst(rate: number, frame: number): number {
  return Math.max(Math.floor(rate / 10), Math.min(GSO_SIZE, rate), 4 * frame);
}

export function bucketFor(limit: BandwidthLimit, mtu: number): TokenBucket {
  const frame = mtu + ETH_HLEN;
  const burst = limit.isBurstUnset ? defaultBurst(limit.rate, frame) : limit.burst;
  // Upstream's queue holds a whole burst. A flood fills it, and every later packet then waits that long.
  const keepsUpstreamQueue = !limit.isBurstUnset && burst <= limit.rate;
  return bucketOf(limit.rate, burst, keepsUpstreamQueue ? burst : Math.min(burst, QUEUE_ROOM), frame);
}

/** Returns what upstream and release 0.2.0 make of the same limit. Their pods may still be running. */
export function earlierBucketsFor(limit: BandwidthLimit, mtu: number): TokenBucket[] {
  const { rate, burst } = limit;
  const microseconds = Math.floor((burst * MICROSECONDS) / rate) % UINT32_RANGE;
  const upstream: TokenBucket = {
    rate,
    buffer: Math.floor(microseconds * TICKS_PER_MICROSECOND) % UINT32_RANGE,
    limit: (latencyBytes(rate) + burst) % UINT32_RANGE,
    size: 0,
  };
  return [upstream, bucketOf(rate, burst, burst, mtu + ETH_HLEN)];
}
