// Not seeing is not proof: a look that failed, was cut short or was made from elsewhere frees nothing, and is not saved.
import { describe, expect } from "vitest";
import { effort } from "../support/effort.ts";
import {
  addressesOf,
  expectError,
  expectReachable,
  hostLocalConfig,
  leases,
  rangeSets,
  test,
  type TestNode,
} from "../support/index.ts";
import { stockNode, TOOL, toolJson } from "../tool/support.ts";
import {
  AUTHORS,
  collectProvenDead,
  CONFIG,
  expectTakenBack,
  FIRST,
  fromAnotherHost,
  GATEWAY,
  LEASE_DIRECTORY,
  leaseOf,
  RANGE_FULL,
  useSubnet,
} from "./support.ts";

const HOST_LOCAL = hostLocalConfig({ ranges: rangeSets("10.244.1.0/24") }, { name: "cbr0" });

const failing = (call: string, errno: string) => ({
  wrapper: ["strace", "-o", "/run/trace", "-e", `inject=${call}:error=${errno}`],
});

describe.for(AUTHORS)("a pod that %s added after a backup keeps its address to itself", (author) => {
  test.for([
    ["tar", "tar -cf /run/backup -C /var/lib cni", "tar -xf /run/backup -C /var/lib"],
    ["tar with exact times", "tar --format=posix -cf /run/backup -C /var/lib cni", "tar -xpf /run/backup -C /var/lib"],
    ["cp -a", "cp -a /var/lib/cni /run/backup", "cp -a /run/backup/. /var/lib/cni"],
  ])("when the state is restored with %s", ([, backUp, restore], { node }) => {
    const [before, after, next] = node.pods(3);
    const add = useSubnet(node, 24);
    const first = add.flannelette(before);
    node.sh(backUp);
    const second = add[author](after);
    node.sh(`find /var/lib/cni -type f -delete; ${restore}`);
    expect([first, second]).not.toContain(add.flannelette(next));
    expectReachable(next, second);
  });
});

describe("after the leases were wiped,", () => {
  function wipedNode(node: TestNode) {
    node.add(node.pod(), CONFIG);
    node.sh(`rm ${LEASE_DIRECTORY}/*`);
  }

  test.for([
    ["DEL", "socket", "EMFILE"],
    ["DEL", "socket", "EPERM"],
    ["DEL", "recvfrom", "ENOBUFS"],
    ["GC", "sendto", "ENOMEM"],
  ])(
    "a host-local %s whose %s fails with %s does not make a live address free",
    ([verb, call, errno], { node, pod }) => {
      wipedNode(node);
      node.succeeds(
        verb,
        verb === "GC" ? undefined : { id: "other" },
        { ...HOST_LOCAL, cniVersion: "1.1.0" },
        failing(call, errno),
      );
      expect(addressesOf(node.add(pod, CONFIG))).not.toContain(FIRST);
    },
  );

  test("a host-local ADD that cannot look for a passing reason hands nothing out", ({ node, pod }) => {
    wipedNode(node);
    expectError(node.fails("ADD", pod, HOST_LOCAL, failing("socket", "EMFILE")), 5, "too many open files");
    expect(addressesOf(node.add(pod, HOST_LOCAL))).not.toContain(FIRST);
  });

  test.for(["DEL", "GC"])("a %s from another namespace does not make a live address free", (verb, { node, pod }) => {
    wipedNode(node);
    node.succeeds(
      verb,
      verb === "GC" ? undefined : { id: "other" },
      { ...CONFIG, cniVersion: "1.1.0" },
      fromAnotherHost(node),
    );
    expect(addressesOf(node.add(pod, CONFIG))).not.toContain(FIRST);
  });
});

test("host-local still works where netlink is closed to it", ({ node }) => {
  const closed = failing("socket", "EAFNOSUPPORT");
  const pods = node.pods(2);
  expect(pods.flatMap((pod) => addressesOf(node.add(pod, HOST_LOCAL, closed)))).toEqual([FIRST, "10.244.1.3"]);
  for (const pod of pods) node.del(pod, HOST_LOCAL, closed);
  expect(leases(node)).toEqual({});
});

test("from another namespace, upstream's live lease is unknown, and the tool says why", async () => {
  const node = await stockNode();
  const [pod, elsewhere] = node.pods(2);
  useSubnet(node, 24).upstream(pod);
  const reason = expect.stringContaining("may not be the node's network namespace");

  expect(JSON.parse(elsewhere.must([TOOL, "gc", "--json"]))).toMatchObject({
    reclaimed: [],
    unknown: 1,
    reasons: [reason],
  });
  expect(JSON.parse(elsewhere.must([TOOL, "leases", "--json"])).leases).toMatchObject([{ state: "unknown", reason }]);
  for (const command of ["gc", "leases"]) expect(elsewhere.must([TOOL, command])).toEqual(reason);
  collectProvenDead(node, CONFIG, fromAnotherHost(node));
  expect(leases(node)).toEqual({ [FIRST]: leaseOf(pod) });

  node.vanish(pod);
  expect(toolJson(node, "gc")).toMatchObject({ reclaimed: [{ address: FIRST }], unknown: 0 });
});

describe("while links come and go faster than they can be listed,", () => {
  /** Returns once the churn is running. It ends with the node. */
  function churnLinks(node: TestNode) {
    const pairs = effort(400, 1000);
    node.ip(...Array.from({ length: pairs }, (_, number) => `link add idle${number} type veth peer name far${number}`));
    const script = `n=0; while :; do n=$((n + 1)); echo "link add busy$n type ifb"; [ $n -lt 4000 ] || break; done`;
    return node.start(["sh", "-c", `${script} | ip -batch -`]);
  }

  test("our dead pod gives way", ({ node, pod }) => {
    useSubnet(node, 30).flannelette(pod);
    node.vanish(pod);
    churnLinks(node);
    expectTakenBack(node);
  });

  test("our live pod does not", ({ node, pod }) => {
    useSubnet(node, 30).flannelette(pod);
    churnLinks(node);
    expectError(node.fails("ADD", node.pod(), CONFIG), 11, RANGE_FULL);
    expectReachable(pod, GATEWAY);
  });
});

test("a full range is blamed on the subnet's size only if no lease is in doubt", ({ node, pod }) => {
  useSubnet(node, 30).upstream(pod);
  expectError(node.fails("ADD", node.pod(), CONFIG), 11, RANGE_FULL, "larger subnet");
  pod.ip("address flush dev eth0");
  const error = node.fails("ADD", node.pod(), CONFIG);
  expectError(error, 11, RANGE_FULL, "1 lease may be a dead pod's", "shows no leased address");
  expect(error.text).not.toContain("larger subnet");
});
