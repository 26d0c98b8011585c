// Files that were wiped, emptied or left behind under another name, while their pods run on.
import { describe, expect } from "vitest";
import { failingFrom } from "../faults/support/injection.ts";
import { rendered, UPSTREAM } from "../differential/support/upstream.ts";
import {
  addressesOf,
  DUAL_STACK,
  expectError,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  hostLocalConfig,
  hostVeths,
  keeping,
  LEASES,
  leases,
  linkNames,
  nftRuleset,
  rangeSets,
  SAVED_CONFIGS,
  SUBNET_FILE,
  test,
} from "../support/index.ts";
import {
  AUTHORS,
  CONFIG,
  expectKept,
  expectTakenBack,
  FIRST,
  GATEWAY,
  LEASE_DIRECTORY,
  leaseOf,
  MASQUERADING,
  moveIntoGuest,
  useSubnet,
} from "./support.ts";

const RENAMED = flannelConfig({}, { name: "renamed" });

const LOSSES = [
  ["its lease file is removed", `rm ${LEASE_DIRECTORY}/${FIRST}`],
  ["the lease directory is emptied", `rm ${LEASE_DIRECTORY}/*`],
  ["the lease directory is removed", `rm -r ${LEASE_DIRECTORY}`],
  ["all of /var/lib/cni is removed", "rm -r /var/lib/cni"],
  ["the bridge and all files are removed", "ip link del cni0; rm -r /var/lib/cni"],
] as const;

describe.for(AUTHORS)("the address of a pod that %s added", (author) => {
  test.for(LOSSES)("is not given again when %s", ([, script], { node, pod }) => {
    useSubnet(node, 30)[author](pod);
    expectKept(node);
    node.sh(script);
    expectKept(node);
    node.del(pod, CONFIG);
    expect(linkNames(pod)).toEqual(["lo"]);
    expectTakenBack(node);
  });

  test.for([
    ["the network is renamed", RENAMED],
    ["ipam.dataDir changes", flannelConfig({}, { ipam: { dataDir: "/run/leases" } })],
  ] as const)("is not given again when %s", ([, config], { node, pod }) => {
    useSubnet(node, 24)[author](pod);
    expect(addressesOf(node.add(node.pod(), config))).toEqual(["10.244.1.3"]);
    expectReachable(pod, "10.244.1.3");
  });

  test("is not given again by host-local either, after a wipe", ({ node, pod }) => {
    useSubnet(node, 24)[author](pod);
    node.remove(LEASES);
    const config = hostLocalConfig({ ranges: rangeSets("10.244.1.0/24") }, { name: "cbr0" });
    expect(addressesOf(node.add(node.pod(), config))).toEqual(["10.244.1.3"]);
  });

  test("comes back when the pod ends after a wipe", ({ node, pod }) => {
    useSubnet(node, 30)[author](pod);
    node.remove(LEASES);
    expectKept(node);
    node.vanish(pod);
    expectTakenBack(node);
  });
});

test("after a wipe our pods' leases are written again, even a guest's, so upstream respects them", ({ node }) => {
  node.writeSubnetEnv(DUAL_STACK);
  const [plain, guest, next] = node.pods(3);
  const result = node.add(plain, CONFIG);
  node.add(guest, CONFIG);
  moveIntoGuest(guest);
  const before = leases(node);
  node.remove(LEASES);

  expect(addressesOf(node.add(next, CONFIG))).toEqual(["10.244.1.4", "fd00:10:244:1::4"]);
  expect(leases(node)).toEqual({ ...before, "10.244.1.4": leaseOf(next), "fd00:10:244:1::4": leaseOf(next) });
  node.check(plain, CONFIG, result);
});

test("a lease directory restored from a backup does not hide the pods added since", ({ node }) => {
  const [early, late, next] = node.pods(3);
  node.add(early, CONFIG);
  node.sh(`cp -a ${LEASES} /run/backup`);
  node.add(late, CONFIG);
  node.sh(`rm -r ${LEASES}; cp -a /run/backup ${LEASES}`);
  expect(addressesOf(node.add(next, CONFIG))).toEqual(["10.244.1.4"]);
});

test.for(AUTHORS)(
  "a DEL under a network's new name frees what %s added, once the pod has ended",
  (author, { node }) => {
    const pod = node.pod();
    useSubnet(node, 24)[author](pod, { ipMasq: true });
    node.del(pod, RENAMED, { tools: true });
    node.vanish(pod);
    node.del(pod, RENAMED, { tools: true });
    expectNothingLeft(node, pod);
  },
);

