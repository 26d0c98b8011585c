// The part of the node that makes the host its pods' router: the gateway addresses, and the routes to the pods' subnets.
import { ensureGateways, isSuperseded } from "../../attachments/bridge/gateway.ts";
import { ensureVlanGateway } from "../../attachments/bridge/vlan-gateway.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { Address } from "../../ip/address.ts";
import { macBytes } from "../../ip/mac.ts";
import { Prefix } from "../../ip/prefix.ts";
import { type LinkAddress, newAddress } from "../../netlink/route/address.ts";
import { type Link, requireLink } from "../../netlink/route/link.ts";
import { newConnectedRoute } from "../../netlink/route/route.ts";
import { EEXIST } from "../../sys/errno.ts";
import { Drift, type Drifts, type MendStep, restoring } from "../findings/drift.ts";
import { byAdvice, byCommand, bySysctl, type Remedy, sysctlName } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import { toolCommand } from "../spec/directories.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { shellWord } from "../wording.ts";
import { BRIDGE_IDS } from "./bridge.ts";
import { announceGateway, networkStep } from "./mending.ts";

const LINK_LOCAL_LENGTH = 64;

/** Returns the link-local address that the kernel would choose (RFC 4291, appendix A). */
function linkLocalAddressOf(link: Link): Prefix {
  const mac = macBytes(link.mac);
  mac.writeUInt8(mac.readUInt8(0) ^ 0x02, 0);
  const start = Buffer.from("fe80000000000000", "hex");
  const bytes = Buffer.concat([start, mac.subarray(0, 3), Buffer.from([0xff, 0xfe]), mac.subarray(3)]);
  return new Prefix(new Address(bytes), LINK_LOCAL_LENGTH);
}

/** `ip address flush` takes the link-local address too. Without it, the host cannot ask for a pod's MAC for a forwarded packet. */
function linkLocalDrift(
  spec: NetworkSpec,
  snapshot: Snapshot,
  link: Link,
  cause: Drift | undefined,
): Drift | undefined {
  const isLinkLocal = ({ linkIndex, isGlobal, prefix }: LinkAddress): boolean =>
    linkIndex === link.index && !isGlobal && prefix.address.family === 6;
  // A link that is not running gets the address as soon as it is.
  if (!link.isRunning || snapshot.addresses.some((entry) => isLinkLocal(entry))) return undefined;
  const address = linkLocalAddressOf(link);
  const evidence = `${address.text} is not on ${link.name}`;
  const summary = `${link.name} has no link-local address, so IPv6 from elsewhere may not reach pods`;
  const drift =
    cause?.consequence(evidence) ??
    new Drift("bridge", "gateway-missing", summary, evidence, undefined).because("link-local");
  const step = networkStep(
    spec,
    ({ socket }) => void socket.changeUnless(EEXIST, `add ${address.text}`, newAddress(link.index, address, false)),
  );
  return drift
    .about(address.text)
    .asWarning()
    .mendedBy(restoring("gateway", `${address.text} on ${link.name}`, "missing", step));
}

/** A route that someone else has made for the very same subnet is theirs to remove, and the trace of a path names it. */
function routeDrift(spec: NetworkSpec, snapshot: Snapshot, link: Link, gateway: Prefix): Drift | undefined {
  const subnet = gateway.network().text;
  if (!link.isUp || snapshot.hasMainRoute(subnet)) return undefined;
  const route = `${subnet} dev ${link.name}`;
  const step = networkStep(
    spec,
    ({ socket }) => void socket.changeUnless(EEXIST, "add the route", newConnectedRoute(link.index, gateway)),
  );
  const drift = new Drift("bridge", "route-missing", NO_ROUTE_TO_PODS, `"${route}" is gone`, undefined);
  return drift.about(subnet).mendedBy(restoring("route", route, "missing", step));
}

export const NO_ROUTE_TO_PODS = "the host has no route to its pods";

