// Every address that these probes try is inside the test's own namespaces: the cluster has no link to anywhere else.
import { once } from "node:events";
import { text } from "node:stream/consumers";
import { describe, expect, test } from "vitest";
import { waitUntil } from "../../testbed/wait.ts";
import { expectReachable, expectUnreachable, links, serve, type TestNode } from "../support/index.ts";
import { INTERNET, newCluster } from "./cluster.ts";
import { addPods, CONFLIST, conflist, FLANNEL, stockNode, TOOL, tool, toolJson } from "./support.ts";

const LEASES = "/var/lib/cni/networks/cbr0";

function probe(node: TestNode, ...args: string[]) {
  const report = toolJson(node, "probe", ...args);
  return { ...report, of: (kind: string) => report.results.filter((result) => result.kind === kind) };
}

/** What a pod has on the node while it lives. */
function traces(node: TestNode) {
  const veths = links(node).filter((link) => link.ifname.startsWith("veth"));
  return {
    veths: veths.map((link) => link.ifname),
    files: node.sh("grep -rl flannelette-probe /var/lib/cni || :; find /var/lib/cni -name '*flannelette-probe*'"),
    rules: node.sh("nft list ruleset | grep flannelette-probe || :"),
  };
}

const NO_TRACES = { veths: [], files: "", rules: "" };

/** ping's options for an IP packet of this size that may not be fragmented. */
function sized(address: string, size: number) {
  return ["-Mdo", `-s${size - (address.includes(":") ? 48 : 28)}`];
}

describe("a sound cluster", () => {
  test.for(["vxlan", "host-gw"] as const)("%s, dual stack: all replies, and nothing is left", async (backend) => {
    const { one, two } = await newCluster({ backend, dualStack: true, masquerades: false });
    addPods(one, 1);
    addPods(two, 1);
    const before = traces(one);
    const report = probe(one);
    const mtu = backend === "vxlan" ? 1430 : 1500;
    expect(report).toMatchObject({
      status: 0,
      config: CONFLIST,
      mtu,
      failures: 0,
      untried: [expect.stringContaining("Services")],
    });
    const [echoes, fromNode] = [report.results.slice(0, 6), report.results.slice(6)];
    expect(fromNode.map(({ kind, result }) => `${kind} ${result}`)).toEqual([
      "from-node ok",
      "from-node ok",
      "node-to-peer ok",
      "node-to-peer ok",
    ]);
    expect(echoes.map(({ kind, name, address, node }) => [kind, name, address, node])).toEqual([
      ["gateway", null, "10.244.1.1", null],
      ["gateway", null, "fd00:10:244:1::1", null],
      ["pod", "shop/pod1", "10.244.1.2", null],
      ["pod", "shop/pod1", "fd00:10:244:1::2", null],
      ["peer", "10.244.2.0/24", backend === "vxlan" ? "10.244.2.0" : "10.244.2.1", "172.30.0.2"],
      ["peer", "fd00:10:244:2::/64", backend === "vxlan" ? "fd00:10:244:2::" : "fd00:10:244:2::1", "fd00:30::2"],
    ]);
    for (const result of echoes) {
      expect(result).toMatchObject({ result: "ok", sent: 3, received: 3, largestPacket: mtu, note: null });
      expect(result.roundTripMs).toBeTypeOf("number");
    }
    expect(traces(one)).toEqual(before);
    expect(tool(one, "probe").stdout).toMatch(/^peer 10.244.2.0\/24 +10.244.2.[01] +172.30.0.2 +0% +[\d.]+ ms +ok$/m);
  });

  test("a host-gw peer with no pod is no failure, and no packet goes beyond it", async () => {
    const { one, two, world } = await newCluster({ backend: "host-gw", dualStack: true });
    world.sh(`nft 'table inet watch { chain in { type filter hook prerouting priority 0; iifname switch ether daddr 02:00:00:00:00:fe \
      icmp type echo-request counter; iifname switch ether daddr 02:00:00:00:00:fe icmpv6 type echo-request counter; }; }'`);
    const fine = { result: "ok", received: 3, largestPacket: 1500, note: expect.stringContaining("no pod yet") };
    expect(probe(one).of("peer")).toMatchObject([fine, fine]);
    expect(world.sh("nft list table inet watch").match(/packets \d+/g)).toEqual(["packets 0", "packets 0"]);

    two.ip("route del default", "route del ::/0");
    expect(probe(one).of("peer")).toMatchObject([fine, fine]);

    two.sh("iptables -A INPUT -p icmp -j DROP");
    const [unmeasured] = probe(one).of("peer");
    expect(unmeasured).toMatchObject({ result: "ok", largestPacket: null });
  });

  test("upstream's plugins can add and delete the pod, and what was not tried is said", async () => {
    const node = await stockNode();
    node.installUpstream("bridge", "host-local");
    const bridge = { type: "bridge", isGateway: true, ipam: { type: "host-local", subnet: "10.22.0.0/24" } };
    node.write(CONFLIST, JSON.stringify({ cniVersion: "1.0.0", name: "cbr0", plugins: [bridge, { type: "portmap" }] }));
    expect(probe(node)).toMatchObject({
      status: 0,
      results: [
        { kind: "gateway", address: "10.22.0.1", result: "ok" },
        { kind: "from-node", result: "ok" },
      ],
      untried: [expect.stringContaining("a local pod")],
    });
    expect(traces(node)).toEqual(NO_TRACES);
  });

  test("2,000 peers are all tried, and the table shows the one that fails", async () => {
    const { one, two } = await newCluster();
    one.writeSubnetEnv({ FLANNEL_NETWORK: "10.224.0.0/11", FLANNEL_SUBNET: "10.244.1.1/24" });
    const peers = Array.from({ length: 1999 }, (_, n) => `10.${224 + (n >> 8)}.${n & 255}.0`);
    one.ip(
      ...peers.map((peer) => `neighbour add ${peer} lladdr 02:00:00:00:01:02 dev flannel.1 nud permanent`),
      ...peers.map((peer) => `route add ${peer}/24 via ${peer} dev flannel.1 onlink`),
    );
    one.sh("iptables -t nat -F");
    two.ip(...peers.slice(0, -1).map((peer) => `address add ${peer} dev flannel.1`));
    const { status, stdout } = tool(one, "probe");
    expect(stdout).toContain("within 19 s");
    expect(stdout).toMatch(/^peer 10.231.206.0\/24 .* 100% +- +unreachable$/m);
    expect(stdout).toContain("and 1949 more peers without loss");
    expect(stdout).toContain("1 of 2005 targets failed");
    expect(status).toBe(1);
  });
});

