// The policy "isolated" needs the filter table to see what a bridge forwards between its own ports. That takes the
// module br_netfilter, and either a sysctl, which affects every bridge, or an option of the one bridge.
import type { Family } from "../../ip/address.ts";
import { NLM_F_ACK, Payload, Request } from "../../netlink/codec.ts";
import { AF_UNSPEC, IFLA_INFO_DATA, IFLA_INFO_KIND, IFLA_LINKINFO, RTM_NEWLINK } from "../../netlink/route/abi.ts";
import { IFINFOMSG_SIZE, linkByName, linkHeader, linkMessage } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { ENODEV } from "../../sys/errno.ts";
import { statusIfPresent } from "../../sys/files.ts";
import { readSysctl } from "../../sys/sysctl.ts";

// linux/if_link.h
const IFLA_BR_NF_CALL_IPTABLES = 36;
const IFLA_BR_NF_CALL_IP6TABLES = 37;

function optionOf(family: Family): number {
  return family === 4 ? IFLA_BR_NF_CALL_IPTABLES : IFLA_BR_NF_CALL_IP6TABLES;
}

function sysctlOf(family: Family): string | undefined {
  return readSysctl(`bridge/bridge-nf-call-${family === 4 ? "ip" : "ip6"}tables`);
}

/** Returns the bridge's index, or 0 if the link is missing or is no bridge. */
function bridgeIndex(routes: Netlink, name: string): number {
  const link = linkByName(routes, name);
  return link !== undefined && link.kind === "bridge" ? link.index : 0;
}

/** Whether the link is a bridge whose traffic no rule can see. Before Linux 5.3, only the first namespace has the sysctls. */
export function lacksBridgeFiltering(routes: Netlink, bridge: string): boolean {
  if (sysctlOf(4) !== undefined || statusIfPresent("/sys/module/br_netfilter") !== undefined) return false;
  return bridgeIndex(routes, bridge) !== 0;
}

/** Whether the link is a bridge that forwards this family's packets past the filter table. */
export function bypassesFilter(routes: Netlink, bridge: string, family: Family): boolean {
  const body = sysctlOf(family) === "1" ? undefined : linkMessage(routes, bridgeIndex(routes, bridge));
  if (body === undefined) return false;
  const options = new Payload(body, IFINFOMSG_SIZE).nested(IFLA_LINKINFO).nested(IFLA_INFO_DATA);
  return options.u8(optionOf(family), 0) === 0 || lacksBridgeFiltering(routes, bridge);
}

/** Sets the bridge's own option, which holds whatever becomes of the sysctl. */
export function filterBridge(routes: Netlink, bridge: string, families: readonly Family[]): void {
  const index = bridgeIndex(routes, bridge);
  if (index === 0) return;
  const request = new Request(RTM_NEWLINK, NLM_F_ACK, linkHeader(AF_UNSPEC, index, 0));
  request.nested(IFLA_LINKINFO, () => {
    request.string(IFLA_INFO_KIND, "bridge");
    request.nested(IFLA_INFO_DATA, () => {
      for (const family of families) request.u8(optionOf(family), 1);
    });
  });
  routes.changeUnless(ENODEV, `pass the traffic of ${bridge} to the firewall`, request);
}
