// Broken nodes of a two-node cluster. Packets show each break, doctor names it, and its fix, run as printed, mends it.
import { describe, expect, test } from "vitest";
import { V4, V6, type Flanneld } from "../../testbed/flanneld.ts";
import { expectReachable, expectUnreachable, hostVeth, IPV4, needsKernel, serve } from "../support/index.ts";
import { INTERNET } from "./cluster.ts";
import { clusterWithPods, runFix, type Running } from "./fixes.ts";
import { CONFLIST, conflist, expectHealthy, expectProblem, expectWarning, TOOL, toolJson } from "./support.ts";

type Kind = "gateway" | "node" | "neighbour" | "to-peer" | "from-peer" | "outside";

/** The sender and the address of a real packet for each of the first pod's paths. */
function endsOf({ pods, remote }: Running, kind: Kind, family = V4) {
  const addresses = {
    gateway: family.podAddress(1, 1),
    node: family.nodeAddress(1),
    neighbour: family.podAddress(1, 3),
    "to-peer": family.podAddress(2, 2),
    "from-peer": family.podAddress(1, 2),
    outside: family === V4 ? INTERNET.v4 : INTERNET.v6,
  };
  return [kind === "from-peer" ? remote : pods[0], addresses[kind]] as const;
}

function verdictOn(report, kind: Kind, family = V4) {
  const own = family.podAddress(1, 2);
  return report.paths.find((path) => path.kind === kind && path[kind === "from-peer" ? "to" : "from"] === own)?.verdict;
}

interface Break {
  /** A script for the node, in which $veth is the first pod's port and `pod` runs a command inside that pod. */
  damage: string;
  cuts: Kind;
  /** A path that the damage leaves alone. */
  spares?: Kind;
  id: string;
  names: string[];
  cluster?: Partial<Flanneld>;
  family?: typeof V4;
}

const HOST_GW = { backend: "host-gw" } as const;
const IPV6 = { cluster: { dualStack: true }, family: V6 };
const POD = "shop/pod1 (10.244.1.2)";
const PEER = "172.30.0.2";

function wall(hook: string, rules: string) {
  return `nft 'table inet wall { chain ${hook} { type filter hook ${hook} priority 0; ${rules}; }; }'`;
}