describe("a network that is renamed, and then renamed back,", () => {
  test("knows of the pods that were added in between", ({ node }) => {
    const given = [CONFIG, RENAMED, CONFIG, RENAMED].flatMap((config) => addressesOf(node.add(node.pod(), config)));
    expect(given).toEqual(["10.244.1.2", "10.244.1.3", "10.244.1.4", "10.244.1.5"]);
  });

  test("forgets such a pod once it has gone, without waiting for the range to fill", ({ node }) => {
    const between = node.pod();
    node.add(node.pod(), CONFIG);
    expect(addressesOf(node.add(between, RENAMED))).toEqual(["10.244.1.3"]);
    node.add(node.pod(), CONFIG);
    node.del(between, RENAMED);
    node.add(node.pod(), RENAMED);
    node.add(node.pod(), CONFIG);
    // Written in place, so the index still holds.
    node.write(`${LEASE_DIRECTORY}/last_reserved_ip.0`, FIRST);
    expect(addressesOf(node.add(node.pod(), CONFIG))).toEqual(["10.244.1.3"]);
  });

  test("still knows of them after an ADD that could not ask the kernel", ({ node }) => {
    const blind = hostLocalConfig({ ranges: rangeSets("10.244.1.0/24") }, { name: "renamed" });
    const given = [RENAMED, CONFIG, CONFIG].flatMap((config) => addressesOf(node.add(node.pod(), config)));
    expect(given).toEqual(["10.244.1.2", "10.244.1.3", "10.244.1.4"]);
    node.cni("ADD", node.pod(), blind, failingFrom({ call: "socket", ordinal: 1 }));
    expect(addressesOf(node.add(node.pod(), RENAMED))).toEqual(["10.244.1.5"]);
  });

  test("knows of them when upstream's bridge runs us as host-local", ({ node }) => {
    node.installOurs("host-local");
    const add = (name) => addressesOf(node.add(node.pod(), rendered({ name }), { from: UPSTREAM.from }));
    expect(["cbr0", "renamed", "cbr0"].flatMap(add)).toEqual(["10.244.1.2", "10.244.1.3", "10.244.1.4"]);
  });

  test.for(["DEL", "GC"])("keeps such a pod's address after %s of its dead earlier holder", (verb, { node }) => {
    const [dead, between] = node.pods(2);
    useSubnet(node, 30).flannelette(dead);
    node.vanish(dead);
    expect(addressesOf(node.add(between, RENAMED))).toEqual([FIRST]);
    expectKept(node);

    if (verb === "DEL") node.del(dead, CONFIG);
    else node.succeeds("GC", undefined, keeping(CONFIG, []));
    expectKept(node);
    expectReachable(between, GATEWAY);
  });
});

describe.for(AUTHORS)("DEL of a masqueraded pod that %s added, without subnet.env,", (author) => {
  const eachSavedConfig = (command) => `find ${SAVED_CONFIGS} -type f -exec ${command} {} +`;

  test.for([
    ["the saved config emptied", eachSavedConfig("truncate -s 0")],
    ["the saved config cut short", eachSavedConfig("truncate -s 40")],
    ["the saved config removed", eachSavedConfig("rm")],
    ["the lease emptied as well", `${eachSavedConfig("truncate -s 0")}; truncate -s 0 ${LEASE_DIRECTORY}/${FIRST}`],
    ["no file at all", "rm -r /var/lib/cni"],
  ])("leaves no lease, veth or rule with %s", ([, script], { node, pod }) => {
    useSubnet(node, 24)[author](pod, { ipMasq: true });
    node.remove(SUBNET_FILE);
    node.sh(script);
    node.del(pod, CONFIG, { tools: true });
    expectNothingLeft(node, pod);
    expect(hostVeths(node)).toEqual([]);
    expect(leases(node)).toEqual({});
  });
});

test("a repeated ADD that fails leaves the live pod's saved config as it was", ({ node, pod }) => {
  node.add(pod, flannelConfig({ ipMasq: true }, { ipam: { dataDir: "/var/lib/cni/elsewhere" } }));
  const saved = node.read(`${SAVED_CONFIGS}/${pod.id}`);
  expectError(node.fails("ADD", pod, CONFIG), 100, "already exists");
  expect(node.read(`${SAVED_CONFIGS}/${pod.id}`)).toBe(saved);
  node.del(pod, CONFIG);
  expectNothingLeft(node, pod);
});

test.for([
  ["eth0", "net1"],
  ["net1", "eth0"],
])("of one container on two flannel networks, DEL of %s spares %s", ([first, second], { node, pod }) => {
  const subnetFile = "/run/flannel/second.env";
  node.writeSubnetEnv({ FLANNEL_NETWORK: "10.245.0.0/16", FLANNEL_SUBNET: "10.245.1.1/24" }, subnetFile);
  const delegate = { bridge: "cni1", ipMasq: true, isDefaultGateway: false };
  const configs = { eth0: MASQUERADING, net1: flannelConfig(delegate, { name: "second", subnetFile }) };
  const results = Object.fromEntries(
    ["eth0", "net1"].map((ifname) => [ifname, node.add(pod, configs[ifname], { ifname })]),
  );

  // Runtimes repeat a DEL, and by then only the other network's saved config is there.
  for (let round = 0; round < 2; round++) node.del(pod, configs[first], { ifname: first });
  expect(linkNames(pod)).toEqual(["lo", second]);
  expect(leases(node, configs[first].name)).toEqual({});
  expect(nftRuleset(node)).not.toContain(`${addressesOf(results[first])[0]} comment`);
  expect(JSON.parse(node.read(`${SAVED_CONFIGS}/${pod.id}`)).name).toBe(configs[second].name);
  node.check(pod, configs[second], results[second], { ifname: second });

  node.del(pod, configs[second], { ifname: second });
  expectNothingLeft(node, pod);
});
