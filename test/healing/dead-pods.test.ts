// Pods that ended with no DEL: their addresses come back when they are in the way.
import { describe, expect } from "vitest";
import {
  addressesOf,
  bridgeConfig,
  DUAL_STACK,
  expectError,
  expectNothingLeft,
  expectReachable,
  flannelConfig,
  hostVeths,
  iptablesNat,
  IPV6,
  LEASES,
  leases,
  nftRuleset,
  rangeSets,
  test,
  UPSTREAM_PLUGINS,
} from "../support/index.ts";
import {
  AUTHORS,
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
  MASQUERADING,
  RANGE_FULL,
  reboot,
  useSubnet,
} from "./support.ts";

describe.for(AUTHORS)("a late DEL removes the iptables rules that %s made,", (author) => {
  test.for(AUTHORS)("though %s has since given the address to another container", (heirsAuthor, { node }) => {
    const [dead, heir] = node.pods(2);
    const add = useSubnet(node, 30);
    const delegate = { ipMasq: true, ipMasqBackend: "iptables" };
    // Our first ADD of a boot would remove the dead pod's rules itself.
    add.flannelette(heir);
    node.del(heir, CONFIG);
    if (author === "upstream") add.upstream(dead, delegate);
    else node.add(dead, flannelConfig(delegate), { tools: true });
    node.vanish(dead);
    node.remove(LEASES);
    expect(add[heirsAuthor](heir)).toBe(FIRST);
    expect(iptablesNat(node, 4).join("\n")).toContain(dead.id);

    node.del(dead, flannelConfig(delegate), { tools: true });
    expectNothingLeft(node, dead);
    expect(leases(node)).toEqual({ [FIRST]: leaseOf(heir) });
    expectReachable(heir, GATEWAY);
  });

  test("but not those of the container's other interface", ({ node, pod }) => {
    const config = bridgeConfig({ isGateway: true, ipMasq: true, ipMasqBackend: "iptables" });
    node.installUpstream("host-local");
    const maker = { tools: true, from: author === "upstream" ? UPSTREAM_PLUGINS : undefined };
    const [gone] = addressesOf(node.add(pod, config, maker));
    const [staying] = addressesOf(node.add(pod, config, { ...maker, ifname: "eth1" }));
    pod.ip("link del eth0");

    node.del(pod, config, { tools: true });
    const rules = iptablesNat(node, 4).join("\n");
    expect(rules).not.toContain(`-s ${gone}/32`);
    expect(rules).toContain(`-s ${staying}/32`);
    expect(rules).toContain("-j MASQUERADE");
  });
});

describe.for(AUTHORS)("pods that %s added", (author) => {
  test.for(["vanish", "are lost in a reboot"])("give way in a full range when they %s", (ending, { node }) => {
    const add = useSubnet(node, 29);
    const old = node.pods(5);
    const given = old.map((pod) => add[author](pod, { ipMasq: true }));
    const count = ending === "vanish" ? 3 : 5;
    const dead = old.slice(0, count);
    if (ending === "vanish") node.vanish(...dead);
    else reboot(node, dead);

    const heirs = node.pods(count);
    const inherited = heirs.map((pod) => addressesOf(node.add(pod, MASQUERADING, { tools: true }))[0]);
    expect(inherited.toSorted()).toEqual(given.slice(0, count));
    expectError(node.fails("ADD", node.pod(), CONFIG), 11, RANGE_FULL);

    const holders = leases(node);
    const rules = nftRuleset(node);
    for (const pod of dead) node.del(pod, MASQUERADING, { tools: true });
    for (const pod of dead) expectNothingLeft(node, pod);
    expect(leases(node)).toEqual(holders);
    expect(nftRuleset(node)).toEqual(rules);
    for (const pod of [...heirs, ...old.slice(count)]) expectReachable(pod, GATEWAY);
  });

  test("take their rules and saved configs with them", ({ node, pod }) => {
    useSubnet(node, 30)[author](pod, { ipMasq: true, macspoofchk: true });
    node.vanish(pod);
    expectTakenBack(node, CONFIG, { tools: true });
    expectNothingLeft(node, pod);
  });

  test("give way to a request for their address, in a range with room", ({ node }) => {
    const [dead, live, heir] = node.pods(3);
    const add = useSubnet(node, 24)[author];
    const [wanted, other] = [add(dead), add(live)];
    node.vanish(dead);
    node.add(heir, CONFIG, { args: `IP=${wanted}` });
    expect(leases(node)).toEqual({ [wanted]: leaseOf(heir), [other]: leaseOf(live) });
  });

  test.for(["namespace and bridge vanish", "node reboots"])(
    "can be added again under the same id once the %s",
    (ending, { node, pod }) => {
      useSubnet(node, 24)[author](pod);
      if (ending === "node reboots") reboot(node, [pod]);
      else {
        node.vanish(pod);
        node.ip("link del cni0");
      }
      const again = node.pod("again", pod.id);
      const result = node.add(again, CONFIG);
      expect(leases(node)).toEqual({ [addressesOf(result)[0]]: leaseOf(pod) });
      node.check(again, CONFIG, result);
      node.del(again, CONFIG);
      expectNothingLeft(node, again);
    },
  );

  test.for(["", "IP=10.244.1.9"])("cannot be added again while they live, with CNI_ARGS %j", (args, { node, pod }) => {
    useSubnet(node, 24)[author](pod);
    const twin = node.pod("twin", pod.id);
    expectError(node.fails("ADD", twin, CONFIG, { args }), 100, "duplicate allocation is not allowed");
    expect(leases(node)).toEqual({ [FIRST]: leaseOf(pod) });
    expect(hostVeths(node)).toHaveLength(1);
    expectReachable(pod, GATEWAY);
  });
});

