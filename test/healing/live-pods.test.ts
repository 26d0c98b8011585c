// For each rule that frees a lease, the live pod that looks most like a dead one. Where a pod's end can be proven,
// the test goes on to end it, which shows that nothing but its life kept the lease.
import { describe, expect } from "vitest";
import { rendered, UPSTREAM, UpstreamFlannel } from "../differential/support/upstream.ts";
import {
  addressesOf,
  DUAL_STACK,
  expectError,
  expectReachable,
  flannelConfig,
  hostLocalConfig,
  hostVeths,
  layer2Config,
  LEASES,
  leases,
  link,
  needsKernel,
  nftRuleset,
  rangeSets,
  test,
  waitUntil,
} from "../support/index.ts";
import {
  AUTHORS,
  changeVeth,
  collectProvenDead,
  CONFIG,
  expectKept,
  expectTakenBack,
  FIRST,
  fromAnotherHost,
  GATEWAY,
  LEASE_DIRECTORY,
  leaseOf,
  LONG_ID,
  moveIntoGuest,
  reboot,
  useSubnet,
} from "./support.ts";

const OTHER_MAC = "address 02:00:00:00:00:99";
const ONE_ADDRESS = { ranges: rangeSets("10.244.1.0/30") };

const DISGUISES = {
  "its interface is down": (_, pod) => pod.ip("link set eth0 down"),
  "its interface was renamed": (_, pod) => pod.ip("link set eth0 down", "link set eth0 name wan0"),
  "the bridge was deleted": (node) => node.ip("link del cni0"),
  "its veth was renamed": (node, pod) => changeVeth(node, pod, "name port7"),
  "its veth has another MAC": (node, pod) => changeVeth(node, pod, OTHER_MAC),
  "its veth has another name, MAC and alias": (node, pod) => changeVeth(node, pod, "name port7", OTHER_MAC, "alias x"),
  "its lease was emptied": (node) => node.write(`${LEASE_DIRECTORY}/${FIRST}`, ""),
  "its lease holds rubbish": (node) => node.write(`${LEASE_DIRECTORY}/${FIRST}`, "?!"),
  "its lease has a bare id": (node, pod) => node.write(`${LEASE_DIRECTORY}/${FIRST}`, pod.id),
  "its lease dates from 1970": (node) => node.sh(`touch -d @0 ${LEASE_DIRECTORY}/${FIRST}`),
  "all files but its lease are gone": (node) => node.remove(`${LEASES}/.flannelette`, "/var/lib/cni/flannel"),
  "nothing else has changed": () => {},
};

describe.for(AUTHORS)("a pod that %s added", (author) => {
  describe.for(["shows its address", "has moved its address into a guest"])("and that %s", (kind) => {
    test.for(Object.entries(DISGUISES))("keeps it when %s", ([, disguise], { node, pod }) => {
      useSubnet(node, 30)[author](pod);
      if (kind !== "shows its address") moveIntoGuest(pod);
      disguise(node, pod);

      expectKept(node);
      expect(Object.keys(leases(node))).toEqual([FIRST]);
      node.vanish(pod);
      expectTakenBack(node);
    });
  });

  test("keeps its address when only a process holds its namespace", ({ node, pod }) => {
    useSubnet(node, 30)[author](pod);
    const sleeper = pod.start(["sleep", "600"]);
    waitUntil("it runs in the pod", () => node.sh('ip netns pids "$1"', pod.name).trim() !== "");
    node.ip(`netns del ${pod.name}`);
    expectKept(node);
    expectReachable(node, FIRST);

    sleeper.kill("SIGKILL");
    waitUntil("the veth is gone", () => hostVeths(node).length === 0);
    expectTakenBack(node);
  });

  test("keeps its address when its veth was moved to another bridge", ({ node, pod }) => {
    useSubnet(node, 30)[author](pod);
    node.ip("link add br9 type bridge");
    changeVeth(node, pod, "master br9");
    expectKept(node);
  });

  test("keeps an address that only its guest has, though the config now names another bridge", ({ node, pod }) => {
    useSubnet(node, 30)[author](pod);
    moveIntoGuest(pod);
    expectKept(node, flannelConfig({ bridge: "cni1" }));
  });

  test("keeps both addresses when only one has moved into a guest", ({ node, pod }) => {
    node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_SUBNET: `${GATEWAY}/30` });
    if (author === "flannelette") node.add(pod, CONFIG);
    else new UpstreamFlannel(node).add(pod, rendered({}, ["10.244.1.0/30", "fd00:10:244:1::/64"]));
    pod.ip("address del 10.244.1.2/30 dev eth0");
    expectKept(node);
    expect(Object.keys(leases(node))).toHaveLength(2);
  });
});

