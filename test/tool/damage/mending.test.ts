// doctor, repair and CHECK share one model of the node, so on any damage to what our plugins made they must agree.
import { expect, test } from "vitest";
import { effort, SEED } from "../../support/effort.ts";
import { tcp } from "../../support/host-ports.ts";
import { CNI_PATH, cnitool, DUAL_STACK, hostVeth, type Pod, type TestNode } from "../../support/index.ts";
import { Random } from "../../support/random.ts";
import { BOTH_LIMITS, ifbNames } from "../../support/shaping.ts";
import { CONFLIST, conflist, idsOf, stockNode, toolJson } from "../support.ts";
import { expectRepairToMatchDoctor } from "./agreement.ts";

const capabilitiesOf = (n: number) => ({ portMappings: [tcp(8080 + n)], bandwidth: BOTH_LIMITS });

/** Starts a node on which every one of our plugins has left its mark, in both families. */
async function busyNode() {
  const node = await stockNode({ subnet: { ...DUAL_STACK, FLANNEL_IPMASQ: false } });
  node.installOurs("portmap", "bandwidth");
  const list = JSON.parse(conflist({ macspoofchk: true }, {}, { cniVersion: "1.0.0" }));
  list.plugins.push({ type: "bandwidth", capabilities: { bandwidth: true } });
  node.write(CONFLIST, JSON.stringify(list));
  const pods = node.pods(2);
  pods.forEach((pod, n) => cnitool(node, "add", "cbr0", pod, { capabilities: capabilitiesOf(n) }));
  return { node, pods };
}

function passesCheck(node: TestNode, pod: Pod, n: number) {
  const env = { CNI_PATH, CAP_ARGS: JSON.stringify(capabilitiesOf(n)) };
  return node.run(["cnitool", "check", "cbr0", pod.netns], { env }).status === 0;
}

/** Each piece of damage, with the finding that names it when it comes alone. $1 is a pod's veth, and $2 an ifb. */
const DAMAGE = {
  "ip link del cni0": "detached-pods",
  "ip link set cni0 down": "bridge-down",
  "ip link set $1 nomaster": "detached-pods",
  "ip link set $1 down": "port-down",
  "bridge link set dev $1 hairpin off": "port-options",
  "bridge link set dev $1 isolated on": "port-options",
  "ip -4 address flush dev cni0": "gateway-missing",
  "ip -6 address flush dev cni0 scope global": "gateway-missing",
  "ip -6 address flush dev cni0 scope link": "gateway-missing",
  "ip route del 10.244.1.0/24": "route-missing",
  "echo 0 >/proc/sys/net/ipv4/ip_forward": "forwarding-off",
  "echo 0 >/proc/sys/net/ipv6/conf/all/forwarding": "forwarding-off",
  "echo 0 >/proc/sys/net/ipv4/conf/cni0/route_localnet": "host-port-lost",
  "rm /var/lib/cni/networks/cbr0/10.244.1.2": "lease-lost",
  "iptables -t nat -F POSTROUTING": "no-masquerade",
  "ip6tables -t nat -F CNI-HOSTPORT-DNAT": "host-port-lost",
  "iptables -t nat -F OUTPUT": "host-port-lost",
  "iptables -t mangle -F": "localhost-guard-lost",
  "nft delete table bridge nat": "spoof-check-lost",
  "nft flush chain bridge nat $(nft list table bridge nat | grep -om1 'cni-br-iface-[^ ]*-mac')": "spoof-check-lost",
  "nft flush ruleset": "no-masquerade",
  "tc qdisc del dev $1 root": "bandwidth-lost",
  "tc qdisc del dev $1 ingress": "bandwidth-lost",
  "ip link del $2": "bandwidth-lost",
  "ip link set $2 down": "bandwidth-lost",
};

/** A piece may find that an earlier one has taken its target away. */
function damage(node: TestNode, pod: Pod, pieces: string[]) {
  node.run(["sh", "-c", pieces.join("\n"), "sh", hostVeth(node, pod).ifname, ifbNames(node)[0]]);
}