// prettier-ignore
const BREAKS: Record<string, Record<string, Break>> = {
  "the bridge": {
    down: { damage: "ip link set cni0 down", cuts: "neighbour", id: "bridge-down", names: ["cni0", POD] },
    "without its address": { damage: "ip address flush dev cni0", cuts: "gateway", spares: "neighbour", id: "gateway-missing", names: ["10.244.1.1/24"] },
    "without its route": { damage: "ip route del 10.244.1.0/24", cuts: "to-peer", spares: "neighbour", id: "route-missing", names: ["10.244.1.0/24 dev cni0"] },
    deleted: { damage: "ip link del cni0", cuts: "gateway", id: "detached-pods", names: [POD, "gone"] },
    "with a port down": { damage: "ip link set $veth down", cuts: "gateway", id: "port-down", names: [POD] },
    "with a port blocked": { damage: "bridge link set dev $veth state 0", cuts: "gateway", id: "port-down", names: [POD] },
    "with a wrong neighbour": { damage: "ip neighbour replace 10.244.1.2 lladdr 02:00:00:00:00:99 dev cni0 nud permanent", cuts: "gateway", spares: "neighbour", id: "wrong-neighbour", names: [POD] },
  },
  "a pod": {
    "with its interface down": { damage: "pod ip link set eth0 down", cuts: "gateway", id: "pod-broken", names: [POD] },
    "without its address": { damage: "pod ip address flush dev eth0", cuts: "from-peer", id: "pod-broken", names: [POD] },
    "without its default route": { damage: "pod ip route del default", cuts: "outside", spares: "to-peer", id: "pod-broken", names: [POD, "no route"] },
  },
  "the firewall": {
    "closed to VXLAN": { damage: "iptables -P INPUT DROP; iptables -A INPUT -s 10.244.0.0/16 -j ACCEPT; iptables -A INPUT -p tcp --dport 22 -j ACCEPT", cuts: "to-peer", spares: "outside", id: "tunnel-blocked", names: ["UDP port 8472", "-P INPUT DROP", PEER] },
    "closed to outgoing VXLAN": { damage: wall("output", "udp dport { 4789, 8472 } drop"), cuts: "from-peer", id: "tunnel-blocked", names: ["UDP port 8472"] },
    "open only to the uplink": { damage: wall("forward", "ct state established accept; oifname eth0 accept; reject"), cuts: "to-peer", spares: "outside", id: "forward-drop", names: ["to other nodes", "chain forward of nftables table inet wall"] },
    "open only from the bridge": { damage: wall("forward", "ct state established accept; iifname cni0 accept; drop"), cuts: "from-peer", spares: "to-peer", id: "forward-drop", names: ["from other nodes"] },
    "open only within the bridge": { damage: wall("forward", "iifname cni0 oifname cni0 accept; drop"), cuts: "outside", spares: "neighbour", id: "forward-drop", names: ["to the outside"] },
    "with a REJECT beside a policy": { damage: "iptables -P FORWARD DROP; iptables -I FORWARD -j REJECT", cuts: "outside", id: "forward-drop", names: ['"-A FORWARD -j REJECT'] },
    "dropping early": { damage: "iptables-legacy -t raw -A PREROUTING -s 10.244.2.0/24 -j DROP", cuts: "to-peer", spares: "outside", id: "firewall-drop", names: ["iptables-legacy table raw"] },
    "closed to pods": { damage: "iptables -A INPUT -i cni0 -j DROP", cuts: "node", spares: "outside", id: "firewall-drop", names: ["to the gateway"] },
    "without flanneld's NAT": { damage: "iptables -t nat -F", cuts: "outside", spares: "to-peer", id: "no-masquerade", names: ["FLANNEL_IPMASQ=true", "restart flanneld"] },
    "without our NAT": { damage: "nft flush ruleset", cluster: { masquerades: false }, cuts: "outside", id: "no-masquerade", names: ["the plugin should", POD] },
  },
  "the overlay": {
    "without a peer's route": { damage: "ip route del 10.244.2.0/24", cuts: "to-peer", spares: "outside", id: "peer-broken", names: [PEER, "no route"] },
    "without a peer's neighbour entry": { damage: "ip neighbour del 10.244.2.0 dev flannel.1", cuts: "from-peer", id: "peer-broken", names: ["10.244.2.0/24", "neighbour"] },
    "without a peer's FDB entry": { damage: `bridge fdb del ${V4.mac(2)} dev flannel.1 self`, cuts: "to-peer", id: "peer-broken", names: ["FDB"] },
    "without an IPv6 peer's route": { ...IPV6, damage: "ip route del fd00:10:244:2::/64", cuts: "to-peer", id: "peer-broken", names: ["fd00:30::2"] },
  },
  routing: {
    "of the own subnet into the tunnel": { damage: "ip route prepend 10.244.1.0/24 dev flannel.1", cuts: "from-peer", spares: "neighbour", id: "wrong-route", names: ["10.244.1.0/24 dev flannel.1"] },
    "of the own subnet into the tunnel, with rp_filter": { damage: "sysctl -w net.ipv4.conf.all.rp_filter=1; ip route add 10.244.1.0/25 dev flannel.1", cuts: "gateway", id: "wrong-route", names: ["10.244.1.0/25"] },
    "of a peer's own address into the bridge": { damage: `ip route add ${PEER} dev cni0`, cuts: "to-peer", spares: "outside", id: "wrong-route", names: [PEER, "cni0"] },
    "into a blackhole": { damage: "ip route add blackhole 10.244.2.0/25", cuts: "to-peer", id: "wrong-route", names: ["blackhole 10.244.2.0/25"] },
    "by a VPN's rule": { damage: "ip route add default via 172.30.0.254 table 52; ip rule add priority 5270 to 10.244.0.0/16 lookup 52", cuts: "to-peer", id: "wrong-route", names: ["5270", "table 52"] },
    "by a rule that refuses": { damage: "ip rule add priority 100 from 10.244.1.0/24 to 203.0.113.0/24 prohibit", cuts: "outside", spares: "to-peer", id: "wrong-route", names: ["100: from 10.244.1.0/24"] },
    "of host-gw into a blackhole": { cluster: HOST_GW, damage: "ip route add blackhole 10.244.2.2/32", cuts: "to-peer", id: "wrong-route", names: [PEER] },
    "switched off": { damage: "sysctl -w net.ipv4.ip_forward=0", cuts: "outside", spares: "gateway", id: "forwarding-off", names: ["net.ipv4.ip_forward"] },
    "switched off for the tunnel": { damage: "sysctl -w net.ipv4.conf.flannel/1.forwarding=0", cuts: "to-peer", spares: "outside", id: "forwarding-off", names: ["flannel/1"] },
    "switched off for IPv6": { ...IPV6, damage: "sysctl -w net.ipv6.conf.all.forwarding=0", cuts: "outside", id: "forwarding-off", names: ["IPv6"] },
  },
};

