import { describe, expect, test } from "vitest";
import { answer, expectAnswers, firewallLines, hostPortState, publish, tcp, udp } from "../support/host-ports.ts";
import {
  cnitool,
  DUAL_STACK,
  expectReachable,
  expectUnreachable,
  FIREWALLS,
  flushChain,
  flushFirewall,
  hostVeth,
  leases,
  link,
  nftObjects,
  portChainOf,
  saveFirewall,
  STOCK_CONFIG,
  type Pod,
  type TestNode,
} from "../support/index.ts";
import { EGRESS_LIMIT, ifbNames } from "../support/shaping.ts";
import { INTERNET, newCluster } from "./cluster.ts";
import { addPods, CONFLIST, conflist, everything, idsOf, stockNode, TOOL, tool, toolJson } from "./support.ts";

const POD = { v4: "10.244.1.2", v6: "fd00:10:244:1::2" };

/** What `everything` leaves out, and repair could change. */
function wholeState(node: TestNode) {
  return everything(node) + node.sh("ip -d -j link | sed 's/\"[a-z_]*timer\":[ 0-9.]*//g'; ip route; ip -6 route");
}

function expectNothingToRepair(node: TestNode) {
  const before = wholeState(node);
  const report = toolJson(node, "repair");
  expect(report).toMatchObject({ changes: [], failures: [] });
  expect(wholeState(node)).toBe(before);
  return report;
}

/** doctor names the break, a dry run only tells what the real one then does, and a second one finds nothing. */
function expectMended(node: TestNode, finding: string | undefined, changes: string[]) {
  if (finding !== undefined) {
    expect(toolJson(node, "doctor").findings).toContainEqual(
      expect.objectContaining({ id: finding, repairable: true }),
    );
  }
  const before = wholeState(node);
  const planned = toolJson(node, "repair", "--dry-run");
  expect(wholeState(node)).toBe(before);
  const report = toolJson(node, "repair");
  expect(report).toMatchObject({ status: 0, failures: [], findings: [], changes: planned.changes });
  expect([...new Set(report.changes.map(({ action, kind }) => `${action} ${kind}`))]).toEqual(changes);
  expectNothingToRepair(node);
}

/** A runtime's ADD, which also fills libcni's cache. */
function start(node: TestNode, capabilities = {}, pod = node.pod()) {
  cnitool(node, "add", "cbr0", pod, { capabilities });
  return pod;
}

/** A pod as upstream's bridge and host-local leave it, on flannel's network. */
function addUpstreamPod(node: TestNode, options = {}) {
  node.installUpstream("bridge", "host-local");
  const pod = node.pod();
  const ipam = { type: "host-local", subnet: "10.244.1.0/24" };
  const config = { cniVersion: "0.3.1", name: "cbr0", type: "bridge", mtu: 1450, ...STOCK_CONFIG.delegate, ipam };
  node.add(pod, { ...config, ...options }, { from: "/opt/cni/bin", tools: true });
  return { pod, config: { ...config, ...options } };
}

const vethOf = (node: TestNode, pod: Pod) => hostVeth(node, pod).ifname;
const portSettings = (node: TestNode, pod: Pod) => link(node, vethOf(node, pod)).linkinfo.info_slave_data;

