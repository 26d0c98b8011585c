// A node that is itself a container keeps its disk and the boot id when it restarts. So does a foreign namespace of a
// running node, which must not be taken for a restart.
import { describe, expect, onTestFinished, test } from "vitest";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import {
  expectError,
  expectReachable,
  filesUnder,
  leases,
  newNode,
  type NodeOptions,
  type TestNode,
} from "../support/index.ts";
import { collectProvenDead, CONFIG, GATEWAY, leaseOf, RANGE_FULL, RECORDS, useSubnet } from "./support.ts";

/** Returns a function that starts a container with a /29, on a disk that all of them share. */
function containersOnOneDisk() {
  const disk = mkdtempSync(join(tmpdir(), "flannelette-disk-"));
  onTestFinished(() => rmSync(disk, { recursive: true }));
  return async (options: NodeOptions = {}) => {
    const node = await newNode({ hostname: "worker", pidNamespace: true, ...options });
    node.sh('mkdir /var/lib/cni; mount -n --bind "$1" /var/lib/cni', disk);
    return { node, add: useSubnet(node, 29) };
  };
}

const newPods = (node: TestNode, prefix: string, count: number) =>
  Array.from({ length: count }, (_, n) => node.pod(`${prefix}${n}`));

describe("after a restart", () => {
  test.for(["this release", "upstream too", "0.2.0 too"])("a range that %s filled is free again", async (authors) => {
    const start = containersOnOneDisk();
    for (const life of ["a", "b", "c"]) {
      const { node, add } = await start();
      const pods = newPods(node, life, 5);
      for (const pod of pods)
        add[authors === "upstream too" && pod === pods[4] && life === "a" ? "upstream" : "flannelette"](pod);
      expect(Object.values(leases(node)).sort()).toEqual(pods.map((pod) => leaseOf(pod)).sort());
      expect(
        filesUnder(node, "/var/lib/cni/flannel").filter((file) => !pods.some((pod) => file.endsWith(pod.id))),
      ).toEqual([]);
      expectError(node.fails("ADD", node.pod(), CONFIG), 11, RANGE_FULL);
      if (authors === "0.2.0 too") node.sh(`sed -i 's/"hostName":"worker",//' ${RECORDS}/${pods[0].id}:eth0`);
      node.close();
    }
  });

  test("a container that comes back under its id gets an address", async () => {
    const start = containersOnOneDisk();
    const before = await start();
    before.add.flannelette(before.node.pod("web"));
    before.node.close();
    const { node, add } = await start();
    const pod = node.pod("web");
    const address = add.flannelette(pod);
    expect(leases(node)).toEqual({ [address]: leaseOf(pod) });
  });
});

describe("a running node loses nothing", () => {
  async function fullNode(start: ReturnType<typeof containersOnOneDisk>, prepare = "") {
    const { node, add } = await start();
    node.sh(prepare);
    const pods = node.pods(5);
    for (const pod of pods) add[pod === pods[4] ? "upstream" : "flannelette"](pod);
    const before = leases(node);
    const expectIntact = () => {
      expect(leases(node)).toEqual(before);
      expectReachable(pods[0], GATEWAY);
    };
    return { node, expectIntact };
  }

  function expectRefused(node: TestNode, wrapper: string[] = []) {
    expectError(
      node.fails("ADD", node.pod("stranger"), CONFIG, { wrapper }),
      11,
      RANGE_FULL,
      "another network namespace",
    );
    collectProvenDead(node, CONFIG, { wrapper });
  }

  test("to a namespace that shares its /run, and sees none of its processes", async () => {
    const { node, expectIntact } = await fullNode(containersOnOneDisk());
    expectRefused(node, [
      "nsenter",
      `--net=${node.pod("other").netns}`,
      "/bin/unshare",
      "--pid",
      "--fork",
      "--mount-proc",
    ]);
    expectIntact();
  });

  test("to a namespace with a /run of its own, which sees its processes", async () => {
    const { node, expectIntact } = await fullNode(containersOnOneDisk());
    node.remove("/run/flannelette");
    expectRefused(node, ["nsenter", `--net=${node.pod("other").netns}`]);
    expectIntact();
  });

  test("to a foreign namespace, although all of its pods are upstream's and have no record", async () => {
    const { node, add } = await containersOnOneDisk()();
    for (const pod of node.pods(5)) add.upstream(pod);
    const before = leases(node);
    expectRefused(node, ["nsenter", `--net=${node.pod("other").netns}`]);
    expect(leases(node)).toEqual(before);
  });

  test("to a container of another name that mounts its disk", async () => {
    const start = containersOnOneDisk();
    const { expectIntact } = await fullNode(start);
    expectRefused((await start({ hostname: "debugger" })).node);
    expectIntact();
  });

  test("to a GC in a container of the same name, where no pod has been added", async () => {
    const start = containersOnOneDisk();
    const { expectIntact } = await fullNode(start);
    collectProvenDead((await start()).node);
    expectIntact();
  });

  test("if its /run could not take the mark", async () => {
    const start = containersOnOneDisk();
    const { expectIntact } = await fullNode(
      start,
      "mkdir /run/flannelette; mount -n -t tmpfs -o ro tmpfs /run/flannelette",
    );
    expectRefused((await start()).node);
    expectIntact();
  });
});
