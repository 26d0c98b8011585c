// Pods on the nodes of a LAN, packets between them, and what a daemon has put into the kernel.
import { once } from "node:events";
import { expect, onTestFinished } from "vitest";
import type { Namespace } from "../../../testbed/namespace.ts";
import { SUBNET_FILE } from "../../../testbed/network.ts";
import { fileStore, type Launch, NODES_FILE, startFlanneld } from "./flanneld.ts";
import { eventually, type Lan, type LanNode } from "./lan.ts";

export const STACKS = {
  IPv4: { Network: "10.244.0.0/16" },
  IPv6: { EnableIPv4: false, EnableIPv6: true, IPv6Network: "fd00:10:244::/48" },
  dual: { Network: "10.244.0.0/16", EnableIPv6: true, IPv6Network: "fd00:10:244::/48" },
};

/** Leaves all healing to the kernel's events. */
export const NO_RESYNC: Launch = { args: ["--iptables-resync=3600"] };

/** Makes routine syncs as frequent as they can be. */
export const RESYNC: Launch = { args: ["--iptables-resync=1"] };

export function configOf(Type: string, options: object = {}, stack: keyof typeof STACKS = "IPv4") {
  return { ...STACKS[stack], Backend: { Type, ...options } };
}

/** A node's line in the file store. */
export function lineOf(node: LanNode, words = "") {
  return `${node.name} ${node.address} ${node.subnet} ${node.addressV6} ${node.subnetV6} ${words}\n`;
}

/** Replaces a node's file store in one step, so that the daemon never reads half of it. */
export function listNodes(node: LanNode, text: string) {
  node.must(["sh", "-ec", 'cat >"$1.new"; mv "$1.new" "$1"', "sh", NODES_FILE], { input: text });
}

/** Starts a daemon on each node, all with the same file store, and waits until they are ready. */
export async function startAll(nodes: LanNode[], launch: Launch, text = nodes.map((node) => lineOf(node)).join("")) {
  const daemons = nodes.map((node) => startFlanneld(node, fileStore(node, text), launch));
  for (const daemon of daemons) await daemon.ready();
  return daemons;
}

/** Gives the node a bridge and one pod, as its subnet.env says. */
export function addPod(node: LanNode) {
  const env = Object.fromEntries(
    node
      .read(SUBNET_FILE)
      .split("\n")
      .map((line) => line.split("=")),
  );
  const gateways: string[] = [env.FLANNEL_SUBNET, env.FLANNEL_IPV6_SUBNET].filter(Boolean);
  const own = gateways.map((gateway) => gateway.replace("1/", "2/"));
  const bare = (prefix: string) => prefix.split("/")[0];
  const add = (prefix: string, link: string) =>
    `address add ${prefix} dev ${link} ${prefix.includes(":") ? "nodad" : ""}`;
  const mtu = Number(env.FLANNEL_MTU);
  const pod = node.pod();
  node.sh("echo 1 >/proc/sys/net/ipv4/ip_forward; echo 1 >/proc/sys/net/ipv6/conf/all/forwarding");
  node.ip(
    "link add cni0 up type bridge mcast_snooping 0",
    `link add veth0 up mtu ${mtu} master cni0 type veth peer name eth0 mtu ${mtu} netns ${pod.name}`,
    ...gateways.map((gateway) => add(gateway, "cni0")),
  );
  pod.ip(
    "link set eth0 up",
    ...own.map((prefix) => add(prefix, "eth0")),
    ...gateways.map((gateway) => `route add default via ${bare(gateway)}`),
  );
  return Object.assign(pod, { addresses: own.map(bare), mtu });
}

export type OverlayPod = ReturnType<typeof addPod>;

/** Waits until a packet as large as the pod's MTU, which may not be fragmented, gets its answer at each address. */
export async function expectReach(from: Namespace, to: OverlayPod, mtu = to.mtu) {
  for (const address of to.addresses) {
    const size = mtu - (address.includes(":") ? 48 : 28);
    await eventually(() => from.must(["ping", "-c1", "-W1", "-Mdo", `-s${size}`, address]));
  }
}

/** Gives both nodes a pod, and checks that each reaches the other, as does the first node itself. */
export async function connectPods(one: LanNode, other: LanNode, mtu?: number) {
  const pods = [addPod(one), addPod(other)];
  await expectReach(pods[0], pods[1], mtu);
  await expectReach(pods[1], pods[0], mtu);
  await expectReach(one, pods[1], mtu);
  return pods;
}

