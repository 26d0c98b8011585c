// A host port answers on 127.0.0.1, and that opens the node's own services on 127.0.0.1 to nobody.
import { describe, expect } from "vitest";
import type { Namespace } from "../../testbed/namespace.ts";
import {
  answer,
  expectAnswers,
  FIREWALLS,
  outside,
  sysctl,
  tcp,
  test,
  udp,
  UPLINK,
  type TestNode,
} from "../support/index.ts";
import { attach, BRIDGE, GATEWAY, upstreamWith } from "./support.ts";

const FLUSH = "nft flush ruleset; for table in nat mangle; do iptables-legacy -t $table -F; done";
const NODE_SERVICE = { "tcp 127.0.0.1 7000": "silence", "udp 127.0.0.1 7001": "silence" };

/** Makes a neighbour send its packets for 127.0.0.1 to the node. */
function routeLoopbackVia(neighbour: Namespace, gateway: string) {
  neighbour.sh(`ip link set lo down; ip address flush dev lo; echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet
    ip route add 127.0.0.1 via ${gateway}`);
}

const isOpen = (node: TestNode, link: string) => sysctl(node, `net/ipv4/conf/${link}/route_localnet`) === "1";

describe.for(FIREWALLS)("with %s", (backend) => {
  test.for(["0", "1"])(
    "pods cannot reach 127.0.0.1, even after a flush, with bridge-nf-call-iptables at %s",
    async (setting, { node }) => {
      node.useFirewall(backend);
      node.sh(`echo ${setting} >/proc/sys/net/bridge/bridge-nf-call-iptables`);
      const [server, other] = node.pods(2);
      attach(node, server, [tcp(8080), udp(53)]);
      attach(node, other, []);
      await Promise.all([answer(server, "pod"), answer(node, "node", 7000, 7001)]);
      routeLoopbackVia(other, GATEWAY);
      expectAnswers(node, { "tcp 127.0.0.1 8080": `pod ${GATEWAY}`, "udp 127.0.0.1 53 from 4000": "pod" });
      expectAnswers(other, { ...NODE_SERVICE, [`tcp ${GATEWAY} 7000`]: "node" });
      node.sh(FLUSH);
      expectAnswers(other, NODE_SERVICE);
      // Either guard is enough, and with neither the service would answer.
      attach(node, node.pod(), []);
      node.sh("tc qdisc del dev cni0 clsact");
      expectAnswers(other, NODE_SERVICE);
      node.sh(FLUSH);
      expectAnswers(other, { "tcp 127.0.0.1 7000": "node" });
    },
  );

  test("a port on 127.0.0.1 does not answer the next machine", async ({ node, pod }) => {
    node.useFirewall(backend);
    const world = outside(node);
    attach(node, pod, [tcp(8080, "127.0.0.1")]);
    await answer(pod, "pod");
    routeLoopbackVia(world, UPLINK.v4);
    expectAnswers(node, { "tcp 127.0.0.1 8080": "pod" });
    expectAnswers(world, { "tcp 127.0.0.1 8080": "silence" });
  });

  test.for(["via 192.0.2.2", "dev uplink"])(
    "with the bridge and the rules gone, no call opens an uplink whose route is `%s`",
    (route, { node }) => {
      node.useFirewall(backend);
      outside(node);
      node.ip(`route add default ${route}`);
      const [staying, leaving] = node.pods(2);
      const kept = attach(node, staying, [tcp(1)]);
      const gone = attach(node, leaving, [tcp(2)]);
      node.sh(`ip link del cni0; ${FLUSH}`);
      gone.del();
      node.add(staying, kept.config);
      node.succeeds("GC", undefined, { ...kept.config, cniVersion: "1.1.0" });
      expect([isOpen(node, UPLINK.ifname), isOpen(node, "all")]).toEqual([false, false]);
    },
  );

  test("a link that the administrator has opened, such as WSL 2's loopback0, still brings 127.0.0.1 in", async ({
    node,
    pod,
  }) => {
    node.useFirewall(backend);
    const windows = outside(node);
    node.sh(`echo 1 >/proc/sys/net/ipv4/conf/${UPLINK.ifname}/route_localnet`);
    attach(node, pod, [tcp(8080)]);
    await answer(node, "node", 7000, 7001);
    routeLoopbackVia(windows, UPLINK.v4);
    expectAnswers(windows, { "tcp 127.0.0.1 7000": "node" });
  });
});

test("an administrator's own DNAT from pods to 127.0.0.1 still works", async ({ node, pod }) => {
  node.useFirewall("iptables-nft");
  attach(node, pod, [tcp(8080)]);
  await answer(node, "node", 7000, 7001);
  node.sh("iptables-nft -t nat -A PREROUTING -d 192.0.2.99 -j DNAT --to-destination 127.0.0.1");
  expectAnswers(pod, { "tcp 192.0.2.99 7000": "node" });
});

describe("behind upstream's ptp", () => {
  const PTP = {
    cniVersion: "1.0.0",
    name: "cbr0",
    type: "ptp",
    ipam: { ...BRIDGE.ipam, routes: [{ dst: "0.0.0.0/0" }] },
  };

  test("the pod's own veth is guarded through a flush", async ({ node, pod }) => {
    const result = node.add(pod, PTP, upstreamWith(node.useFirewall("iptables-nft")));
    node.add(pod, { ...PTP, type: "portmap", prevResult: result, runtimeConfig: { portMappings: [tcp(8080)] } });
    await Promise.all([answer(pod, "pod"), answer(node, "node", 7000, 7001)]);
    expectAnswers(node, { "tcp 127.0.0.1 8080": "pod" });
    routeLoopbackVia(pod, GATEWAY);
    node.sh(FLUSH);
    expectAnswers(pod, NODE_SERVICE);
  });

  test("upstream's bandwidth can still follow", ({ node, pod }) => {
    const upstream = upstreamWith(node.useFirewall("iptables-nft"));
    node.installUpstream("bandwidth");
    const prevResult = node.add(pod, PTP, upstream);
    node.add(pod, { ...PTP, type: "portmap", prevResult, runtimeConfig: { portMappings: [tcp(8080)] } });
    const limited = node.add(
      pod,
      { ...PTP, type: "bandwidth", prevResult, egressRate: 8e6, egressBurst: 8e5 },
      upstream,
    );
    expect(limited.interfaces.at(-1).name).toMatch(/^bwp/);
  });
});
