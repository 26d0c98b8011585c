// Two nodes, joined as flanneld's VXLAN backend joins them: one device for each family, with static neighbours.
import { expect } from "vitest";
import {
  DUAL_STACK,
  expectReachable,
  flannelConfig,
  needsKernel,
  serve,
  sourceSeen,
  test,
  type Pod,
  type TestNode,
} from "../support/index.ts";

// VXLAN over IPv6 takes 70 bytes of the underlay's 1500, over IPv4 only 50. A dual-stack pod has to fit the former.
const MTU = 1430;

const FAMILIES = [
  {
    device: "flannel.1",
    vni: 1,
    headers: 28,
    underlay: (n: number) => `172.30.0.${n}`,
    underlayLength: 24,
    subnet: (n: number) => `10.244.${n}.0`,
    subnetLength: 24,
    pod: (n: number) => `10.244.${n}.2`,
    flags: "",
  },
  {
    device: "flannel-v6.1",
    vni: 2,
    headers: 48,
    underlay: (n: number) => `fd00:30::${n}`,
    underlayLength: 64,
    subnet: (n: number) => `fd00:10:244:${n}::`,
    subnetLength: 64,
    pod: (n: number) => `fd00:10:244:${n}::2`,
    flags: "nodad",
  },
];

function joinOverlay(host: Pod, self: number, peer: number) {
  for (const { device, vni, underlay, underlayLength, subnet, subnetLength, flags } of FAMILIES) {
    const mac = (n: number) => `02:00:00:00:0${vni}:0${n}`;
    host.ip(
      `address add ${underlay(self)}/${underlayLength} dev eth0 ${flags}`,
      "link set eth0 up",
      `link add ${device} address ${mac(self)} type vxlan id ${vni} local ${underlay(self)} dev eth0 dstport 8472 nolearning`,
      `address add ${subnet(self)} dev ${device} ${flags}`,
      `link set ${device} up`,
      `neighbour replace ${subnet(peer)} lladdr ${mac(peer)} dev ${device} nud permanent`,
      `route replace ${subnet(peer)}/${subnetLength} via ${subnet(peer)} dev ${device} onlink`,
    );
    host.sh(`bridge fdb replace ${mac(peer)} dev ${device} dst ${underlay(peer)} self permanent`);
  }
}

/** Each host is a network namespace with files of its own, and the plugin runs inside it. */
function startPod(node: TestNode, host: Pod, self: number) {
  const subnetFile = `/run/${host.name}/subnet.env`;
  const subnets = { FLANNEL_SUBNET: `10.244.${self}.1/24`, FLANNEL_IPV6_SUBNET: `fd00:10:244:${self}::1/64` };
  node.writeSubnetEnv({ ...DUAL_STACK, ...subnets, FLANNEL_MTU: MTU }, subnetFile);
  const files = { subnetFile, dataDir: `/run/${host.name}/flannel`, ipam: { dataDir: `/run/${host.name}/networks` } };
  const pod = node.pod();
  // With no default route, only the routes to the cluster's networks can carry the traffic.
  node.add(pod, flannelConfig({ isDefaultGateway: false }, files), { wrapper: ["nsenter", `--net=${host.netns}`] });
  return pod;
}

test("pods on two nodes reach each other at full MTU, in both families, with no NAT", async ({ node, skip }) => {
  needsKernel(node, skip, "vxlan");
  const [one, two] = [node.pod("one"), node.pod("two")];
  node.ip("link add eth0 netns one type veth peer name eth0 netns two");
  joinOverlay(one, 1, 2);
  joinOverlay(two, 2, 1);

  const pods = { 1: startPod(node, one, 1), 2: startPod(node, two, 2) };

  for (const [from, to] of [
    [1, 2],
    [2, 1],
  ]) {
    await serve(pods[to]);
    for (const { pod: address, headers } of FAMILIES) {
      const unfragmented = (size: number) => ["-Mdo", `-s${size - headers}`];
      expectReachable(pods[from], address(to), ...unfragmented(MTU));
      const tooLarge = pods[from].run(["ping", "-c1", "-w1", ...unfragmented(MTU + 1), address(to)]);
      expect(tooLarge.stderr).toMatch(new RegExp(`message too long, mtu[=: ]+${MTU}`, "i"));
      expect(sourceSeen(pods[from], address(to))).toBe(address(from));
    }
  }
});