describe("breaks that only packets show", () => {
  test.for(["vxlan", "host-gw"] as const)("a smaller MTU on the switch, under %s", async (backend) => {
    const { one, two, world } = await newCluster({ backend, dualStack: true });
    const [pod] = addPods(one, 1);
    if (backend === "vxlan") addPods(two, 1);
    world.ip("link set port2 mtu 1400");
    const report = probe(one);
    expect(report).toMatchObject({ status: 1, failures: 2 });
    for (const { result, received, largestPacket, address, node } of report.of("peer")) {
      expect({ result, received }).toEqual({ result: "large-packets-lost", received: 3 });
      const measured = backend === "vxlan" ? address : node;
      expectReachable(pod, measured, ...sized(measured, largestPacket));
      expectUnreachable(pod, measured, ...sized(measured, largestPacket + 1));
    }
  });

  test("a router's word that packets are too big is passed on", async () => {
    const { one } = await newCluster();
    one.ip("link set flannel.1 mtu 1300");
    const { stdout } = tool(one, "probe");
    expect(stdout).toContain("large packets are lost: 1300 bytes pass (a router answers that larger ones are too big)");
  });

  const dropOnSwitch = (match: string) =>
    `nft 'table bridge wall { chain through { type filter hook forward priority 0; ${match} drop; }; }'`;

  test.for([
    ["UDP is blocked on the way", "world", dropOnSwitch("udp dport 8472")],
    ["UDP is blocked at the peer", "two", "iptables -A INPUT -p udp --dport 8472 -j DROP"],
    ["the peer's VTEP has a new MAC", "two", "ip link set flannel.1 address 02:00:00:00:99:99"],
  ])("%s", async ([, place, damage]) => {
    const cluster = await newCluster();
    const [pod] = addPods(cluster.one, 1);
    addPods(cluster.two, 1);
    expectReachable(pod, "10.244.2.2");
    cluster[place].sh(damage);
    expectUnreachable(pod, "10.244.2.2");
    const report = probe(cluster.one);
    expect(report).toMatchObject({ status: 1, failures: 1 });
    expect(report.of("peer")).toMatchObject([{ result: "unreachable", node: "172.30.0.2", sent: 3, received: 0 }]);
  });

  test("a network that drops pods' addresses fails host-gw, although the peer's node replies", async () => {
    const { one, world } = await newCluster({ backend: "host-gw" });
    world.sh(dropOnSwitch("ip daddr 10.244.0.0/16"));
    const failure = { result: "unreachable", note: expect.stringContaining("its node replies") };
    expect(probe(one).of("peer")).toMatchObject([failure]);
  });

  test("an error from this node is not taken for that of a peer with no pod", async () => {
    const { one } = await newCluster({ backend: "host-gw" });
    one.ip("rule add to 10.244.2.0/24 unreachable");
    expect(probe(one).of("peer")).toMatchObject([{ result: "unreachable", note: "ICMP error: no route" }]);
  });

  test("a local pod that ignores ping is a failure only if no other replies", async () => {
    const node = await stockNode();
    const ignorePing = "echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all";
    addPods(node, 1)[0].sh(ignorePing);
    expect(probe(node)).toMatchObject({ status: 1, results: [{ result: "ok" }, { result: "unreachable" }, {}] });
    addPods(node, 1);
    expect(probe(node)).toMatchObject({ status: 0, results: [{}, { result: "silent" }, { result: "ok" }, {}] });
  });
});

