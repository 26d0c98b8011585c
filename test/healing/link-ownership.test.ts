// DEL has to find its own link however it is disguised, and must never take another pod's for it.
import { describe, expect } from "vitest";
import { cacheResult, rendered, UpstreamFlannel } from "../differential/support/upstream.ts";
import {
  addressesOf,
  expectError,
  expectNothingLeft,
  expectReachable,
  hostVeth,
  hostVeths,
  keeping,
  leases,
  link,
  linkNames,
  test,
  type Pod,
  type TestNode,
} from "../support/index.ts";
import {
  AUTHORS,
  changeVeth,
  CONFIG,
  expectKept,
  expectTakenBack,
  FIRST,
  GATEWAY,
  LEASE_DIRECTORY,
  leaseOf,
  LONG_ID,
  MASQUERADING,
  moveIntoGuest,
  useSubnet,
} from "./support.ts";

function addWithCachedResult(node: TestNode, pod: Pod, length: number) {
  cacheResult(node, pod, new UpstreamFlannel(node).add(pod, rendered({}, [`10.244.1.0/${length}`])));
}

describe.for([
  ["with the namespace", {}],
  ["without the namespace", { netns: "" }],
] as const)("DEL %s finds a veth", ([, options]) => {
  test.for([
    ["with another name", "a", ["name port7"]],
    ["with another MAC", "a", ["address 02:00:00:00:00:99"]],
    ["with another alias", "a", ["alias mine"]],
    ["with another name, MAC and alias", "a", ["name port7", "address 02:00:00:00:00:99", "alias mine"]],
    ["that is off the bridge", "a", ["nomaster"]],
    ["with another name, whose owner did not fit the alias", LONG_ID, ["name port7"]],
    ["with another MAC, whose owner did not fit the alias", LONG_ID, ["address 02:00:00:00:00:99"]],
  ] as const)("%s", ([, id, changes], { node }) => {
    const pod = node.pod("pod", `container-${id}`);
    node.add(pod, MASQUERADING);
    changeVeth(node, pod, ...changes);
    node.del(pod, MASQUERADING, options);
    expectNothingLeft(node, pod);
  });
});

test("DEL finds upstream's guest through its namespace, and spares the guest beside it", ({ node }) => {
  const [leaving, staying] = node.pods(2);
  const add = useSubnet(node, 24);
  add.upstream(leaving);
  const address = add.flannelette(staying);
  for (const pod of [leaving, staying]) moveIntoGuest(pod);
  node.del(leaving, CONFIG);
  expectNothingLeft(node, leaving);
  expect(leases(node)).toEqual({ [address]: leaseOf(staying) });
  expect(hostVeths(node)).toHaveLength(1);
});

test("DEL removes the veth that upstream's failed ADD left, so that the pod can be added", ({ node }) => {
  const [holder, pod] = node.pods(2);
  const add = useSubnet(node, 30);
  add.upstream(holder);
  expect(() => add.upstream(pod)).toThrow("no IP addresses available");
  expect(linkNames(pod)).toEqual(["lo", "eth0"]);
  node.del(pod, CONFIG);
  expectNothingLeft(node, pod);
  expectReachable(holder, GATEWAY);
});

describe.for(AUTHORS)("a late DEL of a pod that %s added", (author) => {
  // CNI_NETNS is often /proc/<pid>/ns/net, and the kernel gives that number to another process.
  describe.for(AUTHORS)("spares a pod from %s that CNI_NETNS now leads to,", (successor) => {
    test.for(["running", "with its address in a guest"])("%s", (state, { node }) => {
      const add = useSubnet(node, 24);
      const [dead, live] = node.pods(2);
      add[author](dead);
      node.vanish(dead);
      const address = add[successor](live);
      if (state !== "running") moveIntoGuest(live);

      node.del(dead, CONFIG, { netns: live.netns });
      expect(linkNames(live)).toEqual(["lo", "eth0"]);
      expect(leases(node)).toEqual({ [address]: leaseOf(live) });
      node.del(dead, CONFIG, { netns: live.netns });
      expect(linkNames(live), "after the DEL was repeated").toEqual(["lo", "eth0"]);
    });

    test("and that has inherited its address", ({ node }) => {
      const add = useSubnet(node, 30);
      const [dead, live] = node.pods(2);
      add[author](dead);
      node.vanish(dead);
      node.remove(`${LEASE_DIRECTORY}/${FIRST}`);
      add[successor](live);
      node.del(dead, CONFIG, { netns: live.netns });
      expect(leases(node)).toEqual({ [FIRST]: leaseOf(live) });
      expectReachable(live, GATEWAY);
    });
  });

  test("spares upstream's pod that has put the dead one's address beside its own", ({ node }) => {
    const add = useSubnet(node, 24);
    const [dead, live] = node.pods(2);
    add[author](dead);
    add.upstream(live);
    node.vanish(dead);
    live.ip(`address add ${FIRST}/32 dev eth0`);
    node.del(dead, CONFIG);
    expect(linkNames(live)).toEqual(["lo", "eth0"]);
  });
});

