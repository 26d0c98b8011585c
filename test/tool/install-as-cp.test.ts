// The tool under the name `cp`. test/release/switch.test.ts runs it in the image.
import { expect, test } from "vitest";
import { CNI_PATH, type TestNode } from "../support/index.ts";
import { bareNode, CONF_DIR, everything, FLANNEL, foreignPlugin, isOurPlugin, KEPT, RELEASE, TOOL } from "./support.ts";

const CP = "/opt/image-bin/cp";
const SOURCE = `${RELEASE}/flannel`;
const CONFIG_SOURCE = "/run/kube-flannel/cni-conf.json";
const CONFIG = `${CONF_DIR}/10-flannel.conflist`;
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
    ["--after= needs a path", "--after=", SOURCE, FLANNEL],
    ["not the name of a CNI config", "-f", "/etc/kube-flannel/cni-conf.json", `${CONF_DIR}/10-flannel`],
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

test.for([
  { plugins: "flannel", ours: ["flannel", "bandwidth", "loopback"] },
  { plugins: "portmap,loopback", ours: ["flannel", "bandwidth", "loopback", "portmap"] },
  { plugins: "firewall,tuning", ours: ["flannel", "bandwidth", "loopback", "firewall", "tuning"] },
])("FLANNELETTE_PLUGINS=$plugins replaces those plugins, and adds the absent ones", async ({ plugins, ours }) => {
  const node = await upstreamNode();
  node.write(`${CNI_PATH}/portmap`, foreignPlugin(), 0o755);

  node.must([CP, "-f", SOURCE, FLANNEL], { env: { FLANNELETTE_PLUGINS: plugins } });

  expect(node.list(CNI_PATH).filter((name) => isOurPlugin(node, `${CNI_PATH}/${name}`))).toEqual(ours.toSorted());
  expect(node.list(CONF_DIR)).toEqual([]);
});

test("it copies a CNI config, and leaves an equal one alone", async () => {
  const node = await upstreamNode();
  const copy = (text: string) => {
    node.write(CONFIG_SOURCE, text);
    node.must([CP, "-f", CONFIG_SOURCE, CONFIG]);
    expect(node.read(CONFIG)).toBe(text);
    return node.must(["stat", "--format=%a %i", CONFIG]);
  };

  const first = copy('{"name":"first"}');

  expect(first).toMatch(/^644 /);
  expect(copy('{"name":"first"}')).toBe(first);
  expect(copy("{}")).not.toBe(first);
  expect(node.list(CONF_DIR)).toEqual(["10-flannel.conflist"]);
});

test("no config is installed without its source, its directory, or the file that --after names", async () => {
  const node = await upstreamNode();
  node.write(CONFIG_SOURCE, "{}");
  const afterAwaited = ["--after=/run/awaited", CONFIG_SOURCE, CONFIG];
  for (const [complaint, ...args] of [
    ["is missing or empty", "/run/absent.json", CONFIG],
    ["mount the node's config directory", CONFIG_SOURCE, "/opt/absent/10-flannel.conflist"],
    ["only once /run/awaited exists", ...afterAwaited],
  ]) {
    expect(node.run([CP, ...args])).toMatchObject({ status: 1, stderr: expect.stringContaining(complaint) });
  }
  expect(node.list(CONF_DIR)).toEqual([]);

  node.write("/run/awaited", "");
  node.must([CP, ...afterAwaited]);
  expect(node.read(CONFIG)).toBe("{}");
});
