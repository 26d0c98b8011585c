// The network between the nodes: a bridge beside the control plane. No link leads out of it.
import { execFileSync } from "node:child_process";
import { toolPath } from "../../../scripts/tools/index.ts";
import { V4, V6 } from "../../../testbed/flanneld.ts";
import type { Namespace, TestNode } from "../../support/index.ts";

/** The host number of the switch itself, which is the API server's address and everyone's default gateway. */
export const SWITCH = 254;

function configure(ns: Namespace, device: string, host: number) {
  ns.sh("echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad; echo 0 >/proc/sys/net/ipv6/conf/$1/accept_dad", device);
  ns.ip(
    // A fixed MAC keeps the neighbours' caches right when a node reboots.
    `link set ${device} address 02:00:00:00:00:${host.toString(16)} up`,
    ...[V4, V6].map(({ nodeAddress, length }) => `address add ${nodeAddress(host)}/${length} dev ${device}`),
  );
}

export class Switch {
  readonly #home: TestNode;

  constructor(home: TestNode) {
    this.#home = home;
    home.ip("link add switch type bridge mcast_snooping 0");
    configure(home, "switch", SWITCH);
  }

  /** Gives a node its eth0, with the addresses of that host number. */
  plug(node: TestNode, host: number) {
    // `ip` stays in our PID namespace, the only one in which the node's pid means something.
    const cable = `link add port${host} type veth peer name eth0 netns ${node.pid}`.split(" ");
    execFileSync(toolPath("nsenter"), [`--net=/proc/${this.#home.pid}/ns/net`, toolPath("ip"), ...cable]);
    this.#connect(node, host);
  }

  unplug(host: number) {
    this.#home.ip(`link delete port${host}`);
  }

  /** Adds a machine that is no part of the cluster, and has no route to pods. */
  addClient(host: number) {
    const client = this.#home.pod(`client${host}`);
    this.#home.ip(`link add port${host} type veth peer name eth0 netns ${client.name}`);
    this.#connect(client, host);
    return client;
  }

  #connect(ns: Namespace, host: number) {
    this.#home.ip(`link set port${host} master switch up`);
    configure(ns, "eth0", host);
    ns.ip(...[V4, V6].map(({ nodeAddress }) => `route add default via ${nodeAddress(SWITCH)}`));
  }
}
