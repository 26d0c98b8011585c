// A sound cluster of two nodes on one switch, each with its own files, a release installed, and flanneld imitated.
//
//   one    eth0 172.30.0.1, fd00:30::1   pods 10.244.1.0/24, fd00:10:244:1::/64
//   two    eth0 172.30.0.2, fd00:30::2   pods 10.244.2.0/24, fd00:10:244:2::/64
//   world  the switch, and the nodes' router at .254. It has no route to pods, so it answers them only through NAT.
import { once } from "node:events";
import { onTestFinished } from "vitest";
import { familiesOf, flanneldScript, subnetEnvOf, type Flanneld } from "../../testbed/flanneld.ts";
import { startIdleProgram } from "../../testbed/idle-program.ts";
import { startNode } from "../../testbed/throwaway-node.ts";
import { stockNode } from "./support.ts";

/** Addresses of `world` that lie beyond the nodes' own network. */
export const INTERNET = { v4: "203.0.113.1", v6: "2001:db8:ffff::1" };

const ROUTER = 254;

/** It lasts until the current test ends. The nodes have no pods yet: see `addPods`. */
export async function newCluster(options: Partial<Flanneld> = {}) {
  const flanneld: Flanneld = {
    backend: "vxlan",
    dualStack: false,
    masquerades: true,
    firewall: "iptables-nft",
    ...options,
  };
  const families = familiesOf(flanneld);
  const world = await startNode();
  onTestFinished(() => world.close());
  const withoutDad = "echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad";
  const addressing = (device: string, n: number) => [
    ...families.map((family) => `address add ${family.nodeAddress(n)}/${family.length} dev ${device} ${family.flags}`),
    `link set ${device} up`,
  ];
  world.sh(withoutDad);
  world.ip(
    "link add switch address 02:00:00:00:00:fe type bridge mcast_snooping 0",
    ...addressing("switch", ROUTER),
    ...Object.values(INTERNET).map((address) => `address add ${address} dev lo`),
  );

  async function join(self: number, peer: number) {
    const node = await stockNode({ beside: world.pid, subnet: null });
    node.sh(withoutDad);
    world.ip(
      `link add port${self} type veth peer name eth0 netns ${node.pid}`,
      `link set port${self} master switch up`,
    );
    node.ip(
      ...addressing("eth0", self),
      ...families.map((family) => `route add default via ${family.nodeAddress(ROUTER)}`),
    );
    let daemon: ReturnType<typeof startIdleProgram> | undefined;
    const stopFlanneld = async () => {
      if (daemon?.kill()) await once(daemon, "exit");
      daemon = undefined;
    };
    /** Writes subnet.env, and puts back what is missing of the overlay and the rules. */
    const restartFlanneld = () => {
      daemon ??= startIdleProgram(node, "flanneld");
      node.sh(flanneldScript(flanneld, self, [peer]));
      node.writeSubnetEnv(subnetEnvOf(flanneld, self));
    };
    restartFlanneld();
    return Object.assign(node, { restartFlanneld, stopFlanneld });
  }

  return { world, one: await join(1, 2), two: await join(2, 1) };
}

export type Cluster = Awaited<ReturnType<typeof newCluster>>;
