// The calls that containerd makes for one pod: loopback's network, then the plugins of the conflist.
import type { Pod } from "../testbed/throwaway-node.ts";
import { STOCK_CONFIG } from "../testbed/network.ts";
import { type Call, PREVIOUS_RESULT } from "./driver.ts";
import type { AddResult, Rig, Sandbox } from "./rig.ts";

export const CONTAINER_PORT = 80;

const LOOPBACK = { cniVersion: "0.3.1", name: "cni-loopback", type: "loopback" };
/** 100 Mbit/s each way, with the burst that containerd always sends. */
const LIMITS = { IngressRate: 1e8, IngressBurst: 2 ** 32 - 1, EgressRate: 1e8, EgressBurst: 2 ** 32 - 1 };

/** What a pod's spec asks of the network. */
export interface Wishes {
  readonly hostPorts: readonly number[];
  readonly isLimited: boolean;
}

function chainedCall(rig: Rig, verb: string, pod: Sandbox, type: string, offer: object, prevResult: unknown): Call {
  const { cniVersion, name } = STOCK_CONFIG;
  const runtimeConfig = Object.keys(offer).length > 0 ? offer : undefined;
  const capabilities = { [type === "portmap" ? "portMappings" : type]: true };
  // At 0.3.1 only ADD gets the previous result.
  const config = {
    cniVersion,
    name,
    type,
    capabilities,
    runtimeConfig,
    prevResult: verb === "ADD" ? prevResult : undefined,
  };
  return rig.call(verb, pod, config, type);
}

export function portmapCall(rig: Rig, verb: string, pod: Sandbox, ports: readonly number[], prevResult: unknown): Call {
  const portMappings = ports.map((HostPort) => ({
    HostPort,
    ContainerPort: CONTAINER_PORT,
    Protocol: "tcp",
    HostIP: "",
  }));
  return chainedCall(rig, verb, pod, "portmap", ports.length > 0 ? { portMappings } : {}, prevResult);
}

/** To be run in the driver's mode `chain` or `trace-chain`. */
export function podCalls(rig: Rig, verb: "ADD" | "DEL", pod: Pod, { hostPorts, isLimited }: Wishes): Call[] {
  const conflist = [
    rig.call(verb, pod),
    portmapCall(rig, verb, pod, hostPorts, PREVIOUS_RESULT),
    ...(isLimited ? [chainedCall(rig, verb, pod, "bandwidth", { bandwidth: LIMITS }, PREVIOUS_RESULT)] : []),
  ];
  return [rig.call(verb, pod, LOOPBACK, LOOPBACK.type), ...(verb === "ADD" ? conflist : conflist.toReversed())];
}

/** The links that a pod has on the host, which follow the bridge in its result: the veth, and perhaps an ifb. */
export function hostLinksOf(result: AddResult): string[] {
  return result.interfaces.flatMap(({ name, sandbox }) => (sandbox === undefined ? [name] : [])).slice(1);
}
