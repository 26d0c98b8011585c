// Throwaway nodes on one switch, for the demo and the benchmark. No link leads out.
import { startNode, type ThrowawayNode } from "./throwaway-node.ts";

/** The switch's own address, which is every node's default gateway. */
export const GATEWAY = "172.30.0.254";

export interface SwitchedNode {
  readonly node: ThrowawayNode;
  /** Node N is called node-N, and has 172.30.0.N on eth0. Its pods are meant to have 10.244.N.0/24. */
  readonly name: string;
  readonly address: string;
  readonly subnet: string;
}

export class Switch {
  /** Holds the switch, and any server that the nodes use. */
  readonly hub: ThrowawayNode;
  readonly #nodes: ThrowawayNode[] = [];

  constructor(hub: ThrowawayNode) {
    this.hub = hub;
    hub.sh("echo 0 >/proc/sys/net/ipv4/ip_forward");
    hub.ip(
      "link add switch address 02:00:00:00:00:fe type bridge",
      `address add ${GATEWAY}/24 dev switch`,
      "link set switch up",
    );
  }

  async addNode(): Promise<SwitchedNode> {
    const number = this.#nodes.length + 1;
    const [name, address] = [`node-${number}`, `172.30.0.${number}`];
    const node = await startNode({ beside: this.hub.pid, hostname: name });
    this.#nodes.push(node);
    this.hub.ip(
      `link add port${number} type veth peer name eth0 netns ${node.pid}`,
      `link set port${number} master switch up`,
    );
    node.ip("link set eth0 up", `address add ${address}/24 dev eth0`, `route add default via ${GATEWAY}`);
    return { node, name, address, subnet: `10.244.${number}.0/24` };
  }

  [Symbol.dispose](): void {
    for (const node of [...this.#nodes, this.hub]) node.close();
  }
}

export async function startSwitch(): Promise<Switch> {
  return new Switch(await startNode());
}
