// A packet from 127.0.0.1 may leave for a pod, and its answer come back, only on a link with route_localnet.
import { linkByIndex } from "../../netlink/route/link.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { ensureSysctl, readSysctl } from "../../sys/sysctl.ts";
import type { HostPort } from "./elements.ts";

function settingOf(linkName: string): string {
  return `ipv4/conf/${linkName}/route_localnet`;
}

/** One port for each address that packets from 127.0.0.1 are forwarded to. */
function onePerTarget(ports: readonly HostPort[]): HostPort[] {
  const byTarget = new Map<string, HostPort>();
  for (const port of ports) {
    if (port.marking !== undefined && port.forward.target.family === 4) byTarget.set(port.forward.target.text, port);
  }
  return [...byTarget.values()];
}

export function openLocalnet(routes: Netlink, ports: readonly HostPort[]): void {
  for (const port of onePerTarget(ports)) {
    const link = linkByIndex(routes, routeTo(routes, port.forward.target).linkIndex);
    if (link !== undefined) ensureSysctl(settingOf(link.name), "1");
  }
}

/** A port of each pod that 127.0.0.1 cannot reach, because its bridge is gone or was made anew. */
export function closedToLocalnet(routes: Netlink, ports: readonly HostPort[]): HostPort[] {
  return onePerTarget(ports).filter((port) => {
    const link = linkByIndex(routes, routeTo(routes, port.forward.target).linkIndex);
    return link === undefined || readSysctl(settingOf(link.name)) === "0";
  });
}

/** It leaves out pods that are still without a bridge: their route leads to the uplink, which must stay closed. */
export function reopenLocalnet(routes: Netlink, ports: readonly HostPort[]): void {
  openLocalnet(
    routes,
    ports.filter((port) => routeTo(routes, port.forward.target).gateway === undefined),
  );
}
