// CHECK: does the pod still have what ADD promised? CRI-O fails a pod on any error here, and later plugins in a chain
// change things on purpose. So another MAC or MTU, and routes in another table, are no difference. Nor is a default
// route that the pod has replaced.
import { compareAddress, compareBridge, comparePort, routesVia } from "../../attachments/bridge/compare.ts";
import type { BridgeRole } from "../../attachments/bridge/role.ts";
import { gatewayLinkName } from "../../attachments/bridge/vlan-gateway.ts";
import { HostNetwork } from "../../attachments/host-network.ts";
import { hasFullMasquerade } from "../../attachments/masquerade.ts";
import { NFT_MASQUERADE, parseAlias } from "../../attachments/veths/alias.ts";
import { hostEndOf, openPodNamespace, routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import { validateArguments } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { CHECK_FAILED, CniError } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import { previousResult } from "../../cni/result-parse.ts";
import type { IpConfig, Result } from "../../cni/result.ts";
import { type BridgeConfig, externalIpamOf, KNOWN_ARGUMENTS, parseBridgeConfig } from "../../config/bridge.ts";
import { parseIpamConfig } from "../../config/host-local.ts";
import type { Family } from "../../ip/address.ts";
import type { Route } from "../../ip/route.ts";
import { missingLease, requireLeases } from "../../ipam/lease-checks.ts";
import { isLeasedTo } from "../../ipam/store/lease-files.ts";
import { listAddresses } from "../../netlink/route/address.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import { listAllRoutes } from "../../netlink/route/route.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { gatewaysOf, nextHopOf } from "./addressing.ts";

/** The part of the chain's result that this attachment answers for. */
interface Promised {
  /** The addresses on our interface. */
  readonly ips: readonly IpConfig[];
  /** The addresses among `ips` that our IPAM gave. */
  readonly assigned: readonly IpConfig[];
  readonly routes: readonly Route[];
}

function differs(problem: string): CniError {
  const advice = "the pod's network is not as ADD left it: delete the pod to set it up again";
  return new CniError(CHECK_FAILED, problem, advice);
}

function promisedIps(call: Call, previous: Result): IpConfig[] {
  const { ifName } = call.attachment;
  const position = previous.interfaces.findIndex((entry) => entry.name === ifName && entry.sandbox === call.netns);
  if (position >= 0) return previous.ips.filter((ip) => ip.interfaceIndex === position);
  const sandbox = previous.interfaces.find((entry) => entry.name === ifName)?.sandbox ?? "";
  const problem = `Sandbox in prevResult ${sandbox} doesn't match configured netns: ${call.netns}`;
  throw new CniError(CHECK_FAILED, problem, `prevResult must list ${ifName} with that sandbox`);
}

function requirePreviousResult(call: Call): Result {
  const previous = previousResult(call.conf);
  if (previous !== undefined) return previous;
  throw call.conf.root.get("prevResult").invalid("Required prevResult missing", "pass the result of ADD");
}

/** Returns the result's routes that are ours. A route's next hop tells, and without one `isOursByDefault` does. */
function promisedRoutes(
  previous: Result,
  ips: readonly IpConfig[],
  isOursByDefault: (route: Route) => boolean,
): Route[] {
  return previous.routes.filter((route) => {
    const gw = route.gw;
    if (gw === undefined || gw.isUnspecified()) return isOursByDefault(route);
    return ips.some((ip) => ip.address.contains(gw));
  });
}

/** Checks the leases, or has the IPAM plugin do so. */
function checkIpam(host: HostNetwork, call: Call): Promised {
  const files = host.files;
  if (files === undefined) {
    const externalIpam = externalIpamOf(call.conf);
    if (externalIpam !== undefined) runPlugin(externalIpam, "CHECK", call);
    const previous = requirePreviousResult(call);
    const ips = promisedIps(call, previous);
    const isAlone = externalIpam !== undefined && ips.length === previous.ips.length;
    return { ips, assigned: ips, routes: promisedRoutes(previous, ips, (_route) => isAlone) };
  }

  const ipam = parseIpamConfig(call.conf);
  const owner = call.attachment;
  if (!call.conf.root.get("prevResult").isPresent()) host.withLeases(files, (store) => requireLeases(store, owner));
  const previous = requirePreviousResult(call);
  const ips = promisedIps(call, previous);
  // The files are read directly. The store would wait for its lock, and would put a lost lease back.
  const isLeased = (ip: IpConfig): boolean => isLeasedTo(files.read(ip.address.address), owner);
  const assigned = ips.filter((ip) => isLeased(ip));
  const unleased = ips.filter((ip) => !isLeased(ip) && ipam.sets.some((set) => set.contains(ip.address.address)));
  if (unleased.length > 0 || assigned.length === 0) {
    const addresses = (assigned.length === 0 ? ips : unleased).map((ip) => ip.address.address.text).join(", ");
    throw missingLease(files, owner, addresses || "any address");
  }
  const isConfigured = (route: Route): boolean => ipam.routes.some((own) => own.dst.text === route.dst.text);
  return { ips, assigned, routes: promisedRoutes(previous, ips, isConfigured) };
}

function requireInterface(socket: Netlink, name: string, kind: string): Link {
  const link = linkByName(socket, name);
  if (link === undefined) throw differs(`Interface name ${name} not found`);
  if (kind !== "" && link.kind !== kind) throw differs(`Interface ${name} does not have link type of ${kind}`);
  return link;
}

function checkBridge(host: Netlink, config: BridgeConfig, promised: Promised): Link {
  const bridge = requireInterface(host, config.bridge, "bridge");
  const difference = compareBridge(bridge, config);
  if (difference === "down") throw differs(`Bridge interface ${bridge.name} is down`);
  if (difference === "not promiscuous") {
    throw differs(`Bridge interface ${bridge.name} configured Promisc Mode true doesn't match current state: false`);
  }
  if (!config.isGateway) return bridge;
  const holder = config.vlans.access === 0 ? bridge : requireInterface(host, gatewayLinkName(config), "");
  const present = listAddresses(host, holder.index);
  const missing = gatewaysOf(promised.assigned).find((gateway) => compareAddress(present, gateway) === "missing");
  if (missing !== undefined) throw differs(`Bridge interface ${holder.name} lacks the gateway address ${missing.text}`);
  return bridge;
}

function checkPort(config: BridgeConfig, bridge: Link, port: Link): void {
  const difference = comparePort(port, bridge.index, config);
  if (difference === undefined) return;
  if (difference === "on no bridge" || difference === "on another bridge") {
    throw differs(`CNI veth created for bridge ${bridge.name} was not found: ${port.name} does not have it as master`);
  }
  if (difference === "down") throw differs(`bridge port ${port.name} is down`);
  const option = difference === "hairpin on" || difference === "hairpin off" ? "hairpin" : "port isolation";
  const state = difference === "hairpin on" || difference === "isolated" ? "on" : "off";
  throw differs(`${option} is ${state} for bridge port ${port.name}`);
}

function checkAddresses(pod: Netlink, podEnd: Link, promised: Promised): void {
  const present = listAddresses(pod, podEnd.index);
  const missing = promised.ips.find((ip) => compareAddress(present, ip.address) !== undefined);
  if (missing !== undefined) throw differs(`Failed to match addr ${missing.address.text} on interface ${podEnd.name}`);
}

function checkRoutes(pod: Netlink, podEnd: Link, promised: Promised): void {
  const everyRoute = listAllRoutes(pod);
  // A VPN sidecar puts its own way out in place of ours: a default route of any kind, or the two halves of one.
  const hasDefault = (family: Family): boolean =>
    everyRoute.some(({ dst }) => dst.length <= 1 && dst.address.family === family);
  for (const { address } of promised.assigned) {
    const subnet = address.network().text;
    if (address.hostBits() === 0 || routesVia(everyRoute, podEnd, address).length > 0) continue;
    throw differs(`Expected Route ${subnet} dev ${podEnd.name} not found in routing table`);
  }
  for (const route of promised.routes) {
    if (route.dst.length === 0 && hasDefault(route.dst.address.family)) continue;
    const dst = route.dst.network().text;
    const nextHop = nextHopOf(route, promised.assigned)?.text ?? "";
    if (routesVia(everyRoute, podEnd, route.dst).some((found) => (found.gateway?.text ?? "") === nextHop)) continue;
    const via = nextHop === "" ? "" : ` via ${nextHop}`;
    throw differs(`Expected Route ${dst}${via} dev ${podEnd.name} not found in routing table`);
  }
}

function checkMasquerade(host: HostNetwork, call: Call, port: Link): void {
  const alias = parseAlias(port.alias);
  if (alias === undefined) return;
  const missing = alias.addresses.find((address) => !hasFullMasquerade(host.tables, call.attachment, alias, address));
  if (missing === undefined) return;
  const backend = alias.rules.includes(NFT_MASQUERADE) ? "nftables" : "iptables";
  throw differs(`the masquerade rule for ${missing.address.text} is gone from ${backend}`);
}

export function check(call: Call, role: BridgeRole): void {
  const config = parseBridgeConfig(call.conf, role.optionsPath);
  validateArguments(call.args, KNOWN_ARGUMENTS);
  using namespace = openPodNamespace(call.netns);
  using host = new HostNetwork(call.conf, role.savedConfigs);
  const promised = checkIpam(host, call);
  const bridge = checkBridge(host.socket, config, promised);

  using pod = routeSocketIn(namespace);
  const podEnd = requireInterface(pod, call.attachment.ifName, "veth");
  const port = hostEndOf(host.socket, namespace, podEnd);
  if (port === undefined) {
    throw differs(`CNI veth created for bridge ${bridge.name} was not found: ${quoted(podEnd.name)} leads elsewhere`);
  }
  checkPort(config, bridge, port);
  if (!podEnd.isUp && !config.disableContainerInterface) throw differs(`Interface ${podEnd.name} in the pod is down`);
  checkAddresses(pod, podEnd, promised);
  checkRoutes(pod, podEnd, promised);
  checkMasquerade(host, call, port);
}
