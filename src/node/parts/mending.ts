// What the parts share when they mend a pod.
import { bringUpAsRouter } from "../../attachments/bridge/device.ts";
import { gatewayLinkName } from "../../attachments/bridge/vlan-gateway.ts";
import type { HostNetwork } from "../../attachments/host-network.ts";
import { TeardownPlan, teardown } from "../../attachments/teardown.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { listAddresses } from "../../netlink/route/address.ts";
import { awaitHostLink } from "../../netlink/route/carrier.ts";
import { setMac } from "../../netlink/route/link-requests.ts";
import { type Link, linkByIndex, linkByName } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { MendStep } from "../findings/drift.ts";
import { byAdvice, byRecreating, type Remedy } from "../findings/remedies.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import type { Pod } from "../spec/pods.ts";

/** Returns a step that works on the network's bridge, rules or leases. */
export function networkStep({ network }: NetworkSpec, change: (host: HostNetwork) => void): MendStep {
  return new MendStep(() => {
    using host = network.openHostNetwork();
    change(host);
  });
}

/** Returns no remedy for a pod that repair may touch, since repair is the fix, and otherwise what to do by hand. */
export function remedyUnlessMendable(spec: NetworkSpec, pod: Pod): Remedy | undefined {
  return spec.mayMend(pod) ? undefined : remedyByHand(spec, pod);
}

export function remedyByHand({ network }: NetworkSpec, pod: Pod): Remedy {
  if (!network.isFlannel || network.env !== undefined) return byRecreating(pod);
  return byAdvice("get subnet.env back first, and then `flannelette repair` mends this");
}

/**
 * Returns a step that gives a pod rules or devices. A DEL takes no notice of repair, and may have looked for them before they
 * were made. So if the pod has gone by the end of the step, they are removed again.
 */
export function whileAlive(
  spec: NetworkSpec,
  pod: Pod,
  owner: Attachment,
  change: (host: HostNetwork) => void,
): MendStep {
  return networkStep(spec, (host) => {
    const isAlive = (): boolean => linkByIndex(host.socket, pod.port.link.index) !== undefined;
    if (!isAlive()) return;
    try {
      change(host);
    } catch (error) {
      if (isAlive()) throw error;
    }
    if (isAlive()) return;
    const remains = new TeardownPlan("dead", [owner]);
    remains.mayHaveIptablesMasquerade = true;
    teardown(host, remains);
  });
}

/**
 * Tells the pods behind these veths their gateway's MAC, since they may remember that of a bridge that was deleted. Setting a
 * MAC, even the same one, makes the kernel announce it, which reaches the pods once their ports forward.
 */
export function announceGateway(host: Netlink, config: BridgeConfig, veths: readonly Link[]): void {
  const link = linkByName(host, gatewayLinkName(config));
  if (!config.isGateway || link === undefined || !link.isUp || link.runsStp) return;
  const live = veths.filter((veth) => linkByIndex(host, veth.index)?.hasCarrier === true);
  if (live.length === 0 || !listAddresses(host, link.index).some((entry) => entry.isGlobal)) return;
  for (const veth of live) awaitHostLink(host, veth.index);
  awaitHostLink(host, link.index);
  bringUpAsRouter(host, link, false, true);
  host.change("announce the gateway", setMac(link.index, link.mac));
}
