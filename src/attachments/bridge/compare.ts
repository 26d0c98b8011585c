// Compares a bridge, a pod's port and a pod's interface with what ADD made. CHECK and the model of the node share it.
// Later plugins in a chain change things on purpose, so another MAC or MTU, and a route in another table, are no difference.
import type { BridgeConfig } from "../../config/bridge.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { RTN_UNICAST } from "../../netlink/route/abi.ts";
import type { LinkAddress } from "../../netlink/route/address.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { KernelRoute } from "../../netlink/route/route.ts";

type BridgeDifference = "down" | "not promiscuous";

export function compareBridge(bridge: Link, config: BridgeConfig | undefined): BridgeDifference | undefined {
  if (!bridge.isUp) return "down";
  return config?.promiscMode === true && !bridge.isPromiscuous ? "not promiscuous" : undefined;
}

export type PortDifference =
  "on no bridge" | "on another bridge" | "down" | "hairpin off" | "hairpin on" | "isolated" | "not isolated";

/** Returns the gravest difference of a pod's host veth. Without a config, the port's options are not compared. */
export function comparePort(
  port: Link,
  bridgeIndex: number,
  config: BridgeConfig | undefined,
): PortDifference | undefined {
  if (port.master === 0) return "on no bridge";
  if (port.master !== bridgeIndex) return "on another bridge";
  if (!port.isUp) return "down";
  if (config === undefined) return undefined;
  if (config.hairpinMode && !port.hairpin) return "hairpin off";
  if (port.isolated !== config.portIsolation) return port.isolated ? "isolated" : "not isolated";
  return port.hairpin === config.hairpinMode ? undefined : "hairpin on";
}

/** Looks for an address among those of a link. An IPv6 address that another host also claims is there, but unusable. */
export function compareAddress(present: readonly LinkAddress[], wanted: Prefix): "missing" | "duplicate" | undefined {
  const entry = present.find(({ prefix }) => prefix.text === wanted.text);
  if (entry === undefined) return "missing";
  return entry.isDuplicate ? "duplicate" : undefined;
}

/** Returns the routes, in any table, that lead to `dst` by the pod's interface. */
export function routesVia(routes: readonly KernelRoute[], podEnd: Link, dst: Prefix): KernelRoute[] {
  const text = dst.network().text;
  return routes.filter(
    (route) => route.type === RTN_UNICAST && route.linkIndex === podEnd.index && route.dst.text === text,
  );
}