test("the same id is accepted at once, while the kernel is still removing its old namespace", ({ node }) => {
  for (let round = 0; round < 10; round++) {
    const pod = node.pod(`round${round}`, "restarting");
    const [address] = addressesOf(node.add(pod, CONFIG));
    expect(leases(node)).toEqual({ [address]: leaseOf(pod) });
    node.ip(`netns del ${pod.name}`);
  }
});

test("a pod whose interface was deleted is dead, though its namespace lives", ({ node, pod }) => {
  useSubnet(node, 30).flannelette(pod);
  pod.ip("link del eth0");
  expectTakenBack(node);
});

test.for([
  ["IPv6 alone", { ...IPV6, FLANNEL_IPV6_SUBNET: "fd00:10:244:1::1/126" }],
  ["IPv6 of a dual stack", { ...DUAL_STACK, FLANNEL_IPV6_SUBNET: "fd00:10:244:1::1/126" }],
  ["IPv4 of a dual stack", { ...DUAL_STACK, FLANNEL_SUBNET: "10.244.1.1/30" }],
] as const)("when %s runs out, a dead pod loses all of its addresses", ([, subnet], { node, pod }) => {
  node.writeSubnetEnv(subnet);
  node.add(pod, MASQUERADING);
  if (!subnet.FLANNEL_IPV6_SUBNET.endsWith("/64")) node.add(node.pod(), MASQUERADING);
  node.vanish(pod);
  const result = node.add(node.pod(), MASQUERADING);
  for (const address of addressesOf(result)) expectReachable(node, address);
  expectNothingLeft(node, pod);
});

test("addresses come back under the name bridge too", ({ node, pod }) => {
  const config = bridgeConfig({}, { ranges: rangeSets("10.244.1.0/30") });
  node.add(pod, config);
  node.vanish(pod);
  expectTakenBack(node, config);
});

test.for(["", "\n", "not a lease\0\xff", "old-container", "old-container\r\n"])(
  "a lease file that holds %j, and that no pod answers for, gives way",
  (content, { node }) => {
    useSubnet(node, 30);
    node.write(`${LEASE_DIRECTORY}/${FIRST}`, content);
    expectTakenBack(node);
  },
);

test("a dead pod's lease with a bare id does not block its container's return", ({ node, pod }) => {
  node.write(`${LEASE_DIRECTORY}/10.244.1.7`, pod.id);
  node.add(pod, CONFIG);
  expect(leases(node)).toEqual({ [FIRST]: leaseOf(pod) });
});

test("a pod with an id too long for an alias or a file name is taken back whole", ({ node }) => {
  const pod = node.pod("long", LONG_ID);
  useSubnet(node, 30).flannelette(pod, { ipMasq: true });
  node.vanish(pod);
  node.del(expectTakenBack(node), CONFIG);
  expect(nftRuleset(node)).not.toContain(FIRST);
  expect(node.sh("grep -rl 0123456789 /var/lib/cni || true")).toBe("");
});

test("leases from the node's earlier subnet are collected too", ({ node, pod }) => {
  node.add(pod, CONFIG);
  reboot(node, [pod]);
  node.writeSubnetEnv({ ...DUAL_STACK, FLANNEL_SUBNET: "10.244.2.1/24" });
  collectProvenDead(node);
  expectNothingLeft(node, pod);
});

describe("a reboot settles what could not be told before:", () => {
  test("a pod of another host namespace", ({ node, pod }) => {
    useSubnet(node, 30);
    node.add(pod, CONFIG, fromAnotherHost(node));
    node.ip(`netns del ${pod.name}`, "netns del other-host");
    expectKept(node);
    reboot(node, []);
    expectTakenBack(node);
  });

  test("a veth at the index that the record names", ({ node, pod }) => {
    useSubnet(node, 30).flannelette(pod);
    const [{ ifindex }] = hostVeths(node);
    reboot(node, [pod]);
    node.ip(`link add tunnel index ${ifindex} type veth peer name far netns ${node.pod().name}`);
    expectTakenBack(node);
  });
});

test("our own dead pod is taken back even beside a port that nothing explains", ({ node, pod }) => {
  useSubnet(node, 30).flannelette(pod);
  node.ip(`link add mystery master cni0 type veth peer name eth0 netns ${node.pod().name}`);
  node.vanish(pod);
  expectTakenBack(node);
});

test("other networks' ports do not keep upstream's dead lease", ({ node }) => {
  const [dead, elsewhere, docker] = node.pods(3);
  useSubnet(node, 30).upstream(dead);
  node.add(elsewhere, bridgeConfig({ bridge: "cni1" }));
  node.ip(
    "link add docker0 type bridge",
    `link add veth0 master docker0 type veth peer name eth0 netns ${docker.name}`,
  );
  node.vanish(dead);
  expectTakenBack(node, flannelConfig());
});
