import { describe, expect } from "vitest";
import {
  bridgeConfig,
  DUAL_STACK,
  expectError,
  flannelConfig,
  ipJson,
  layer2Config,
  LEASES,
  link,
  SUBNET_FILE,
  test,
  UPSTREAM_PLUGINS,
} from "../../support/index.ts";

const CONFIG = flannelConfig({ ipMasq: true });
const LEASE = `${LEASES}/cbr0/10.244.1.2`;

function addPod(node, pod, config = CONFIG) {
  node.writeSubnetEnv(DUAL_STACK);
  return node.add(pod, config);
}

test.for(["0.4.0", "1.0.0", "1.1.0"])("CHECK at %s passes for a healthy pod", (cniVersion, { node, pod }) => {
  const config = { ...CONFIG, cniVersion };
  expect(node.cni("CHECK", pod, { ...config, prevResult: addPod(node, pod, config) }).status).toBe(0);
});

describe("CHECK names the difference when", () => {
  // In the scripts and the phrases, VETH stands for the name of the pod's port.
  test.for([
    ["the lease is gone", "node", `rm ${LEASE}`, /lease|address added by/, "10.244.1.2"],
    [
      "the lease is another pod's",
      "node",
      `printf 'other\\r\\neth0' >${LEASE}`,
      /lease|address added by/,
      "10.244.1.2",
    ],
    ["the lease is for another address", "node", `mv ${LEASE} ${LEASE}9`, /lease|address added by/, "10.244.1.2"],
    ["the bridge is gone", "node", "ip link del cni0", "cni0"],
    ["the bridge is down", "node", "ip link set cni0 down", "cni0", /down|not up/],
    ["the bridge has lost its IPv4 address", "node", "ip address del 10.244.1.1/24 dev cni0", "cni0", "10.244.1.1"],
    ["the bridge has lost its IPv6 address", "node", "ip -6 address flush dev cni0", "cni0", "fd00:10:244:1::1"],
    ["the port is down", "node", "ip link set VETH down", "VETH", /down|not up/],
    ["the port is detached", "node", "ip link set VETH nomaster", "VETH", "cni0"],
    [
      "the port is on another bridge",
      "node",
      "ip link add br9 type bridge; ip link set VETH master br9",
      "VETH",
      "cni0",
    ],
    ["hairpin is off", "node", "bridge link set dev VETH hairpin off", "VETH", /hairpin/i],
    ["the masquerade rule is gone", "node", "nft flush ruleset", "masquerade", "10.244.1.2"],
    ["the masquerade chain is empty", "node", "nft flush table ip6 flannelette", "masquerade", "fd00:10:244:1::2"],
    ["the interface is gone", "pod", "ip link del eth0", "eth0"],
    ["the interface is down", "pod", "ip link set eth0 down", "eth0", /down|not up/],
    ["the interface is no longer a veth", "pod", "ip link del eth0; ip link add eth0 up type bridge", "eth0"],
    ["the IPv4 address is gone", "pod", "ip -4 address flush dev eth0", "10.244.1.2"],
    ["the IPv6 address is gone", "pod", "ip -6 address flush dev eth0", "fd00:10:244:1::2"],
    ["the route to the cluster is gone", "pod", "ip route del 10.244.0.0/16", /route/i, "10.244.0.0/16"],
    ["the IPv6 default route is gone", "pod", "ip -6 route del default", /route/i, "::/0"],
    [
      "the cluster's gateway has changed",
      "pod",
      "ip route replace 10.244.0.0/16 via 10.244.1.9",
      /route/i,
      "10.244.1.1",
    ],
  ] as const)("%s", ([, where, script, ...phrases], { node, pod }) => {
    const prevResult = addPod(node, pod);
    const veth = prevResult.interfaces[1].name;
    ({ node, pod })[where].sh(script.replaceAll("VETH", veth));
    const error = node.fails("CHECK", pod, { ...CONFIG, prevResult });
    expectError(error, 101, ...phrases.map((phrase) => (phrase === "VETH" ? veth : phrase)));
  });

  test("promiscuous mode is off", ({ node, pod }) => {
    const config = bridgeConfig({ promiscMode: true });
    const prevResult = node.add(pod, config);
    node.ip("link set cni0 promisc off");
    expectError(node.fails("CHECK", pod, { ...config, prevResult }), 101, /promisc/i);
  });

  test("the port is no longer isolated", ({ node, pod }) => {
    const config = bridgeConfig({ portIsolation: true });
    const prevResult = node.add(pod, config);
    node.sh('bridge link set dev "$1" isolated off', prevResult.interfaces[1].name);
    expectError(node.fails("CHECK", pod, { ...config, prevResult }), 101, /isolat/i);
  });

  test("the pod was never added, or has been deleted", ({ node, pod }) => {
    const input = { ...CONFIG, prevResult: addPod(node, pod) };
    expectError(node.fails("CHECK", node.pod(), input), 101);
    node.del(pod, CONFIG);
    expectError(node.fails("CHECK", pod, input), 101);
  });
});

