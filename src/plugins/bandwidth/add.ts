// bandwidth's ADD.
import { shapeVeth } from "../../attachments/shaping/install.ts";
import type { Call } from "../../cni/call.ts";
import { INVALID_CONFIG } from "../../cni/errors.ts";
import { chainedResult } from "../../cni/result-parse.ts";
import { mergeResults, noDns, plainInterface, type Result } from "../../cni/result.ts";
import { hasLimit, parseLimits } from "../../config/bandwidth.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { shapedVeth } from "./host-veth.ts";

export function shape(call: Call): Result {
  const limits = parseLimits(call.conf);
  const previous = chainedResult(call.conf);
  if (!hasLimit(limits)) return previous;
  using host = openNetlink(NETLINK_ROUTE);
  const ifb = shapeVeth(host, call.attachment, shapedVeth(host, call, previous, INVALID_CONFIG), limits);
  if (ifb === undefined) return previous;
  const interfaces = [plainInterface(ifb.name, ifb.mac, "")];
  return mergeResults(previous, { version: previous.version, interfaces, ips: [], routes: [], dns: noDns() });
}
