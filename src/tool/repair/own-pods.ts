// The live pods that repair may touch.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { Remains, teardown } from "../../attachments/teardown.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import type { BridgeConfig } from "../../config/bridge.ts";
import { findPodPorts, type PodPort } from "../../attachments/bridge/reattach.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import type { Pod } from "../../node/snapshot/pods.ts";

/** A pod that our alias or a lease proves to be this network's. */
export interface OwnPod {
  readonly pod: Pod;
  readonly owner: Attachment;
  /** Its veth, with the options that it was added with. */
  readonly port: PodPort;
}

export function findOwnPods(snapshot: NetworkSnapshot, config: BridgeConfig): OwnPod[] {
  using host = snapshot.network.openHostNetwork();
  const ports = new Map<number, PodPort>();
  for (const port of findPodPorts(host, config)) ports.set(port.link.index, port);
  const pods: OwnPod[] = [];
  for (const pod of snapshot.pods) {
    const port = ports.get(pod.port.link.index);
    const owner = pod.owner;
    if (port !== undefined && owner !== undefined) pods.push({ pod, owner, port });
  }
  return pods;
}

/**
 * Runs a step that gives a pod rules. A DEL takes no notice of us, and may have looked for them before they were made.
 * So if the pod has gone by the end of the step, its rules are removed again.
 */
export function whileAlive(host: HostNetwork, own: OwnPod, step: () => void): void {
  const isAlive = (): boolean => linkByIndex(host.socket, own.port.link.index) !== undefined;
  if (!isAlive()) return;
  try {
    step();
  } catch (error) {
    if (isAlive()) throw error;
  }
  if (isAlive()) return;
  const remains = new Remains("dead", [own.owner]);
  remains.mayHaveIptablesMasquerade = true;
  teardown(host, remains);
}
