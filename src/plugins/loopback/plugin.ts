// The plugin that runs under the name loopback. It works on the pod's lo, whatever CNI_IFNAME says.
import { openPodNamespace, routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import { banner } from "../../cni/banner.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { emptyResult, type IpConfig, mergeResults, noDns, plainInterface, type Result } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { FAMILIES } from "../../ip/address.ts";
import { ZERO_MAC } from "../../ip/mac.ts";
import { listAddresses } from "../../netlink/route/address.ts";
import { setUp } from "../../netlink/route/link-requests.ts";
import { linkByIndex, LOOPBACK_INDEX } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";

function podSocket(call: Call): Netlink {
  using namespace = openPodNamespace(call.netns);
  return routeSocketIn(namespace);
}

/** Returns lo's first address in each family. A pod without IPv6 has no ::1. */
function loopbackAddresses(pod: Netlink): IpConfig[] {
  const addresses = listAddresses(pod, LOOPBACK_INDEX).filter(({ prefix }) => prefix.address.isLoopback());
  const ips: IpConfig[] = [];
  for (const family of FAMILIES) {
    const first = addresses.find(({ prefix }) => prefix.address.family === family);
    if (first !== undefined) ips.push({ address: first.prefix, gateway: undefined, interfaceIndex: 0 });
  }
  return ips;
}

function add(call: Call): Result {
  const previous = previousResult(call.conf);
  using pod = podSocket(call);
  pod.change("set lo up", setUp(LOOPBACK_INDEX));
  if (previous !== undefined) return mergeResults(previous, emptyResult(call.conf.version));
  const interfaces = [plainInterface("lo", ZERO_MAC, call.netns)];
  return { version: call.conf.version, interfaces, ips: loopbackAddresses(pod), routes: [], dns: noDns() };
}

function check(call: Call): void {
  using pod = podSocket(call);
  if (linkByIndex(pod, LOOPBACK_INDEX)?.isUp === true) return;
  throw new CniError(CHECK_FAILED, "loopback interface is down", "something in the pod set lo down: set it up again");
}

export function loopbackPlugin(): Plugin {
  return {
    about: banner("loopback"),
    add,
    // lo stays up. The namespace is about to end, and a stale path may by now lead to another pod's, or to the host's.
    del: (_call): string[] => [],
    check,
    gc: (_call) => {},
    status: (_call) => {},
  };
}
