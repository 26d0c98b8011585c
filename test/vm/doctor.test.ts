// doctor with WireGuard, and beside kube-proxy's IPVS mode. `npm run test:vm` runs this on a kernel that has both.
import { existsSync } from "node:fs";
import { expect } from "vitest";
import { V4, V6 } from "../../testbed/flanneld.ts";
import { expectReachable, expectUnreachable, needsKernel, outside, skipForLackOf, test } from "../support/index.ts";
import { newCluster } from "../tool/cluster.ts";
import { apiService, dnsService, runKubeProxy } from "../tool/kube-proxy.ts";
import { API, DNS, expectClosed, expectOpen, listen } from "../tool/kubernetes.ts";
import { addPods, expectHealthy, expectProblem, idsOf, stockNode, toolJson } from "../tool/support.ts";

test("an IPv6-only cluster's device is flannel-wg, and a peer's key is compared with its Node's", async ({
  node,
  skip,
}) => {
  needsKernel(node, skip, "wireguard");
  const { one, two } = await newCluster({ backend: "host-gw", dualStack: true });
  const nodes = [one, two];
  const newKey = (where: typeof one) => where.sh("umask 077; wg genkey | tee /run/key | wg pubkey").trim();
  const keys = nodes.map(newKey);
  nodes.forEach((own, i) => {
    const [self, peer] = [i + 1, 2 - i];
    own.writeSubnetEnv({
      FLANNEL_IPV6_NETWORK: V6.network,
      FLANNEL_IPV6_SUBNET: `${V6.podAddress(self, 1)}/64`,
      FLANNEL_MTU: 1420,
      FLANNEL_IPMASQ: true,
    });
    own.sh(`ip route del ${V6.podAddress(peer, 0)}/64; ip route del ${V4.podAddress(peer, 0)}/24
      ip link add flannel-wg up type wireguard
      wg set flannel-wg listen-port 51820 private-key /run/key \
        peer ${keys[peer - 1]} endpoint [${V6.nodeAddress(peer)}]:51820 allowed-ips ${V6.podAddress(peer, 0)}/64
      ip address add ${V6.podAddress(self, 0)} dev flannel-wg
      ip route add ${V6.network} dev flannel-wg`);
  });
  const [[pod]] = nodes.map((own) => addPods(own, 1));
  const listing = () => {
    const items = keys.map((PublicKey, i) => {
      const values = {
        "backend-type": "wireguard",
        "public-ipv6": V6.nodeAddress(i + 1),
        "backend-v6-data": JSON.stringify({ PublicKey }),
      };
      const annotations = Object.fromEntries(
        Object.entries(values).map(([key, value]) => [`flannel.alpha.coreos.com/${key}`, value]),
      );
      return { metadata: { name: `node-${i + 1}`, annotations }, spec: { podCIDR: `${V6.podAddress(i + 1, 0)}/64` } };
    });
    one.write("/run/nodes.json", JSON.stringify({ items }));
    return ["--nodes", "/run/nodes.json"];
  };
  expectReachable(pod, V6.podAddress(2, 2));
  expectHealthy(one, ...listing());

  keys[1] = newKey(two);
  two.sh("wg set flannel-wg private-key /run/key");
  expectUnreachable(pod, V6.podAddress(2, 2));
  expectProblem(one, "peer-changed", [keys[1]], listing());
  keys[0] = keys[1];
  expect(idsOf(toolJson(one, "doctor", ...listing()))).toContain("announcement-outdated");
});

test("kube-proxy's IPVS mode is sound, until the firewall closes the host to Services", async ({ skip }) => {
  if (!existsSync("/proc/net/ip_vs")) skipForLackOf("IPVS", skip);
  // IPVS takes orders only from the real root.
  const node = await stockNode({
    userNamespace: false,
    // No flanneld runs here, so the plugin has to masquerade.
    subnet: { FLANNEL_NETWORK: "10.244.1.0/24", FLANNEL_SUBNET: "10.244.1.1/24", FLANNEL_IPMASQ: false },
  });
  const world = outside(node);
  node.ip("route add default via 192.0.2.2");
  const [client, dns] = addPods(node, 2);
  await Promise.all([listen(world, 6443), listen(dns, 53)]);
  await runKubeProxy(node, "ipvs", [apiService("192.0.2.2"), dnsService("10.244.1.3")]);
  expectOpen(client, API, DNS);
  const report = toolJson(node, "doctor");
  expect(idsOf(report)).toEqual(["no-overlay"]);
  const services = report.paths.filter(({ kind, from }) => kind === "service" && from === "10.244.1.2");
  expect(services.map(({ to, verdict }) => `${to} ${verdict}`)).toEqual([
    "192.0.2.2 open",
    "10.244.1.3 open",
    "10.244.1.3 open",
  ]);

  node.sh(
    "iptables -A INPUT -i cni0 -p icmp -j ACCEPT; iptables -P INPUT DROP; iptables -I INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT",
  );
  expectClosed(client, API, DNS);
  const blocked = toolJson(node, "doctor").findings.filter(({ id }) => id === "port-blocked");
  expect(blocked).toHaveLength(3);
  for (const { fix } of blocked) node.sh(fix);
  expectOpen(client, API, DNS);
  expect(toolJson(node, "doctor").status).toBe(0);
});
