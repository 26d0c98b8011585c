// Damage that lets a connection's first packet and its reply through, and stops what comes before or after them.
import { expect, test } from "vitest";
import type { ProxyMode } from "../kube-proxy.ts";
import { idsOf, toolJson } from "../support.ts";
import { newRig, type Rig } from "./rig.ts";

const [POD, OTHER] = ["fd00:10:244:1::2", "fd00:10:244:1::3"];
const NEAR_DNS = `service ${POD} kube-system/near-dns`;

async function dualStackRig(mode: ProxyMode = "nftables", backend: "host-gw" | "vxlan" = "host-gw") {
  const rig = await newRig({ backend, dualStack: true, masquerades: true, firewall: "iptables-nft" });
  await rig.addKubernetes(mode);
  return rig;
}

/** doctor must agree with the packets on every path, and the named paths must behave as given when each is tried alone. */
async function expectPaths(rig: Rig, damage: string, passing: Record<string, boolean>) {
  rig.one.sh(damage);
  const { report, results, disagreements } = await rig.compare();
  expect.soft(disagreements, damage).toEqual([]);
  expect.soft(report.status, damage).toBe(Object.values(passing).includes(false) ? 1 : 0);
  for (const [name, passes] of Object.entries(passing)) {
    expect.soft(await rig.passesAlone(name), `${name} after ${damage}`).toBe(passes);
    expect.soft(results.find((path) => path.name === name)?.verdict === "open", name).toBe(passes);
  }
  return report;
}

const wall = (hook: string, rules: string) =>
  `nft 'table inet wall; delete table inet wall; table inet wall { chain wall { type filter hook ${hook} priority 0; ${rules}; }; }'`;

test("the host must find the pod behind a Service", async () => {
  const rig = await dualStackRig("nftables", "vxlan");
  const passing = { [NEAR_DNS]: false, [`neighbour ${POD} ${OTHER}`]: true };
  await expectPaths(rig, wall("input", `ip6 saddr ${OTHER} drop`), passing);
  await expectPaths(rig, wall("prerouting", "meta nfproto ipv6 fib daddr type local drop"), passing);
});

test("whoever speaks first must find the other's MAC", async () => {
  const rig = await dualStackRig();
  await expectPaths(rig, wall("prerouting", 'iifname "cni0" ip6 daddr ff00::/8 drop'), {
    [`from-node ${POD}`]: true,
    [`gateway ${POD} fd00:10:244:1::1`]: false,
    [`from-peer fd00:10:244:2::/64 ${POD}`]: false,
  });
  await expectPaths(rig, wall("forward", `ip6 saddr ${OTHER} meta l4proto ipv6-icmp drop`), { [NEAR_DNS]: false });
  await expectPaths(rig, wall("forward", `ip6 daddr ${OTHER} meta l4proto ipv6-icmp drop`), {
    [`neighbour ${POD} ${OTHER}`]: true,
    [`neighbour ${OTHER} ${POD}`]: false,
  });
});

test("the host answers ARP for a pod's address that it holds too", async () => {
  const rig = await dualStackRig();
  const [there, back] = ["neighbour 10.244.1.2 10.244.1.3", "neighbour 10.244.1.3 10.244.1.2"];
  await expectPaths(rig, "ip address add 10.244.1.3 dev lo", { [there]: false, [back]: true });
  await expectPaths(rig, "echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore", {
    [there]: true,
    "from-node 10.244.1.3": false,
  });
});

test("the caller's later packets must pass too, with the connection's NAT", async () => {
  const rig = await dualStackRig();
  await expectPaths(rig, wall("input", "tcp dport 6443 ct state established reject"), {
    [`node-port ${POD} 6443/tcp`]: false,
    "service 10.244.1.2 default/kubernetes": false,
  });
  await expectPaths(rig, wall("forward", `ip6 daddr ${OTHER} tcp dport 8080 tcp flags & (syn | ack) == ack drop`), {
    [NEAR_DNS]: false,
    [`neighbour ${OTHER} ${POD}`]: true,
  });
});

test("conntrack refuses the acknowledgement of an untracked reply", async () => {
  const rig = await dualStackRig("iptables-nft");
  await expectPaths(rig, "iptables-nft -t raw -I PREROUTING -s 10.244.1.3 -j CT --notrack", {
    "from-peer 10.244.2.0/24 10.244.1.3": false,
  });
});

test("a drop does not hide that the node has lost its address", async () => {
  const rig = await dualStackRig();
  const damage = `ip address del 172.30.0.1/24 dev eth0; ${wall("prerouting", "meta nfproto ipv4 drop")}`;
  expect(idsOf(await expectPaths(rig, damage, { "node 10.244.1.2 172.30.0.1": false }))).toContain("link-unusable");
});

test.for([
  {
    damage: "ip -6 route add default via fd00:30::254 table 100; ip -6 rule add from fd00:10:244:1::/64 table 100",
    passing: { [`from-node ${POD}`]: true, [`gateway ${POD} fd00:10:244:1::1`]: false },
  },
  {
    damage: "iptables-nft -t nat -I POSTROUTING -s 10.244.0.0/16 -j MASQUERADE; ip rule add iif cni0 unreachable",
    passing: { "neighbour 10.244.1.2 10.244.1.3": false },
  },
  { damage: "ip route replace 10.244.2.0/24 dev cni0", passing: { "service 10.244.1.2 kube-system/far-dns": false } },
  {
    damage: wall("prerouting", "meta nfproto ipv6 fib daddr type local drop"),
    passing: { [`to-peer ${POD} fd00:10:244:2::/64`]: false },
  },
])("the way to the next hop: $damage", async ({ damage, passing }) => {
  await expectPaths(await dualStackRig(), damage, passing);
});

test.for([
  { mode: "iptables-legacy", damage: "ip6tables-legacy -t nat -F", lost: NEAR_DNS },
  { mode: "nftables", damage: "nft delete table ip kube-proxy", lost: "service 10.244.1.2 default/kubernetes" },
] as const)("one family loses its Services: $damage", async ({ mode, damage, lost }) => {
  const rig = await dualStackRig(mode);
  expect(idsOf(toolJson(rig.one, "doctor"))).toEqual([]);
  expect(idsOf(await expectPaths(rig, damage, { [lost]: false }))).toEqual(["services-missing"]);
});