describe("the bridge", () => {
  test.for<[string, string, string[]]>([
    ["ip link del cni0", "detached-pods", ["restore bridge", "restore port", "restore gateway"]],
    ["ip link del cni0; ip link add cni0 up type bridge", "detached-pods", ["restore port", "restore gateway"]],
    ["ip link set cni0 down", "bridge-down", ["restore bridge", "restore gateway"]],
    ["ip address flush dev cni0", "gateway-missing", ["restore gateway"]],
    ["ip route del 10.244.1.0/24; ip route del fd00:10:244:1::/64", "route-missing", ["restore route"]],
    ["ip link set $1 nomaster", "detached-pods", ["restore port"]],
    ["ip link set $1 down", "port-down", ["restore port"]],
    [
      "cd /proc/sys/net; echo 0 | tee ipv4/ip_forward ipv6/conf/all/forwarding",
      "forwarding-off",
      ["restore forwarding"],
    ],
  ])("%s", async ([damage, finding, changes]) => {
    const { one, two } = await newCluster({ dualStack: true });
    const [pod] = addPods(one, 2);
    const [remote] = addPods(two, 1);
    // From now on the pod remembers its gateway's MAC, and would not ask again for minutes.
    pod.sh("for family in ipv4 ipv6; do echo 600000 >/proc/sys/net/$family/neigh/eth0/base_reachable_time_ms; done");
    expectReachable(pod, "10.244.2.2");
    expectReachable(pod, "fd00:10:244:2::2");
    one.sh(`${damage}; ip neighbour flush dev cni0 2>/dev/null || :`, vethOf(one, pod));
    expectUnreachable(remote, POD.v4);
    expectMended(one, finding, changes);
    const remembered = JSON.parse(pod.must(["ip", "-j", "neighbour"])).filter(({ dst }) => /[.:]1$/.test(dst));
    for (const { lladdr } of remembered) expect(lladdr).toBe(link(one, "cni0").address);
    for (const address of Object.values(POD)) expectReachable(remote, address);
    expect(portSettings(one, pod).hairpin).toBe(true);
  });

  test("a port gets back the hairpin mode and isolation that its pod was added with", async () => {
    const { one } = await newCluster();
    const [first, second] = addPods(one, 2);
    for (const pod of [first, second]) one.sh("bridge link set dev $1 isolated on", vethOf(one, pod));
    one.sh("bridge link set dev $1 hairpin off", vethOf(one, first));
    expectUnreachable(second, POD.v4);
    expect(tool(one, "repair", "--dry-run").stdout).toContain(
      `would restore port ${vethOf(one, first)} of shop/pod1 (${POD.v4}) (hairpin off)`,
    );
    expectMended(one, "port-options", ["restore port"]);
    expectReachable(second, POD.v4);
    expect(portSettings(one, first)).toMatchObject({ hairpin: true, isolated: false });

    one.write(CONFLIST, conflist({ hairpinMode: false }));
    expect(expectNothingToRepair(one).findings.filter((finding) => finding.repairable)).toEqual([]);
  });

  test("it is made promiscuous again if the config asks for that", async () => {
    const { one } = await newCluster();
    one.write(CONFLIST, conflist({ hairpinMode: false, promiscMode: true }));
    start(one);
    one.ip("link set cni0 promisc off");
    expectMended(one, "port-options", ["restore bridge"]);
    expect(link(one, "cni0").flags).toContain("PROMISC");
  });

  test("upstream's pod is taken back by its lease, and a veth that nothing proves ours is left alone", async () => {
    const { one, two } = await newCluster();
    const { pod } = addUpstreamPod(one);
    const [remote] = addPods(two, 1);
    const stranger = one.pod();
    one.ip(`link add vethstranger up type veth peer name eth0 netns ${stranger.name}`, "link del cni0");
    stranger.ip("address add 10.88.0.2/16 dev eth0", "link set eth0 up");
    expectUnreachable(remote, POD.v4);
    expectMended(one, "detached-pods", ["restore bridge", "restore port", "restore gateway"]);
    expectReachable(remote, POD.v4);
    expect(portSettings(one, pod).hairpin).toBe(true);
    expect(link(one, "vethstranger").master).toBeUndefined();
  });
});