describe.for(Object.entries(BREAKS))("%s", ([, breaks]) => {
  test.for(Object.entries(breaks))("%s", async ([, { damage, cuts, spares, id, names, cluster, family }], { skip }) => {
    const running = await clusterWithPods(cluster);
    const { one, pods } = running;
    if (id === "forward-drop") needsKernel(one, skip, "br_netfilter");
    const helpers = `veth=$1 netns=$2; pod() { nsenter --net=$netns "$@"; }`;
    one.sh(`${helpers}; ${damage}`, hostVeth(one, pods[0]).ifname, pods[0].netns);
    expectUnreachable(...endsOf(running, cuts, family));
    if (spares) expectReachable(...endsOf(running, spares, family));

    const { fix, repairable } = expectProblem(one, id, names);
    const report = toolJson(one, "doctor");
    expect(verdictOn(report, cuts, family)).toBe("cut");
    if (spares) expect(verdictOn(report, spares, family)).toBe("open");
    if (fix === "flannelette repair") expect(repairable).toBe(true);

    runFix(running, fix);
    // A pod that is made anew gets the next address.
    expectReachable(...(id === "pod-broken" ? endsOf(running, "outside") : endsOf(running, cuts, family)));
    expectHealthy(one);
  });
});

test("a host that closes its ports to pods is within reach only while it answers pings", async () => {
  const running = await clusterWithPods();
  running.one.sh(wall("input", "iifname cni0 meta l4proto tcp ct state new drop"));
  expectHealthy(running.one);
  running.one.sh("echo 1 >/proc/sys/net/ipv4/icmp_echo_ignore_all");
  expectUnreachable(...endsOf(running, "gateway"));
  expectProblem(running.one, "firewall-drop", ["to the gateway"]);
});

test("masquerade that is defeated by notrack is not blamed on flanneld", async () => {
  const running = await clusterWithPods();
  running.one.sh("iptables -t raw -A PREROUTING -s 10.244.0.0/16 -j CT --notrack");
  expectUnreachable(...endsOf(running, "outside"));
  expect(expectProblem(running.one, "no-masquerade", ["NOTRACK"]).fix).not.toContain("flanneld");
});

test("an uplink that has lost its IPv6 address, but not its routes", async () => {
  const running = await clusterWithPods({ dualStack: true, ...HOST_GW });
  const { one, world, two } = running;
  one.ip("address del fd00:30::1/64 dev eth0", "route replace fd00:30::/64 dev eth0");
  for (const other of [world, two]) other.sh("ip -6 neighbour flush all");
  for (const kind of ["outside", "to-peer"] as const) {
    expectUnreachable(...endsOf(running, kind, V6));
    expect(verdictOn(toolJson(one, "doctor"), kind, V6)).toBe("cut");
  }
  expectProblem(one, "link-unusable", ["no IPv6 address", "eth0"]);
  one.ip("address add fd00:30::1/64 dev eth0 nodad");
  expectHealthy(one);
});

test.for([
  ["set down", "ip link set flannel.1 down", "tunnel-broken"],
  ["set down and up", "ip link set flannel.1 down; sleep 0.2; ip link set flannel.1 up", "peer-broken"],
])("the tunnel %s, which drops its routes", async ([, damage, id]) => {
  const running = await clusterWithPods();
  running.one.sh(damage);
  expectUnreachable(...endsOf(running, "to-peer"));
  const { status, findings } = toolJson(running.one, "doctor");
  expect(status).toBe(1);
  expect(findings[0].id).toBe(id);
  expect(JSON.stringify(findings)).toContain(PEER);
  runFix(running, findings[0].fix);
  expectReachable(...endsOf(running, "to-peer"));
});

test("host-gw with no trace of a peer may be a cluster of one", async () => {
  const running = await clusterWithPods({ backend: "host-gw" });
  running.one.ip("route del 10.244.2.0/24");
  expectUnreachable(...endsOf(running, "to-peer"));
  runFix(running, expectWarning(running.one, "no-overlay", ["no other node is known", "restart flanneld"]).fix);
  expectReachable(...endsOf(running, "to-peer"));
});

test("both nodes have announced one address, as under Vagrant", async () => {
  const running = await clusterWithPods();
  const { one } = running;
  await serve(one, 6443);
  one.sh(`ip link add nat type veth; ip address add 10.0.2.15/24 dev nat; ip link set nat up
    bridge fdb replace ${V4.mac(2)} dev flannel.1 dst 10.0.2.15 self permanent`);
  expectUnreachable(...endsOf(running, "to-peer"));
  expectProblem(one, "duplicate-node-address", ["10.0.2.15", "--iface"]);
});

test("the node's address has changed under the tunnel", async () => {
  const running = await clusterWithPods();
  const { one } = running;
  one.ip("address flush dev eth0", "address add 172.30.0.9/24 dev eth0", "route add default via 172.30.0.254");
  expectUnreachable(...endsOf(running, "to-peer"));
  expectProblem(one, "tunnel-broken", ["172.30.0.1", "172.30.0.9"]);
});