describe("a veth that has come to have a dead pod's index", () => {
  /** A link keeps its index when it moves between namespaces, if that index is free. */
  function moveVethTo(node: TestNode, pod: Pod, index: number) {
    const { ifname } = hostVeth(node, pod);
    const away = node.pod();
    node.ip(`link set ${ifname} netns ${away.name}`);
    away.ip(`link set ${ifname} netns ${node.pid} index ${index}`);
    node.ip(`link set ${ifname} master cni0 up`);
    expect(link(node, ifname).ifindex).toBe(index);
  }

  describe.for(AUTHORS)("and belongs to a pod from %s", (author) => {
    test.for(["DEL", "GC"])("survives %s of the dead pod", (verb, { node }) => {
      const add = useSubnet(node, 24);
      const [dead, live] = node.pods(2);
      add.flannelette(dead);
      const address = add[author](live);
      const { ifindex } = hostVeth(node, dead);
      node.vanish(dead);
      moveVethTo(node, live, ifindex);

      if (verb === "DEL") node.del(dead, CONFIG);
      else node.succeeds("GC", undefined, keeping(CONFIG, [live]));
      expect(linkNames(live)).toEqual(["lo", "eth0"]);
      expect(leases(node)).toEqual({ [address]: leaseOf(live) });
    });
  });
});

describe("when a pod's veth name is taken", () => {
  /** Puts a stranger's veth under the name that the pod would get next. */
  function occupyName(node: TestNode, pod: Pod) {
    const { name } = node.add(pod, CONFIG).interfaces[1];
    node.del(pod, CONFIG);
    node.ip(`link add ${name} type veth peer name eth0 netns ${node.pod().name}`);
    return name;
  }
  const vethNames = (node) => hostVeths(node).map((veth) => veth.ifname);

  test("it gets another, and DEL removes only that", ({ node, pod }) => {
    const taken = occupyName(node, pod);
    node.del(pod, CONFIG);
    node.check(pod, MASQUERADING, node.add(pod, MASQUERADING));
    expect(vethNames(node)).toHaveLength(2);
    node.del(pod, MASQUERADING, { netns: "" });
    expectNothingLeft(node, pod);
    expect(vethNames(node)).toEqual([taken]);
  });

  test("it is still known by the second after the first has become free", ({ node, pod }) => {
    const taken = occupyName(node, pod);
    node.add(pod, CONFIG);
    node.ip(`link del ${taken}`);
    expectError(node.fails("ADD", node.pod("twin", pod.id), CONFIG), 100, "duplicate allocation is not allowed");
    expectReachable(pod, GATEWAY);
    node.del(pod, CONFIG, { netns: "" });
    expectNothingLeft(node, pod);
  });

  test("and so are the others, ADD fails and touches none of them", ({ node, pod }) => {
    const taken = [0, 1, 2].map(() => occupyName(node, pod));
    expectError(node.fails("ADD", pod, CONFIG), 11, "its names are taken");
    node.del(pod, CONFIG);
    expectNothingLeft(node, pod);
    expect(vethNames(node)).toEqual(taken);
  });
});