test("CHECK needs a prevResult and a namespace", ({ node, pod }) => {
  const prevResult = addPod(node, pod);
  expect(node.fails("CHECK", pod, CONFIG).text).toContain("prevResult");
  node.vanish(pod);
  expectError(node.fails("CHECK", pod, { ...CONFIG, prevResult }), 8, "failed to open netns");
});

describe("CHECK still passes", () => {
  const passes = (node, pod, config, prevResult) =>
    expect(node.cni("CHECK", pod, { ...config, prevResult }).error).toBeUndefined();
  const chain = (node, pod, options, prevResult) =>
    node.add(pod, { cniVersion: "1.0.0", name: "cbr0", ...options, prevResult }, { from: UPSTREAM_PLUGINS });

  test("after tuning has changed the MTU and the MAC", ({ node, pod }) => {
    const result = chain(node, pod, { type: "tuning", mtu: 1300, mac: "02:00:00:00:00:01" }, addPod(node, pod));
    expect(link(pod, "eth0")).toMatchObject({ mtu: 1300, address: "02:00:00:00:00:01" });
    passes(node, pod, CONFIG, result);
  });

  test("after sbr has moved the routes to another table", ({ node, pod }) => {
    const result = chain(node, pod, { type: "sbr" }, node.add(pod, CONFIG));
    expect(ipJson(pod, "route show table main")).toEqual([]);
    passes(node, pod, CONFIG, result);
  });

  test("when the result also holds another plugin's interface and address", ({ node, pod }) => {
    const earlier = chain(node, pod, { type: "loopback" }, undefined);
    passes(node, pod, CONFIG, addPod(node, pod, { ...CONFIG, prevResult: earlier }));
  });

  test("after sbr in a dual-stack pod, where each address gets a table", ({ node, pod }) => {
    passes(node, pod, CONFIG, chain(node, pod, { type: "sbr" }, addPod(node, pod)));
  });

  test("after bandwidth has added an interface on the node", ({ node, pod }) => {
    const limits = { type: "bandwidth", egressRate: 8_000_000, egressBurst: 800_000 };
    const result = chain(node, pod, limits, addPod(node, pod));
    expect(result.interfaces).toHaveLength(4);
    passes(node, pod, CONFIG, result);
  });

  test("with two IPv6 next hops for one destination, which the kernel merges", ({ node, pod }) => {
    const routes = ["fd00:10:244:1::8", "fd00:10:244:1::9"].map((gw) => ({ dst: "fd00:9::/64", gw }));
    const config = { ...CONFIG, ipam: { routes } };
    passes(node, pod, config, addPod(node, pod, config));
  });

  test("while flanneld is restarting and subnet.env is gone", ({ node, pod }) => {
    const result = addPod(node, pod);
    node.remove(SUBNET_FILE);
    passes(node, pod, CONFIG, result);
  });

  test.for([
    ["another gateway", ["route replace default via 10.244.1.9"]],
    ["a tunnel", ["route replace default dev tun0", "route replace ::/0 dev tun0"]],
    ["two halves", ["route del default", "route add 0.0.0.0/1 dev tun0", "route add 128.0.0.0/1 dev tun0"]],
    ["a table of its own", ["route del default", "route add default dev tun0 table 51820"]],
    ["no way out for IPv6", ["route replace unreachable ::/0"]],
  ] as const)("after the pod has replaced its default route with %s", ([, commands], { node, pod }) => {
    const result = addPod(node, pod);
    pod.ip("link add tun0 up type veth peer name tun1", "link set tun1 up", "link set lo up", ...commands);
    passes(node, pod, CONFIG, result);
  });

  test("after the pod has added an address and a route of its own", ({ node, pod }) => {
    const result = addPod(node, pod);
    pod.ip("address add 198.51.100.1/24 dev eth0", "route add 203.0.113.0/24 dev eth0");
    passes(node, pod, CONFIG, result);
  });

  test.for([{}, { disableContainerInterface: true }])("with no IPAM and %j", (options, { node, pod }) => {
    passes(node, pod, layer2Config(options), node.add(pod, layer2Config(options)));
  });
});
