// The tool under the name `cp`. test/release/switch.test.ts runs it in the image.
import { expect, test } from "vitest";
import { CNI_PATH, type TestNode } from "../support/index.ts";
import { bareNode, CONF_DIR, everything, FLANNEL, foreignPlugin, isOurPlugin, KEPT, RELEASE, TOOL } from "./support.ts";

const CP = "/opt/image-bin/cp";
const SOURCE = `${RELEASE}/flannel`;
const INSTALLED = ["flannel", "flannel.before-flannelette", "flannelette"];

async function upstreamNode() {
  const node = await bareNode();
  node.sh(`mkdir /opt/image-bin; ln -s ${TOOL} ${CP}`);
  node.write(FLANNEL, foreignPlugin(), 0o755);
  return node;
}

const rollOut = (node: TestNode) => node.must([CP, "-f", SOURCE, FLANNEL]);

/** Upstream's image has busybox's cp, which writes into the file that is there. */
function rollBack(node: TestNode, plugin: string) {
  node.write("/run/upstream-flannel", plugin, 0o755);
  node.must(["busybox", "cp", "-f", "/run/upstream-flannel", FLANNEL]);
}

test.for([
  [["-f", SOURCE, FLANNEL]],
  [[SOURCE, FLANNEL]],
  [[SOURCE, `${CNI_PATH}/`, "--force"]],
  [["-f", `${RELEASE}/./flannel`, CNI_PATH]],
])("cp %j installs flannel and the tool, and nothing else", async ([args]) => {
  const node = await upstreamNode();
  node.must([CP, ...args]);
  expect(isOurPlugin(node)).toBe(true);
  expect(node.read(KEPT)).toBe(foreignPlugin());
  expect(node.list(CNI_PATH)).toEqual(INSTALLED);
  expect(node.list(CONF_DIR)).toEqual([]);
});

test("in another directory it replaces a link, and not what that leads to", async () => {
  const node = await upstreamNode();
  node.sh(`mkdir /opt/other; ln -s ${FLANNEL} /opt/other/flannel`);
  node.must([CP, "-f", SOURCE, "/opt/other/flannel"]);
  expect(isOurPlugin(node, "/opt/other/flannel")).toBe(true);
  expect(node.list("/opt/other")).toEqual(INSTALLED);
  expect(node.read(FLANNEL)).toBe(foreignPlugin());
});

test("any other use is refused, and changes nothing", async () => {
  const node = await upstreamNode();
  const before = everything(node);
  for (const [complaint, ...args] of [
    ["one source and one destination"],
    ["one source and one destination", "-f", SOURCE],
    ["one source and one destination", "-f", SOURCE, ""],
    ["one source and one destination", SOURCE, TOOL, CNI_PATH],
    ['"-r" is not supported', "-r", SOURCE, FLANNEL],
    ['"--help" is not supported', "--help"],
    ["is not the plugin", "-f", "/etc/kube-flannel/cni-conf.json", `${CONF_DIR}/10-flannel.conflist`],
    ["is not the plugin", "-f", TOOL, FLANNEL],
    ["nor named flannel", "-f", SOURCE, `${CNI_PATH}/bridge`],
  ]) {
    const outcome = node.run([CP, ...args]);
    expect(outcome).toMatchObject({ status: 2, stdout: "", stderr: expect.stringContaining(complaint) });
    expect(outcome.stderr).toContain(`cp -f ${SOURCE} PLUGIN-DIRECTORY/flannel`);
  }
  expect(everything(node)).toBe(before);
});

test("it fails where the plugin directory is not mounted", async () => {
  const node = await upstreamNode();
  const outcome = node.run([CP, "-f", SOURCE, "/opt/absent/flannel"]);
  expect(outcome).toMatchObject({ status: 1, stderr: expect.stringContaining("mount the node's plugin directory") });
  expect(node.exists("/opt/absent")).toBe(false);
});

test("it upgrades the names that are ours already", async () => {
  const node = await upstreamNode();
  node.sh(`(cat ${SOURCE}; echo older) >${CNI_PATH}/portmap`);
  rollOut(node);
  expect(isOurPlugin(node, `${CNI_PATH}/portmap`)).toBe(true);
});

test("after a rollback to a newer upstream and another rollout, uninstall restores the newer", async () => {
  const node = await upstreamNode();
  rollOut(node);
  rollBack(node, foreignPlugin("2"));
  expect(node.read(FLANNEL)).toBe(foreignPlugin("2"));
  expect(node.read(KEPT)).toBe(foreignPlugin("1"));

  rollOut(node);
  node.must([`${CNI_PATH}/flannelette`, "uninstall"]);

  expect(node.read(FLANNEL)).toBe(foreignPlugin("2"));
  expect(node.list(CNI_PATH)).toEqual(["flannel"]);
});

test("a rollback that was interrupted does not spoil the plugin that is kept", async () => {
  const node = await upstreamNode();
  rollOut(node);
  rollBack(node, foreignPlugin().slice(0, 12));
  rollOut(node);
  expect(isOurPlugin(node)).toBe(true);
  expect(node.read(KEPT)).toBe(foreignPlugin());
});