/** Whether ADD would refuse to add the gateway, because another address is in its way. */
function isObstructed(spec: NetworkSpec, present: readonly Prefix[], gateway: Prefix): boolean {
  const others = present.filter((address) => !spec.gateways.some((own) => own.text === address.text));
  if (spec.config?.forceAddress === true || !others.some((other) => isSuperseded(other, gateway, false))) return false;
  return !spec.network.isFlannel || spec.podsOfOtherSubnets().length > 0 || spec.pods.some((pod) => !pod.port.isOurs);
}

function addingGateway(spec: NetworkSpec, config: BridgeConfig, gateway: Prefix): MendStep {
  const detached = spec.pods.map((pod) => pod.port.link).filter((veth) => veth.master === 0);
  return networkStep(spec, (host) => {
    const bridge = requireLink(host.socket, config.bridge);
    const link = config.vlans.access === 0 ? bridge : ensureVlanGateway(host.socket, config, bridge);
    ensureGateways(host, config, spec.network.isFlannel, link, [gateway], () => [...spec.gateways]);
    announceGateway(host.socket, config, detached);
  });
}

/** `bridgeDrift` is the bridge's own drift, if it is down or gone and has taken the address with it. */
function lostGatewayDrift(
  spec: NetworkSpec,
  snapshot: Snapshot,
  gateway: Prefix,
  bridgeDrift: Drift | undefined,
): Drift | undefined {
  const { config } = spec;
  const name = spec.gatewayLinkName();
  const link = snapshot.linkNamed(name);
  const present: Prefix[] = link === undefined ? [] : snapshot.addressesOn(link);
  const isPresent = present.some((address) => address.text === gateway.text);
  // A VLAN's gateway has a link of its own, which can be down by itself.
  if (isPresent && (name === spec.network.bridge() || link?.isUp === true)) return undefined;
  const evidence = isPresent ? `${name} is switched off` : `${gateway.text} is not on ${name}`;
  const lost = (found: string, remedy: Remedy | undefined): Drift =>
    new Drift("bridge", "gateway-missing", `${name} lacks the pods' gateway address`, found, remedy);

  const disableIpv6 = `ipv6/conf/${name}/disable_ipv6`;
  if (gateway.address.family === 6 && snapshot.sysctl(disableIpv6) === "1") {
    const command = `${bySysctl(disableIpv6, "0").command ?? ""}; ${toolCommand(spec.directories, "repair")}`;
    return lost(`${evidence}, since ${sysctlName(disableIpv6)} is 1`, byCommand(command, undefined));
  }
  if (isObstructed(spec, present, gateway))
    return lost(evidence, byAdvice(`remove the other address from ${name} first`));
  if (config === undefined || spec.network.sets.length === 0 || !spec.pods.some((pod) => spec.mayMend(pod)))
    return link === undefined
      ? undefined
      : lost(evidence, byCommand(`ip address add ${gateway.text} dev ${shellWord(name)}`, undefined));
  const mend = restoring(
    "gateway",
    `${gateway.text} on ${name}`,
    isPresent ? "down" : "missing",
    addingGateway(spec, config, gateway),
  );
  return (bridgeDrift?.consequence(evidence) ?? lost(evidence, undefined)).mendedBy(mend);
}

export function compareGateways(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (!spec.network.usesBridge() || !spec.network.isRoutedByHost()) return;
  const link = snapshot.linkNamed(spec.gatewayLinkName());
  const bridgeDrift = drifts.find(spec.network.bridge(), BRIDGE_IDS);
  for (const gateway of spec.gateways) {
    const isNeeded = spec.pods.some((pod) => pod.addresses.some(({ address }) => gateway.contains(address)));
    const drift = isNeeded ? lostGatewayDrift(spec, snapshot, gateway, bridgeDrift) : undefined;
    drifts.add(drift?.about(gateway.text));
    if (link === undefined) continue;
    if (isNeeded && gateway.address.family === 6 && (drift === undefined || drift.mend !== undefined))
      drifts.add(linkLocalDrift(spec, snapshot, link, drift));
    if (snapshot.addressesOn(link).some((address) => address.text === gateway.text))
      drifts.add(routeDrift(spec, snapshot, link, gateway));
  }
}