describe("rules", () => {
  /** The plugin masquerades, and flanneld's rules are out of the way of a flush. */
  const masquerading = (options = {}) => newCluster({ masquerades: false, firewall: "iptables-legacy", ...options });

  test.for(["nft flush ruleset", `nft delete element ip flannelette pods-10.244.1.0/24 { ${POD.v4} }`])(
    "masquerade after %s",
    async (damage) => {
      const { one } = await masquerading({ dualStack: true });
      const [pod] = addPods(one, 2);
      one.sh(damage);
      expectUnreachable(pod, INTERNET.v4);
      expectMended(one, "no-masquerade", ["restore masquerade"]);
      for (const address of Object.values(INTERNET)) expectReachable(pod, address);
    },
  );

  test("masquerade through iptables, of our pod and of upstream's, whose own DEL then removes it", async () => {
    const { one } = await masquerading();
    const delegate = { ...STOCK_CONFIG.delegate, ipMasqBackend: "iptables" };
    const ours = one.pod();
    one.write(CONFLIST, conflist(delegate));
    one.add(ours, { ...STOCK_CONFIG, delegate }, { tools: true });
    const theirs = addUpstreamPod(one, { ipMasq: true });
    expectNothingToRepair(one);
    one.sh("iptables -t nat -F");
    expectUnreachable(theirs.pod, INTERNET.v4);
    expectMended(one, "no-masquerade", ["restore masquerade"]);
    for (const pod of [ours, theirs.pod]) expectReachable(pod, INTERNET.v4);
    one.del(theirs.pod, theirs.config, { from: "/opt/cni/bin", tools: true });
    expect(one.sh("iptables -t nat -S")).not.toContain(theirs.pod.id);
  });

  test("the MAC spoof check", async () => {
    const { one } = await masquerading({ masquerades: true });
    one.write(CONFLIST, conflist({ macspoofchk: true }));
    const pod = start(one);
    const mac = link(pod, "eth0").address;
    one.sh("nft flush ruleset");
    pod.ip("link set eth0 address 02:00:00:00:00:99");
    expectReachable(pod, "10.244.1.1");
    expect(toolJson(one, "repair").changes).toMatchObject([{ action: "restore", kind: "spoof-check" }]);
    expectUnreachable(pod, "10.244.1.1");
    pod.ip(`link set eth0 address ${mac}`);
    expectReachable(pod, "10.244.1.1");
    expectNothingToRepair(one);
  });

  const PORT = "tcp 172.30.0.1 8080";
  const WITH_PORT = { portMappings: [tcp(8080)] };

  test.for([
    ["our", "our", "nft flush ruleset"],
    ["upstream's", "upstream's", "iptables -t nat -F"],
    ["upstream's", "our", "iptables -t nat -F"],
  ])("a host port of %s portmap, with %s installed now, after %s", async ([maker, installed, damage]) => {
    const { one, world } = await masquerading({ masquerades: true });
    if (maker === "our") one.installOurs("portmap");
    const pod = start(one, WITH_PORT);
    if (installed === "our") one.installOurs("portmap");
    await answer(pod, "web");
    expectNothingToRepair(one);
    one.sh(damage);
    expectAnswers(world, { [PORT]: "refused" });
    expectMended(one, "host-port-lost", ["restore host-port"]);
    expectAnswers(world, { [PORT]: "web" });
    cnitool(one, "del", "cbr0", pod, { capabilities: WITH_PORT });
    expectAnswers(world, { [PORT]: "refused" });
  });

  test("a host port answers on 127.0.0.1 again after the bridge was deleted", async () => {
    const { one } = await newCluster();
    one.installOurs("portmap");
    await answer(start(one, WITH_PORT), "web");
    one.sh("ip link del cni0");
    expectMended(one, "detached-pods", ["restore bridge", "restore port", "restore gateway", "restore host-port"]);
    expectAnswers(one, { "tcp 127.0.0.1 8080": "web" });
    expect(one.sh("cd /proc/sys/net/ipv4/conf; grep -l 1 */route_localnet").trim()).toBe("cni0/route_localnet");
  });

  test.for(["with its lease", "without a lease"])(
    "upstream's rule of a dead pod %s hides a live pod's port",
    async (kind) => {
      const { one, world } = await newCluster();
      const dead = start(one, WITH_PORT);
      await answer(start(one, WITH_PORT), "web");
      one.vanish(dead);
      if (kind === "without a lease") one.remove(`/var/lib/cni/networks/cbr0/${POD.v4}`);
      expectAnswers(world, { [PORT]: "silence" });
      expectMended(one, "host-port-hidden", [
        ...(kind === "with its lease" ? ["remove lease"] : []),
        "remove host-port",
      ]);
      expectAnswers(world, { [PORT]: "web" });
    },
  );

  test.for(["ours", "upstream's"])(
    "a dead pod's lease, masquerade, host port and ifb, with %s chained",
    async (kind) => {
      const { one } = await masquerading();
      if (kind === "ours") one.installOurs("portmap", "bandwidth");
      else one.installUpstream("bandwidth");
      const list = JSON.parse(conflist());
      list.plugins.push({ type: "bandwidth", capabilities: { bandwidth: true } });
      one.write(CONFLIST, JSON.stringify(list));
      const live = start(one, { portMappings: [tcp(8081)], bandwidth: EGRESS_LIMIT });
      const belongings = () => ({
        leases: leases(one),
        ifbs: ifbNames(one),
        ports: [...hostPortState(one), one.sh("iptables -t nat -S | grep CNI-DN || :")],
        masqueraded: one.sh("iptables -t nat -S POSTROUTING | grep -e '-s 10'"),
      });
      const before = belongings();
      one.vanish(start(one, { ...WITH_PORT, bandwidth: EGRESS_LIMIT }));
      expectMended(one, "stray-ifbs", ["remove lease", "remove masquerade", "remove host-port", "remove ifb"]);
      expect(belongings()).toEqual(before);
      expectReachable(live, INTERNET.v4);
    },
  );
});