test.for([
  ["vxlan", 1450],
  ["host-gw", 1500],
] as const)("an uplink too small for %s", async ([backend, mtu]) => {
  const running = await clusterWithPods({ backend });
  const large = [...endsOf(running, "from-peer"), "-Mdo", `-s${mtu - 28}`] as const;
  running.one.ip("link set eth0 mtu 1400");
  expectReachable(...endsOf(running, "from-peer"));
  expectUnreachable(...large);
  runFix(running, expectProblem(running.one, "mtu-mismatch", ["1400", String(mtu)]).fix);
  expectReachable(...large);
});

test("a port without hairpin cuts a pod off from its own Service", async ({ skip }) => {
  const running = await clusterWithPods();
  const { one, pods } = running;
  needsKernel(one, skip, "br_netfilter");
  one.sh(`iptables -t nat -A PREROUTING -d 10.96.0.10 -j DNAT --to 10.244.1.2
    iptables -t nat -I POSTROUTING -s 10.244.1.2 -d 10.244.1.2 -j MASQUERADE`);
  expectReachable(pods[0], "10.96.0.10");
  one.sh(`bridge link set dev ${hostVeth(one, pods[0]).ifname} hairpin off`);
  expectUnreachable(pods[0], "10.96.0.10");
  runFix(running, expectProblem(one, "port-options", [POD, "hairpin"]).fix);
  expectReachable(pods[0], "10.96.0.10");
});

test.for([
  ["the whole pod network", "vxlan", "10.244.0.1/16", "10.244.1.0"],
  ["the whole pod network", "host-gw", "10.244.0.1/16", "10.244.2.0/24 via 172.30.0.2"],
  ["another node's subnet", "vxlan", "10.244.2.1/24", "10.244.2.0/24 via 10.244.2.0"],
] as const)("subnet.env gives %s, under %s", async ([what, backend, subnet, contradiction]) => {
  const running = await clusterWithPods({ backend }, 0);
  running.one.writeSubnetEnv({ ...IPV4, FLANNEL_SUBNET: subnet });
  const { fix } = expectProblem(running.one, "subnet-conflict", [what, contradiction]);
  const pod = running.addPod();
  expectUnreachable(pod, V4.podAddress(2, subnet.endsWith("16") ? 9 : 3));
  running.deletePod(pod);
  runFix(running, fix);
  expectReachable(running.addPod(), V4.podAddress(2, 2));
});

test("a config that gives pods no default route", async () => {
  const running = await clusterWithPods({}, 0);
  const { one } = running;
  one.write(CONFLIST, conflist({ isDefaultGateway: undefined }));
  expectWarning(one, "no-pod-default-route", ["no default route", "delegate.isDefaultGateway"]);
  expectUnreachable(running.addPod(), INTERNET.v4);
  expectProblem(one, "no-pod-default-route", ["shop/pod1"]);
});

test("a host without a default route may be meant to be shut in", async () => {
  const running = await clusterWithPods();
  running.one.ip("route del default");
  expectUnreachable(...endsOf(running, "outside"));
  expectWarning(running.one, "no-default-route");
});

test("of many peers, only the one that a rule names is cut", async () => {
  const { one } = await clusterWithPods();
  one.ip(
    ...[3, 4, 5, 6].flatMap((n) => [
      `neighbour add 10.244.${n}.0 lladdr ${V4.mac(n)} dev flannel.1 nud permanent`,
      `route add 10.244.${n}.0/24 via 10.244.${n}.0 dev flannel.1 onlink`,
    ]),
  );
  one.sh(`for n in 3 4 5 6; do bridge fdb add 02:00:00:00:01:0$n dev flannel.1 dst 172.30.0.$n self permanent; done
    nft 'table ip wall { set banned { type ipv4_addr; elements = { 172.30.0.5 }; }
      chain input { type filter hook input priority 0; ip saddr @banned drop; }; }'`);
  expectProblem(one, "tunnel-blocked", ["172.30.0.5"]);
  const cut = toolJson(one, "doctor").paths.filter((path) => path.verdict !== "open");
  expect(cut).toMatchObject([{ to: "10.244.5.0/24" }, { from: "10.244.5.0/24" }, { to: "10.244.5.0/24" }]);
});

test("a rule that cannot be judged is quoted, and is no finding", async () => {
  const { one } = await clusterWithPods();
  one.sh("iptables -I FORWARD -o eth0 -m statistic --mode random --probability 0.5 -j DROP");
  expectHealthy(one);
  expect(verdictOn(toolJson(one, "doctor"), "outside")).toBe("unknown");
  expect(one.must([TOOL, "doctor"])).toMatch(
    /firewall +not checked.*cannot judge.*statistic[^]*no problems found, but 2 paths/,
  );
});
