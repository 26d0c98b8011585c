// Which names install takes, several runs at once, and what uninstall leaves.
import { expect, test } from "vitest";
import { CNI_PATH, type TestNode } from "../support/index.ts";
import {
  bareNode,
  CONF_DIR,
  everything,
  FLANNEL,
  foreignPlugin,
  idsOf,
  isOurPlugin,
  KEPT,
  TOOL,
  toolJson,
} from "./support.ts";

const NAMES = ["bandwidth", "bridge", "firewall", "flannel", "host-local", "loopback", "portmap", "tuning"];

async function nodeWith(names: string[]) {
  const node = await bareNode();
  for (const name of names) node.write(`${CNI_PATH}/${name}`, foreignPlugin(name), 0o755);
  return node;
}

const ours = (node: TestNode) => NAMES.filter((name) => isOurPlugin(node, `${CNI_PATH}/${name}`));

test.for([
  [[], ["flannel"]],
  [["--all-names"], ["bridge", "flannel", "host-local"]],
  [
    ["--plugins", "portmap, loopback,"],
    ["flannel", "loopback", "portmap"],
  ],
  [
    ["--plugins=bridge", "--plugins=bandwidth", "--no-config"],
    ["bandwidth", "bridge", "flannel"],
  ],
  [
    ["--plugins", "tuning,firewall"],
    ["firewall", "flannel", "tuning"],
  ],
  [["--plugins", "all"], NAMES],
])("install %j replaces %j, and uninstall brings them back", async ([options, replaced]) => {
  const node = await nodeWith(NAMES);
  node.must([TOOL, "install", ...options]);
  expect(ours(node)).toEqual(replaced);
  expect(toolJson(node, "uninstall")).toMatchObject({ status: 0, findings: [] });
  expect(node.list(CNI_PATH)).toEqual(NAMES);
  for (const name of NAMES) expect(node.read(`${CNI_PATH}/${name}`)).toBe(foreignPlugin(name));
});

test.for(["portmpa", "", "ptp,portmap"])("--plugins %j is wrong usage", async (list) => {
  const node = await nodeWith(NAMES);
  const before = everything(node);
  expect(toolJson(node, "install", "--plugins", list)).toMatchObject({
    status: 2,
    error: expect.stringContaining("loopback"),
  });
  expect(everything(node)).toBe(before);
});

test("absent plugins are added, and uninstall leaves the one that the config cannot do without", async () => {
  const node = await nodeWith(["flannel", "bridge", "host-local", "loopback"]);
  node.must([TOOL, "install"]);
  expect(ours(node)).toEqual(["bandwidth", "firewall", "flannel", "portmap", "tuning"]);
  expect(idsOf(toolJson(node, "uninstall"))).toEqual(["plugin-kept"]);
  expect(ours(node)).toEqual(["portmap"]);

  node.write(`${CNI_PATH}/portmap`, foreignPlugin(), 0o755);
  expect(JSON.parse(node.must([`${CNI_PATH}/flannelette`, "uninstall", "--json"])).findings).toEqual([]);
  expect(node.list(CNI_PATH)).toEqual(NAMES.filter((name) => !["bandwidth", "firewall", "tuning"].includes(name)));
});

test("a portmap link that leads nowhere is neither replaced nor named in the config", async () => {
  const node = await bareNode();
  node.sh(`ln -s /opt/elsewhere ${CNI_PATH}/portmap`);
  expect(idsOf(toolJson(node, "install"))).toEqual(["no-portmap"]);
  expect(node.must(["readlink", `${CNI_PATH}/portmap`])).toBe("/opt/elsewhere\n");
});

test.for([
  ["install", "link,linkat"],
  ["uninstall", "rename,renameat,renameat2"],
])("a slow %s and another install at once do not lose the kept plugin", async ([command, calls]) => {
  const node = await nodeWith(["flannel"]);
  if (command === "uninstall") node.must([TOOL, "install"]);
  // The first run has made its plan, and stalls before the change that matters. The second starts just then.
  const inject = calls
    .split(",")
    .map((call) => `?${call}`)
    .join();
  node.sh(`strace -o /run/trace -e 'trace=${inject}' -e 'inject=${inject}:delay_enter=2s:when=1' ${TOOL} ${command} & first=$!
    until [ -s /run/trace ]; do sleep 0.01; done
    ${TOOL} install; wait $first`);
  expect([isOurPlugin(node), node.read(KEPT)]).toEqual([true, foreignPlugin("flannel")]);
});

test.for(["install", "uninstall"])("%s sweeps up after a killed run", async (command) => {
  const node = await nodeWith(["flannel"]);
  node.run(["strace", "-o", "/dev/null", "--inject=fsync:signal=KILL:when=2", TOOL, "install"]);
  const hidden = () => [...node.list(CNI_PATH), ...node.list(CONF_DIR)].filter((name) => name.startsWith("."));
  expect(hidden()).toHaveLength(1);
  if (command === "install") node.write(`${CONF_DIR}/${hidden()[0]}`, "");
  node.must([TOOL, command]);
  expect(hidden()).toEqual([]);
  expect(node.read(command === "install" ? KEPT : FLANNEL)).toBe(foreignPlugin("flannel"));
});

/** As k3s does when it starts: it renews every link, and leaves regular files alone. */
function startK3s(node: TestNode, release: string) {
  node.write(`/opt/k3s/${release}/bin/cni`, foreignPlugin(release), 0o755);
  node.sh(`cd ${CNI_PATH}; for name in cni ${NAMES.join(" ")}; do
    if [ -L $name ] || [ ! -e $name ]; then ln -sf /opt/k3s/${release}/bin/cni $name; fi; done`);
}

test.for(["deleted", "still there"])(
  "after a k3s upgrade, with the old release %s, uninstall links to the new",
  async (old) => {
    const node = await bareNode();
    startK3s(node, "old");
    node.must([TOOL, "install", "--no-config", "--plugins", "portmap"]);
    startK3s(node, "new");
    if (old === "deleted") node.remove("/opt/k3s/old");
    expect(toolJson(node, "uninstall")).toMatchObject({ status: 0, findings: [] });
    expect(node.list(CNI_PATH)).toEqual([...NAMES, "cni"].sort());
    for (const name of NAMES) expect(node.must(["cat", `${CNI_PATH}/${name}`])).toBe(foreignPlugin("new"));
  },
);

test.for([`ln -sf /opt/gone ${KEPT}`, `chmod -x ${KEPT}`])(
  "uninstall does not restore what cannot run: %s",
  async (damage) => {
    const node = await nodeWith(NAMES);
    node.sh(`${TOOL} install --plugins all; ${damage}`);
    const before = everything(node);
    expect(toolJson(node, "uninstall")).toMatchObject({ status: 1, error: expect.stringContaining(KEPT) });
    expect(everything(node)).toBe(before);
  },
);