describe.for(FIREWALLS)("on a host with %s", (firewall) => {
  /** A dual-stack node with two pods that are masqueraded and have host ports. The tool sees the PATH that the plugins see. */
  async function busyNode() {
    const node = await stockNode({ subnet: { ...DUAL_STACK, FLANNEL_IPMASQ: false }, firewall });
    node.installOurs("portmap");
    const pods = node.pods(2);
    const configs = pods.map((pod, n) => publish(node, pod, [tcp(8080 + n), udp(5353 + n, "127.0.0.1")]));
    const run = (...args: string[]) =>
      JSON.parse(node.run([TOOL, ...args, "--json"], { env: { PATH: node.pluginsPath } }).stdout);
    const rules = () => firewallLines(node).sort();
    const repairable = () => run("doctor").findings.filter((finding) => finding.repairable);
    const expectMendedTo = (sound: string[], changes: string[]) => {
      const report = run("repair");
      expect(report.failures).toEqual([]);
      expect([...new Set(report.changes.map(({ action, kind }) => `${action} ${kind}`))].sort()).toEqual(changes);
      expect(rules()).toEqual(sound);
      expect([run("repair").changes, repairable()]).toEqual([[], []]);
    };
    return { node, pods, configs, rules, repairable, expectMendedTo };
  }

  test("a sound node needs nothing, and a flushed one gets every rule back", async () => {
    const { node, rules, repairable, expectMendedTo } = await busyNode();
    const sound = rules();
    expectMendedTo(sound, []);
    flushFirewall(node);
    expect(idsOf({ findings: repairable() })).toEqual(expect.arrayContaining(["host-port-lost", "no-masquerade"]));
    expectMendedTo(sound, ["restore host-port", "restore masquerade"]);
  });

  test("the rules of a deleted pod go again after a reload", async () => {
    const { node, pods, configs, rules, repairable, expectMendedTo } = await busyNode();
    const load = saveFirewall(node, firewall);
    node.del(pods[1], configs[1]);
    node.del(pods[1], STOCK_CONFIG);
    // iptables spells rules otherwise when it loads them, and declares chains that we do not need.
    saveFirewall(node, firewall)();
    const sound = rules();
    load();
    expect(idsOf({ findings: repairable() })).toContain("stale-host-ports");
    expectMendedTo(sound, ["remove host-port", "remove masquerade"]);
  });

  test("single chains that were flushed are filled again", async () => {
    const { node, pods, rules, expectMendedTo } = await busyNode();
    const sound = rules();
    for (const chain of ["OUTPUT", "CNI-HOSTPORT-DNAT", "CNI-HOSTPORT-SETMARK", portChainOf(pods[0])]) {
      flushChain(node, firewall, chain);
      expectMendedTo(sound, ["restore host-port"]);
    }
    node.sh(firewall === "nftables" ? "nft flush chain ip flannelette mangle-prerouting" : `${firewall} -t mangle -F`);
    expectMendedTo(sound, ["restore host-port"]);
  });
});