/** Pings each address without a pause. `stop` returns the number of answers, and the packets that got none. */
export function startTraffic(from: OverlayPod, to: OverlayPod, seconds = 0.005) {
  const streams = to.addresses.map((address) => {
    const stream = { ping: from.start(["ping", "-n", `-i${seconds}`, address]), answered: new Set<number>(), last: 0 };
    let rest = "";
    stream.ping.stdout.setEncoding("utf8").on("data", (text) => {
      const lines = (rest + text).split("\n");
      rest = lines.pop()!;
      for (const [, sequence] of lines.join("\n").matchAll(/bytes from .* icmp_seq=(\d+)/g)) {
        stream.answered.add(Number(sequence));
        stream.last = Math.max(stream.last, Number(sequence));
      }
    });
    return stream;
  });
  /** Waits for some more answers. */
  const flows = async (count = 20) => {
    for (const stream of streams) {
      const goal = stream.last + count;
      await eventually(() => expect(stream.last).toBeGreaterThan(goal));
    }
  };
  const stop = async () => {
    await flows();
    const lost = streams.flatMap(({ answered, last }) =>
      Array.from({ length: last - 10 }, (_, index) => index + 1).filter((sequence) => !answered.has(sequence)),
    );
    for (const { ping } of streams) ping.kill();
    return { answered: streams.reduce((sum, { answered }) => sum + answered.size, 0), lost };
  };
  return { flows, stop };
}

export function linkOf(node: LanNode, name: string) {
  return JSON.parse(node.must(["ip", "-j", "-d", "address", "show", name]))[0];
}

/** The routes into the pod networks but the kernel's own, and the permanent entries of flannel's devices, as sorted lines. */
export function entriesOf(node: LanNode) {
  const [routes, routesV6, neighbours, fdb] = node
    .sh("ip -N -j route; ip -N -j -6 route; ip -j neighbour show nud permanent; bridge -j fdb")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const words = (...all: unknown[]) => all.filter(Boolean).join(" ");
  return [
    ...[...routes, ...routesV6]
      .filter(({ dst, protocol }) => /^(10\.|fd00:10:)/.test(dst) && protocol !== "2")
      .map(({ type, dst, gateway, dev, protocol, flags }) =>
        type
          ? words("blackhole", dst)
          : words(
              "route",
              dst,
              gateway && `via ${gateway}`,
              dev,
              flags.includes("onlink") && "onlink",
              protocol && `proto ${protocol}`,
            ),
      ),
    ...neighbours.map(({ dst, lladdr, dev }) => words("neighbour", dst, lladdr, dev)),
    ...fdb
      .filter(({ dst, state }) => dst && state === "permanent")
      .map(({ mac, dst, ifname, port }) => words("fdb", mac, dst, ifname, port && `port ${port}`)),
  ].sort();
}

/** The three entries that lead to a peer through flannel.1. */
export function vxlanEntries(subnet: string, address: string, mac: string, device = "flannel.1") {
  const first = subnet.split("/")[0];
  return [
    `fdb ${mac} ${address} ${device}`,
    `neighbour ${first} ${mac} ${device}`,
    `route ${subnet} via ${first} ${device} onlink`,
  ];
}

/** Records the kernel's events about flannel's devices and the pod networks' routes. The result ends that, and lists them. */
export async function recordChanges(node: LanNode) {
  const monitor = node.start(["ip", "-o", "monitor", "link", "address", "route", "neigh"]);
  let output = "";
  let marks = 0;
  monitor.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  const mark = () => {
    const route = `blackhole 192.0.2.${++marks}`;
    return eventually(() => {
      node.ip(`route add ${route}`, `route del ${route}`);
      expect(output).toContain(route);
    });
  };
  await mark();
  return async () => {
    await mark();
    monitor.kill();
    await once(monitor, "close");
    // A device's link-local address and multicast neighbours come in their own time.
    return output
      .split("\n")
      .filter((line) => /flannel|^(Deleted )?\S*10[.:]244\S*\//.test(line) && !/fe80:|ff0\d:/.test(line));
  };
}

/** Moves a node to a network of its own, so that the switch routes to it. That changes its addresses. */
export function moveBehindRouter(lan: Lan, node: LanNode) {
  const [net, netV6] = [`172.31.${node.number}`, `fd00:31:${node.number}:`];
  lan.hub.sh(`cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding
    echo 0 >ipv4/conf/all/send_redirects; echo 0 >ipv4/conf/switch/send_redirects`);
  lan.hub.ip(`address add ${net}.254/24 dev switch`, `address add ${netV6}:254/64 dev switch nodad`);
  node.ip(
    "route del default",
    "route del ::/0",
    "address flush dev eth0 scope global",
    `address add ${net}.1/24 dev eth0`,
    `address add ${netV6}:1/64 dev eth0 nodad`,
    `route add default via ${net}.254`,
    `route add default via ${netV6}:254`,
  );
  Object.defineProperties(node, { address: { value: `${net}.1` }, addressV6: { value: `${netV6}:1` } });
}

/** Puts a node behind a NAT that forwards one UDP port from the returned address. */
export function moveBehindNat(lan: Lan, node: LanNode, port: number) {
  moveBehindRouter(lan, node);
  const publicAddress = `198.51.100.${node.number}`;
  lan.hub.must(["nft", "-f", "-"], {
    input: `table ip port_forward {
      chain in { type nat hook prerouting priority -100; ip daddr ${publicAddress} udp dport ${port} dnat to ${node.address}; }
      chain out { type nat hook postrouting priority 100; ip saddr ${node.address} meta l4proto udp snat to ${publicAddress}; }
    }\n`,
  });
  onTestFinished(() => void lan.hub.must(["nft", "delete table ip port_forward"]));
  return publicAddress;
}