function expectSoundAfterRepair(node: TestNode, pods: Pod[], doctor: object, what: string) {
  const report = expectRepairToMatchDoctor(node, doctor, what);
  expect(
    idsOf(report).filter((id) => id !== "no-br-netfilter"),
    what,
  ).toEqual([]);
  expect(
    pods.map((pod, n) => passesCheck(node, pod, n)),
    what,
  ).toEqual([true, true]);
}

test("doctor names each piece of damage, and repair mends it", async () => {
  const { node, pods } = await busyNode();
  for (const [piece, id] of Object.entries(DAMAGE)) {
    damage(node, pods[0], [piece]);
    const doctor = toolJson(node, "doctor");
    expect(doctor.findings, piece).toContainEqual(expect.objectContaining({ id, repairable: true }));
    expectSoundAfterRepair(node, pods, doctor, piece);
  }
});

test("one repair mends any mix of damage, and no more than doctor has reported", { timeout: 1_800_000 }, async () => {
  const random = new Random(SEED);
  const { node, pods } = await busyNode();
  for (let round = 0; round < effort(8, 150); round++) {
    const pieces = Array.from({ length: 2 + random.below(4) }, () => random.pick(Object.keys(DAMAGE)));
    damage(node, random.pick(pods), pieces);
    expectSoundAfterRepair(node, pods, toolJson(node, "doctor"), `seed ${SEED}:\n${pieces.join("\n")}`);
  }
});

test("after a reload, doctor reports each rule of a deleted pod that repair removes", async () => {
  const { node, pods } = await busyNode();
  node.sh("iptables-save >/run/saved; nft list table bridge nat >/run/saved.nft");
  cnitool(node, "del", "cbr0", pods[1], { capabilities: capabilitiesOf(1) });
  node.sh("iptables-restore </run/saved; nft delete table bridge nat; nft -f /run/saved.nft");
  const doctor = toolJson(node, "doctor");
  expect(idsOf(doctor)).toEqual(expect.arrayContaining(["stale-masquerade", "stale-spoof-checks", "stale-host-ports"]));
  expectRepairToMatchDoctor(node, doctor, "a reload");
  expect(node.sh("iptables-save; nft list table bridge nat").match(/cnitool-[0-9a-f]+/g)).toSatisfy(
    (ids) => new Set(ids).size === 1,
  );
});

test("without subnet.env, what doctor calls repairable is mended, and the rest names its remedy", async () => {
  const { node, pods } = await busyNode();
  node.remove("/run/flannel/subnet.env");
  damage(node, pods[0], ["ip link set cni0 down", "ip link set $1 down"]);
  const doctor = toolJson(node, "doctor");
  expect(doctor.findings).toContainEqual(expect.objectContaining({ id: "bridge-down", repairable: true }));
  expect(doctor.findings).toContainEqual(
    expect.objectContaining({ id: "port-down", repairable: false, fix: expect.stringContaining("subnet.env") }),
  );
  expect(idsOf(expectRepairToMatchDoctor(node, doctor, "no subnet.env"))).not.toContain("bridge-down");
});

test("a pod whose lo has gone down is named, if the runtime had brought it up", async () => {
  const { node, pods } = await busyNode();
  node.write(
    "/etc/cni/net.d/99-lo.conflist",
    '{"cniVersion":"0.3.1","name":"cni-loopback","plugins":[{"type":"loopback"}]}',
  );
  cnitool(node, "add", "cni-loopback", pods[0], { ifname: "lo" });
  for (const pod of pods) pod.ip("link set lo down");
  const findings = toolJson(node, "doctor").findings.filter(({ id }) => id === "loopback-down");
  expect(findings).toMatchObject([
    { repairable: false, evidence: expect.stringMatching(/^[^,]*\(10\.244\.1\.2\)[^,]*$/) },
  ]);
});
