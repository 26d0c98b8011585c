// The calls that Nomad makes for an allocation in bridge mode, with its built-in conflist.
import type { Pod } from "../testbed/throwaway-node.ts";
import { type Call, PREVIOUS_RESULT } from "./driver.ts";
import type { AddResult, Rig } from "./rig.ts";
import { CONTAINER_PORT } from "./whole-pod.ts";

const NETWORK = { cniVersion: "0.4.0", name: "nomad" };

const BRIDGE = {
  type: "bridge",
  bridge: "nomad",
  ipMasq: true,
  isGateway: true,
  forceAddress: true,
  hairpinMode: false,
  ipam: { type: "host-local", ranges: [[{ subnet: "172.26.64.0/20" }]], routes: [{ dst: "0.0.0.0/0" }] },
};

const FIREWALL = { type: "firewall", backend: "iptables", iptablesAdminChainName: "NOMAD-ADMIN" };

/** Nomad publishes each port for both protocols. */
function chainOf(hostPorts: readonly number[]): { readonly type: string }[] {
  const portMappings = hostPorts.flatMap((HostPort) =>
    ["tcp", "udp"].map((Protocol) => ({ HostPort, ContainerPort: CONTAINER_PORT, Protocol, HostIP: "" })),
  );
  const portmap = {
    type: "portmap",
    capabilities: { portMappings: true },
    snat: true,
    runtimeConfig: { portMappings },
  };
  return [{ type: "loopback" }, BRIDGE, FIREWALL, portmap];
}

/** To be run in the driver's mode `chain` or `trace-chain`. */
export function nomadAddCalls(rig: Rig, pod: Pod, hostPorts: readonly number[]): Call[] {
  return chainOf(hostPorts).map((plugin, position) => {
    const prevResult = position === 0 ? undefined : PREVIOUS_RESULT;
    return rig.call("ADD", pod, { ...NETWORK, ...plugin, prevResult }, plugin.type);
  });
}

/** From version 0.4.0 on, every DEL gets the result of the whole ADD. */
export function nomadDelCalls(rig: Rig, pod: Pod, hostPorts: readonly number[], prevResult: AddResult): Call[] {
  return chainOf(hostPorts)
    .toReversed()
    .map((plugin) => rig.call("DEL", pod, { ...NETWORK, ...plugin, prevResult }, plugin.type));
}