test("a lease stays while upstream's ADD is between taking the address and configuring it", ({ node, pod }) => {
  useSubnet(node, 30);
  node.add(pod, layer2Config({ name: "cbr0" }), UPSTREAM);
  node.add(pod, hostLocalConfig(ONE_ADDRESS, { name: "cbr0" }), UPSTREAM);
  expectKept(node);
  node.vanish(pod);
  expectTakenBack(node);
});

test("a lease stays while our own ADD is between taking the address and labelling the veth", ({ node, pod }) => {
  useSubnet(node, 30).flannelette(pod);
  moveIntoGuest(pod);
  changeVeth(node, pod, 'alias ""');
  node.remove(`${LEASES}/.flannelette/cbr0/attachments`);
  expectKept(node);
});

test("a port that is no veth may hide any of upstream's addresses", ({ node, pod, skip }) => {
  needsKernel(node, skip, "vxlan");
  useSubnet(node, 30).upstream(pod);
  node.vanish(pod);
  node.ip("link add guest master cni0 type vxlan id 1 dstport 8472");
  expectKept(node);
  node.ip("link del guest");
  expectTakenBack(node);
});

test.for([
  ["an id", LONG_ID, CONFIG],
  ["a network name", "short", flannelConfig({}, { name: "n".repeat(255) })],
] as const)("a guest keeps its address, files or none, with %s too long for the alias", ([, id, config], { node }) => {
  useSubnet(node, 30);
  const pod = node.pod("guest", id);
  node.add(pod, config);
  moveIntoGuest(pod);
  expectKept(node, config);
  node.remove("/var/lib/cni");
  expectKept(node, config);
  node.del(pod, config);
  expect(link(pod, "eth0")).toBeUndefined();
  expectTakenBack(node, config);
});

test("seen from another host namespace, a pod keeps its lease and its rules", ({ node, pod }) => {
  useSubnet(node, 30).flannelette(pod, { ipMasq: true });
  const rules = nftRuleset(node);
  expectKept(node, CONFIG, fromAnotherHost(node));
  expect(nftRuleset(node)).toBe(rules);
  expectKept(node);
  expectReachable(pod, GATEWAY);
});

test("a pod that upstream gave to another delegate keeps its lease, though no veth leads to it", ({ node, skip }) => {
  needsKernel(node, skip, "macvlan");
  node.ip("link add parent up type veth peer name wire");
  useSubnet(node, 30).upstream(node.pod(), { type: "macvlan", master: "parent" });
  expectKept(node);
});

test("a lease made under the name host-local goes only when DEL says so, even after a reboot", ({ node, pod }) => {
  useSubnet(node, 30);
  const config = hostLocalConfig(ONE_ADDRESS, { name: "cbr0" });
  node.add(pod, config);
  expectKept(node);
  reboot(node, []);
  expectKept(node);
  expectError(node.fails("ADD", node.pod(), config), 11, "no IP addresses available");
  node.del(pod, config);
  expectTakenBack(node);
});

test.for(["in the same boot", "after a reboot"])(
  "our record does not condemn the guest that upstream added under the same id %s",
  (when, { node, pod }) => {
    const add = useSubnet(node, 30);
    add.flannelette(pod);
    new UpstreamFlannel(node).del(pod);
    if (when === "after a reboot") reboot(node, []);
    add.upstream(pod);
    moveIntoGuest(pod);
    expectKept(node);
    node.vanish(pod);
    expectTakenBack(node);
  },
);

test("the end of one interface does not condemn the container's other", ({ node, pod }) => {
  node.add(pod, CONFIG);
  const [second] = addressesOf(node.add(pod, CONFIG, { ifname: "eth1" }));
  pod.ip("link del eth0", "address flush dev eth1");
  collectProvenDead(node);
  expect(leases(node)).toEqual({ [second]: leaseOf(pod, "eth1") });
});

test("a repeated ADD that fails on its second range set releases nothing of the first ADD", ({ node, pod }) => {
  const config = hostLocalConfig({ ranges: rangeSets("10.1.0.0/24", "fd00:1::/64") });
  node.add(pod, config);
  const before = leases(node, "net");
  expectError(node.fails("ADD", pod, config, { args: "IP=10.1.0.9" }), 100, "failed to allocate for range 1");
  expect(leases(node, "net")).toEqual(before);
});
