// doctor and probe through the tunnels that a developer's kernel may lack. `npm run test:vm` runs this on Debian's.
import { expect } from "vitest";
import { needsKernel, test, type TestNode } from "../support/index.ts";
import { newCluster } from "../tool/cluster.ts";
import { addPods, expectHealthy, expectProblem, toolJson } from "../tool/support.ts";

/** Two nodes that lack only their overlay. */
async function clusterForTunnel(mtu: number) {
  const { one, two } = await newCluster({ backend: "host-gw" });
  const ends = [
    { node: one, self: 1, peer: 2 },
    { node: two, self: 2, peer: 1 },
  ];
  for (const { node, self, peer } of ends) {
    node.ip(`route del 10.244.${peer}.0/24`);
    node.writeSubnetEnv({ FLANNEL_NETWORK: "10.244.0.0/16", FLANNEL_SUBNET: `10.244.${self}.1/24`, FLANNEL_MTU: mtu });
  }
  const probePeers = () => toolJson(one, "probe").results.filter((result) => result.kind === "peer");
  return { ends, two, probePeers };
}

/** doctor finds the node sound, and then finds a rule that drops the tunnel's packets. */
function expectTraced(node: TestNode, match: string, named: string) {
  addPods(node, 1);
  expectHealthy(node);
  node.sh(`iptables -A INPUT ${match} -j DROP`);
  node.sh(expectProblem(node, "tunnel-blocked", [named, "172.30.0.2"]).fix);
  expectHealthy(node);
}

const PEER = { name: "10.244.2.0/24", address: "10.244.2.0", node: "172.30.0.2" };

test("WireGuard's peers are read from the device", async ({ node, skip }) => {
  needsKernel(node, skip, "wireguard");
  const { ends, two, probePeers } = await clusterForTunnel(1420);
  const publicKeys = ends.map((end) => end.node.sh("umask 077; wg genkey | tee /run/key | wg pubkey").trim());
  for (const { node, self, peer } of ends) {
    node.sh(`ip link add flannel-wg up type wireguard
      wg set flannel-wg listen-port 51820 private-key /run/key \
        peer ${publicKeys[peer - 1]} endpoint 172.30.0.${peer}:51820 allowed-ips 10.244.${peer}.0/24
      ip address add 10.244.${self}.0 dev flannel-wg
      ip route add 10.244.0.0/16 dev flannel-wg`);
  }
  expect(probePeers()).toMatchObject([{ ...PEER, result: "ok", largestPacket: 1420 }]);
  expectTraced(ends[0].node, "-p udp --dport 51820", "UDP port 51820");
  two.ip("link del flannel-wg");
  expect(probePeers()).toMatchObject([{ ...PEER, result: "unreachable" }]);
});

test("an IPIP peer answers at its tunnel's address", async ({ node, skip }) => {
  needsKernel(node, skip, "ipip");
  const { ends, probePeers } = await clusterForTunnel(1480);
  for (const { node, self, peer } of ends) {
    node.ip(
      `link add flannel.ipip up type ipip local 172.30.0.${self}`,
      `address add 10.244.${self}.0 dev flannel.ipip`,
      `route add 10.244.${peer}.0/24 via 172.30.0.${peer} dev flannel.ipip onlink`,
    );
  }
  expect(probePeers()).toMatchObject([{ ...PEER, result: "ok", largestPacket: 1480 }]);
  expectTraced(ends[0].node, "-p 4", "IP protocol 4");
});