describe("a lease with a bare id", () => {
  test("survives the DEL of another interface of its container", ({ node, pod }) => {
    useSubnet(node, 30).upstream(pod);
    node.write(`${LEASE_DIRECTORY}/${FIRST}`, pod.id);
    node.del(pod, CONFIG, { ifname: "eth1" });
    expect(leases(node)).toEqual({ [FIRST]: pod.id });
    expectReachable(pod, GATEWAY);
  });

  test("goes with the DEL of a pod that has ended", ({ node, pod }) => {
    useSubnet(node, 30).upstream(pod);
    node.write(`${LEASE_DIRECTORY}/${FIRST}`, pod.id);
    node.vanish(pod);
    node.del(pod, CONFIG);
    expectNothingLeft(node, pod);
  });
});

describe.for(AUTHORS)("when upstream, after a wipe, has given away the address of a pod from %s,", (author) => {
  test.for(["first", "second"])("DEL of the %s holder leaves the address to the other", (which, { node }) => {
    const add = useSubnet(node, 30);
    const pods = node.pods(2);
    add[author](pods[0]);
    node.remove(LEASE_DIRECTORY);
    expect(add.upstream(pods[1])).toBe(FIRST);

    const [leaving, staying] = which === "first" ? pods : pods.toReversed();
    node.del(leaving, CONFIG);
    expect(linkNames(staying)).toEqual(["lo", "eth0"]);
    expectKept(node);
  });

  test.for(["DEL", "GC"])("%s of the second holder, which has vanished, spares the first", (verb, { node }) => {
    const add = useSubnet(node, 30);
    const [live, vanished] = node.pods(2);
    add[author](live);
    node.remove(LEASE_DIRECTORY);
    addWithCachedResult(node, vanished, 30);
    node.vanish(vanished);
    if (verb === "DEL") node.del(vanished, CONFIG);
    else node.succeeds("GC", undefined, keeping(CONFIG, [live]));
    expectReachable(live, GATEWAY);
    expectKept(node);
  });
});

describe.for(AUTHORS)("when a backup has brought back the lease of a deleted pod from %s,", (author) => {
  test.for(AUTHORS)("its DEL spares the pod from %s that has the address now", (successor, { node }) => {
    const add = useSubnet(node, 30);
    const [earlier, live] = node.pods(2);
    add[author](earlier);
    node.sh("cp -a /var/lib/cni /run/backup");
    node.del(earlier, CONFIG);
    add[successor](live);
    node.sh("rm -r /var/lib/cni; cp -a /run/backup /var/lib/cni");
    node.del(earlier, CONFIG, { netns: "" });
    expectReachable(live, GATEWAY);
    expectKept(node);
  });
});

describe("DEL of upstream's pod with no namespace to look into", () => {
  test("removes the veth that the runtime's cached result names", ({ node, pod }) => {
    useSubnet(node, 30);
    addWithCachedResult(node, pod, 30);
    node.del(pod, CONFIG, { netns: "" });
    expect([hostVeths(node), leases(node)]).toEqual([[], {}]);
  });

  test("finds that result where cri-dockerd keeps it", ({ node, pod }) => {
    useSubnet(node, 30);
    addWithCachedResult(node, pod, 30);
    node.sh("mkdir /var/lib/cni/cache; mv /var/lib/cni/results /var/lib/cni/cache");
    node.del(pod, CONFIG, { netns: "" });
    expect([hostVeths(node), leases(node)]).toEqual([[], {}]);
  });

  test("otherwise leaves the veth, and keeps its address from others until it has gone", ({ node, pod }) => {
    useSubnet(node, 30).upstream(pod);
    node.del(pod, CONFIG, { netns: "" });
    expect([hostVeths(node).length, leases(node)]).toEqual([1, {}]);
    expectKept(node);
    node.vanish(pod);
    expectTakenBack(node);
  });
});

test("DEL under one network's name spares the same container and interface on another", ({ node, pod }) => {
  const result = node.add(pod, CONFIG);
  const other = { ...CONFIG, name: "other" };
  expectError(node.fails("ADD", pod, other), 100, "already exists");
  node.del(pod, other);
  node.check(pod, CONFIG, result);
  expect(Object.keys(leases(node))).toEqual(addressesOf(result));
});
