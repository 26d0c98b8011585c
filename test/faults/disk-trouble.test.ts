import { describe, expect, test } from "vitest";
import { effort } from "../support/effort.ts";
import { expectError, expectReachable, newNode, addressesOf, type TestNode } from "../support/index.ts";
import { expectFootprint, footprint, STATE_DIRECTORY, stateFiles } from "./support/footprint.ts";
import { HOST_LOCAL, STOCK, WITH_RULES, type Setup } from "./support/setups.ts";

const BALLAST = `${STATE_DIRECTORY}/ballast`;
const PAGE = 4096;

/** The state directory is a small disk of its own. */
async function nodeWithDisk(setup: Setup) {
  const node = await newNode(setup.node);
  node.sh('mkdir -p "$1"; mount -n -t tmpfs -o size=1m,nr_inodes=64 tmpfs "$1"', STATE_DIRECTORY);
  return node;
}

/** Each takes all of one resource but `spare` units. */
const SHORTAGES = {
  space(node: TestNode, spare = 0) {
    node.sh('! cat /dev/zero >"$1"; truncate -s "-$2" "$1"', BALLAST, String(spare * PAGE));
  },
  inodes(node: TestNode, spare = 0) {
    const script = 'mkdir "$1" || exit 0; cd "$1"; n=0; while true >$n; do n=$((n + 1)); done; seq "$2" | xargs rm -f';
    node.sh(script, BALLAST, String(spare));
  },
};

function remount(node: TestNode, mode: "ro" | "rw") {
  node.must(["mount", "-n", "-o", `remount,bind,${mode}`, STATE_DIRECTORY]);
}

// The setup with rules writes every file that the stock one does.
describe.for([...effort([], [STOCK]), WITH_RULES, HOST_LOCAL])("$name", (setup) => {
  const { config } = setup;

  async function nodeWithBystander() {
    const node = await nodeWithDisk(setup);
    const [bystander, pod] = node.pods(2);
    const result = node.add(bystander, config);
    const before = footprint(node);
    const expectOnlyBystander = (when: string) => {
      expectFootprint(node, before, when);
      node.check(bystander, config, result);
    };
    return { node, pod, expectOnlyBystander };
  }

  describe.for(Object.entries(SHORTAGES))("with no %s left", ([, exhaust]) => {
    test.for(["new", "busy"])("ADD on a %s node undoes itself wherever the room runs out", async (state) => {
      let refusals = 0;
      for (let spare = 0; ; spare++) {
        const node = await nodeWithDisk(setup);
        if (state === "busy") node.add(node.pod(), config);
        const before = footprint(node);
        const pod = node.pod();
        exhaust(node, spare);
        const reply = node.cni("ADD", pod, config);
        node.remove(BALLAST);
        if (!reply.error) {
          node.check(pod, config, reply.json);
          break;
        }
        refusals++;
        expectError(reply.error, 5, "no space left on device");
        expectFootprint(node, before, `after "${reply.error.text}"`);
        node.check(pod, config, node.add(pod, config));
      }
      expect(refusals).toBeGreaterThan(1);
    });

    test.for(["as ADD left it", "gone"])("DEL works with the index %s", async (index) => {
      const { node, pod, expectOnlyBystander } = await nodeWithBystander();
      node.add(pod, config);
      if (index === "gone") node.remove(...stateFiles(node).filter((file) => file.endsWith("/index")));
      exhaust(node);
      node.del(pod, config);
      node.remove(BALLAST);
      expectOnlyBystander("after DEL");
    });

    test("DEL of an unknown pod works on a node that has no state yet", async () => {
      const node = await nodeWithDisk(setup);
      exhaust(node);
      node.del(node.pod(), config);
      node.remove(BALLAST);
      expect(footprint(node)).toEqual([]);
    });

    test("the DEL after a refused ADD works, wherever the room ran out", async () => {
      for (let spare = 0; ; spare++) {
        const node = await nodeWithDisk(setup);
        const pod = node.pod();
        exhaust(node, spare);
        const reply = node.cni("ADD", pod, config);
        // Whatever the ADD has given back goes to someone else.
        node.sh('cat /dev/zero >>"$1.0" || :; n=1; while true >"$1.$n"; do n=$((n + 1)); done', BALLAST);
        node.del(pod, config);
        node.sh('rm -rf "$1"*', BALLAST);
        expect(footprint(node)).toEqual([]);
        if (!reply.error) break;
      }
    });

    test("DEL works, and can be repeated, when the lock file is gone", async () => {
      const { node, pod, expectOnlyBystander } = await nodeWithBystander();
      node.add(pod, config);
      node.sh('find "$1" -name lock -delete', STATE_DIRECTORY);
      exhaust(node);
      node.del(node.pod(), config);
      node.del(pod, config);
      node.del(pod, config);
      node.remove(BALLAST);
      expectOnlyBystander("after DEL");
    });

    test("CHECK works", async () => {
      const { node, pod } = await nodeWithBystander();
      const result = node.add(pod, config);
      exhaust(node);
      node.check(pod, config, result);
      if (setup !== HOST_LOCAL) expectReachable(node, addressesOf(result)[0]);
    });
  });

  describe("with the disk read-only", () => {
    test("ADD says so and leaves nothing, and the DEL that follows succeeds", async () => {
      const { node, pod, expectOnlyBystander } = await nodeWithBystander();
      remount(node, "ro");
      expectError(node.fails("ADD", pod, config), 5, "read-only file system", STATE_DIRECTORY);
      expectOnlyBystander("after the failed ADD");
      node.del(pod, config);
    });

    test("DEL with nothing to delete needs no lock file, and spares the container's other interface", async () => {
      const { node, pod } = await nodeWithBystander();
      const result = node.add(pod, config);
      node.sh('find "$1" -name lock -delete', STATE_DIRECTORY);
      remount(node, "ro");
      node.del(pod, config, { ifname: "eth1" });
      remount(node, "rw");
      node.check(pod, config, result);
    });

    test("DEL reports the lease that it cannot free, and finishes once the disk is writable", async () => {
      const { node, pod, expectOnlyBystander } = await nodeWithBystander();
      node.add(pod, config);
      remount(node, "ro");
      expectError(node.fails("DEL", pod, config), 5, "read-only file system");
      remount(node, "rw");
      node.del(pod, config);
      expectOnlyBystander("after the second DEL");
    });
  });
});
