// CHECK: each limit's token bucket, and for egress the ifb and the filter that leads to it.
import { findIfbsNamedFor, isIfbOf } from "../../attachments/shaping/ifb.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import type { Link } from "../../netlink/route/link.ts";
import { type TokenBucket, tokenBucketOf } from "../../netlink/route/qdisc.ts";
import { redirectsTo } from "../../netlink/route/redirect.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { bucketFor, earlierBucketsFor } from "../../attachments/shaping/token-bucket.ts";
import { hasLimit, type Limit, parseLimits } from "../../config/bandwidth.ts";
import { shapedVeth } from "./host-veth.ts";

function broken(problem: string, finding: string): CniError {
  return new CniError(CHECK_FAILED, problem, `${finding}: recreate the pod`);
}

function checkBucket(host: Netlink, link: Link, limit: Limit): void {
  const found = tokenBucketOf(host, link.index);
  if (found === undefined) throw broken("Failed to find qdisc", `${link.name} has no tbf qdisc`);
  const wanted = bucketFor(limit, link.mtu);
  const earlier = earlierBucketsFor(limit, link.mtu);
  const compare = (name: string, valueIn: (bucket: TokenBucket) => number): void => {
    const value = valueIn(found);
    if (value === valueIn(wanted) || earlier.some((bucket) => value === valueIn(bucket))) return;
    throw broken(`${name} doesn't match`, `the tbf qdisc of ${link.name} has ${value}, not ${valueIn(wanted)}`);
  };
  compare("Rate", (bucket) => bucket.rate);
  compare("Limit", (bucket) => bucket.limit);
  // From a size in bytes the kernel derives the buffer itself, with a rounding of its own.
  if (wanted.size === 0) compare("Buffer", (bucket) => bucket.buffer);
}

function checkEgress(host: Netlink, owner: Attachment, veth: Link, limit: Limit): void {
  const ifb = findIfbsNamedFor(host, owner).find((found) => isIfbOf(found, owner) !== false);
  if (ifb === undefined) throw broken("get ifb device: Link not found", `the ifb of ${veth.name} is gone`);
  if (!ifb.isUp) throw broken("ifb device is down", `${ifb.name} drops all that the pod sends`);
  checkBucket(host, ifb, limit);
  if (redirectsTo(host, veth.index, ifb.index)) return;
  throw broken("Failed to find filter", `${veth.name} does not redirect to ${ifb.name}`);
}

export function checkShaping(call: Call): void {
  const limits = parseLimits(call.conf);
  const previous = previousResult(call.conf);
  if (previous === undefined) {
    throw call.conf.root.get("prevResult").invalid("must be called as a chained plugin", "pass the result of ADD");
  }
  if (!hasLimit(limits)) return;
  using host = openNetlink(NETLINK_ROUTE);
  const veth = shapedVeth(host, call, previous, CHECK_FAILED);
  const { ingress, egress } = limits;
  if (ingress !== undefined) checkBucket(host, veth, ingress);
  if (egress !== undefined) checkEgress(host, call.attachment, veth, egress);
}