test("--target tells a connection from a refusal and from silence", async () => {
  const { one, two, world } = await newCluster({ dualStack: true });
  await serve(addPods(two, 1)[0], 8080);
  one.sh("iptables -t nat -A PREROUTING -d 10.96.0.1 -p tcp --dport 443 -j DNAT --to 10.244.2.2:8080");
  world.sh("iptables -A INPUT -p tcp -j DROP");
  const targets = ["10.96.0.1:443", "[fd00:10:244:2::2]:8080", "10.244.2.2:81", `${INTERNET.v4}:80`];
  const report = probe(one, ...targets.flatMap((target) => ["--target", target]));
  expect(report.of("tcp").map(({ name }) => name)).toEqual(targets);
  expect(report.of("tcp").map(({ result }) => result)).toEqual(["ok", "ok", "refused", "unreachable"]);
  expect(report).toMatchObject({ status: 1, failures: 2 });
});

describe("the pod", () => {
  /** A probe that is waiting for a peer which never answers. */
  async function waitingProbe() {
    const { one, two } = await newCluster({ masquerades: false });
    two.ip("link set flannel.1 down");
    const child = one.start([TOOL, "probe"]);
    const exit = once(child, "exit");
    waitUntil("the probe has sent", () => one.sh("ip neighbour show dev cni0 2>/dev/null || :") !== "");
    return { node: one, child, exit };
  }

  test.for(["SIGINT", "SIGTERM", "SIGHUP"] as const)("is deleted after %s", async (signal) => {
    const { node, child, exit } = await waitingProbe();
    expect(traces(node).files).not.toBe("");
    const complaint = text(child.stderr);
    child.kill(signal);
    expect(await exit).toEqual([1, null]);
    expect(await complaint).toBe("error: interrupted\n");
    expect(traces(node)).toEqual(NO_TRACES);
  });

  test.for(["gc", "probe"])("of a killed probe loses its veth at once, and the rest to %s", async (command) => {
    const { node, child, exit } = await waitingProbe();
    child.kill("SIGKILL");
    await exit;
    waitUntil("its veth is gone", () => traces(node).veths.length === 0);
    expect(toolJson(node, "leases").leases).toMatchObject([{ state: "dead" }]);
    tool(node, command);
    expect(traces(node)).toEqual(NO_TRACES);
  });

  test("is deleted when a later plugin fails, whose error is passed on", async () => {
    const node = await stockNode();
    const list = JSON.parse(conflist());
    node.write(CONFLIST, JSON.stringify({ ...list, plugins: [...list.plugins, { type: "absent" }] }));
    expect(probe(node)).toMatchObject({ status: 1, error: expect.stringMatching(/could not add a pod.*"absent"/) });
    expect(node.list(LEASES)).toContain("last_reserved_ip.0");
    expect(traces(node)).toEqual(NO_TRACES);
    node.remove(FLANNEL);
    expect(probe(node).error).toContain('failed to find plugin "flannel"');
  });
});

test("progress is shown on a terminal, and nowhere else", async () => {
  const { one, two } = await newCluster();
  two.ip("link set flannel.1 down");
  const { stdout } = one.run(["script", "-qc", `${TOOL} probe`, "/dev/null"]);
  expect(stdout).toMatch(/small packets: 1 of 2 answered \(at most \d+ s more\)/);
  expect(stdout).toContain("\r\u001b[Kfrom a pod of");
  expect(tool(one, "probe").stderr).toBe("");
});