describe("what is not ours", () => {
  test("a node that has never had a pod is left as it is", async () => {
    const node = await stockNode();
    expectNothingToRepair(node);
    expect(tool(node, "repair").stdout).toContain("nothing to repair");
  });

  test.for([
    ["iptables -I FORWARD -j REJECT", "firewall-drop|forward-drop"],
    ["ip route replace 10.244.1.0/24 dev flannel.1", "route"],
    ["ip link set flannel.1 down", "overlay|tunnel|peer"],
  ])("after %s it changes nothing, and prints the fix", async ([damage, id]) => {
    const { one } = await newCluster();
    addPods(one, 1);
    one.sh(damage);
    const report = expectNothingToRepair(one);
    expect(report.status).toBe(1);
    expect(idsOf(report).join()).toMatch(new RegExp(id));
    expect(tool(one, "repair").stdout).toContain(report.findings[0].fix);
  });

  test("a step that fails is reported, and the others are still taken", async () => {
    const { one } = await newCluster({ masquerades: false, firewall: "iptables-legacy" });
    const PATH = one.useFirewall("iptables-legacy");
    const [pod] = addPods(one, 1);
    one.sh("iptables-legacy -t nat -F; ip link set $1 down", vethOf(one, pod));
    one.write("/run/alternatives/iptables-legacy-restore", "#!/bin/sh\necho out of order >&2; exit 3\n", 0o755);
    const { status, stdout } = one.run([TOOL, "repair"], { env: { PATH } });
    expect(stdout).toMatch(/^restored port .*\ncould not restore masquerade of .*out of order/);
    expect(status).toBe(1);
  });
});

describe("beside running calls", () => {
  /** Adds and deletes pods until `work` has ended. Every call has to succeed. */
  async function duringChurn(node: TestNode, work: () => Promise<void>) {
    let isOver = false;
    const workers = node.pods(3).map(async (pod, worker) => {
      for (let round = 0; !isOver; round++) {
        for (const verb of ["ADD", "DEL"]) {
          const reply = await node.cniAsync(verb, pod, STOCK_CONFIG, { id: `churn-${worker}-${round}` });
          expect(reply.error).toBeUndefined();
        }
      }
    });
    await Promise.all([work().finally(() => (isOver = true)), ...workers]);
  }

  const repairAsync = async (node: TestNode) => JSON.parse((await node.runAsync([TOOL, "repair", "--json"])).stdout);

  test("it takes no call for damage, mends the real damage, and leaves nothing of the pods that came and went", async () => {
    const { one } = await newCluster({ masquerades: false, firewall: "iptables-legacy" });
    const [pod] = addPods(one, 1);
    const veth = vethOf(one, pod);
    await duringChurn(one, async () => {
      for (let round = 0; round < 5; round++) {
        expect(await repairAsync(one)).toMatchObject({ changes: [], failures: [] });
        await one.runAsync(["sh", "-c", `ip link set ${veth} nomaster; nft flush ruleset`]);
        const { changes, failures } = await repairAsync(one);
        expect(failures).toEqual([]);
        expect(changes).toContainEqual(expect.objectContaining({ kind: "port" }));
        expect(changes.filter(({ subject }) => !subject.includes(POD.v4))).toEqual([]);
      }
    });
    expectReachable(pod, INTERNET.v4);
    expect(toolJson(one, "leases").leases).toHaveLength(1);
    expect(nftObjects(one, "set").flatMap((set) => set.elem)).toHaveLength(1);
    expectNothingToRepair(one);
  });
});
