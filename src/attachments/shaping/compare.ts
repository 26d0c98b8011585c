// Compares a pod's token buckets, ifb and filter with its limits. CHECK and the model of the node share it.
import type { Attachment } from "../../cni/attachment.ts";
import type { BandwidthLimit, Limits } from "../../config/bandwidth.ts";
import type { Link } from "../../netlink/route/link.ts";
import { type TokenBucket, tokenBucketOf } from "../../netlink/route/qdisc.ts";
import { redirectsTo } from "../../netlink/route/redirect.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { findIfbsNamedFor, isIfbOf } from "./ifb.ts";
import { bucketFor, earlierBucketsFor } from "./token-bucket.ts";

interface ShapingDifference {
  /** Upstream's phrase for the difference. */
  readonly problem: string;
  readonly found: string;
}

function compareBucket(host: Netlink, link: Link, limit: BandwidthLimit): ShapingDifference | undefined {
  const found = tokenBucketOf(host, link.index);
  if (found === undefined) return { problem: "Failed to find qdisc", found: `${link.name} has no tbf qdisc` };
  const wanted = bucketFor(limit, link.mtu);
  const accepted = [wanted, ...earlierBucketsFor(limit, link.mtu)];
  const compare = (name: string, valueIn: (bucket: TokenBucket) => number): ShapingDifference | undefined => {
    const value = valueIn(found);
    if (accepted.some((bucket) => value === valueIn(bucket))) return undefined;
    const difference = `the tbf qdisc of ${link.name} has ${value}, not ${valueIn(wanted)}`;
    return { problem: `${name} doesn't match`, found: difference };
  };
  // From a size in bytes the kernel derives the buffer itself, with a rounding of its own.
  return (
    compare("Rate", (bucket) => bucket.rate) ??
    compare("Limit", (bucket) => bucket.limit) ??
    (wanted.size === 0 ? compare("Buffer", (bucket) => bucket.buffer) : undefined)
  );
}

function compareEgress(
  host: Netlink,
  owner: Attachment,
  veth: Link,
  limit: BandwidthLimit,
): ShapingDifference | undefined {
  const ifb = findIfbsNamedFor(host, owner).find((found) => isIfbOf(found, owner) !== false);
  if (ifb === undefined) return { problem: "get ifb device: Link not found", found: `the ifb of ${veth.name} is gone` };
  if (!ifb.isUp) return { problem: "ifb device is down", found: `${ifb.name} drops all that the pod sends` };
  const difference = compareBucket(host, ifb, limit);
  if (difference !== undefined || redirectsTo(host, veth.index, ifb.index)) return difference;
  return { problem: "Failed to find filter", found: `${veth.name} does not redirect to ${ifb.name}` };
}

/** Returns the first difference, or undefined if the host veth is shaped as the limits say. */
export function compareShaping(
  host: Netlink,
  owner: Attachment,
  veth: Link,
  { ingress, egress }: Limits,
): ShapingDifference | undefined {
  return (
    (ingress === undefined ? undefined : compareBucket(host, veth, ingress)) ??
    (egress === undefined ? undefined : compareEgress(host, owner, veth, egress))
  );
}
