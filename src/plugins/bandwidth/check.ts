// CHECK: each limit's token bucket, and for egress the ifb and the filter that leads to it.
import { compareShaping } from "../../attachments/shaping/compare.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { hasLimit, parseLimits } from "../../config/bandwidth.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { shapedVeth } from "./host-veth.ts";

export function checkShaping(call: Call): void {
  const limits = parseLimits(call.conf);
  const previous = previousResult(call.conf);
  if (previous === undefined) {
    throw call.conf.root.get("prevResult").invalid("must be called as a chained plugin", "pass the result of ADD");
  }
  if (!hasLimit(limits)) return;
  using host = openNetlink(NETLINK_ROUTE);
  const veth = shapedVeth(host, call, previous, CHECK_FAILED);
  const difference = compareShaping(host, call.attachment, veth, limits);
  if (difference !== undefined)
    throw new CniError(CHECK_FAILED, difference.problem, `${difference.found}: recreate the pod`);
}
