// What uninstall says that it leaves on disk.
import { expect, test } from "vitest";
import { CNI_PATH, cnitool, type TestNode } from "../support/index.ts";
import {
  bareNode,
  CONF_DIR,
  CONFLIST,
  conflist,
  FLANNEL,
  foreignPlugin,
  KEPT,
  TOOL,
  tool,
  toolJson,
} from "./support.ts";

const safetyByPath = (report) => Object.fromEntries(report.remains.map(({ path, safe }) => [path, safe]));

async function upstreamNode() {
  const node = await bareNode();
  node.write(FLANNEL, foreignPlugin(), 0o755);
  node.installUpstream("portmap", "bridge", "host-local");
  return node;
}

function runOnePod(node: TestNode) {
  const pod = node.pod();
  cnitool(node, "add", "cbr0", pod);
  cnitool(node, "del", "cbr0", pod);
}

test("it lists the files at the config's own paths, and its commands remove them all", async () => {
  const node = await upstreamNode();
  const state = "/var/lib/pod state";
  const paths = { dataDir: `${state}/saved`, ipam: { dataDir: `${state}/leases` }, logFile: `${state}/log` };
  node.write(CONFLIST, conflist({}, paths));
  node.must([TOOL, "install", "--subnet", "10.244.7.0/24", "--network", "10.244.0.0/16"]);
  runOnePod(node);
  node.remove(FLANNEL); // as `cp -f` does while DEL's child still runs the file
  node.write(FLANNEL, foreignPlugin("2"), 0o755);
  const planned = toolJson(node, "uninstall", "--dry-run");

  const report = toolJson(node, "uninstall");

  expect(safetyByPath(report)).toEqual({
    [KEPT]: "now",
    "/run/flannelette": "now",
    [`${state}/leases/.flannelette`]: "now",
    [`${state}/saved/.flannelette`]: "now",
    [`${state}/log`]: "now",
    [CONFLIST]: "after-flannel",
    [`${CONF_DIR}/flannel-subnet.env`]: "after-flannel",
    [`${state}/leases/cbr0`]: "after-flannel",
    [`${state}/saved`]: "after-flannel",
  });
  expect(planned.remains).toEqual(report.remains);
  const text = tool(node, "uninstall").stdout;
  for (const { command } of report.remains) {
    expect(text).toContain(`  ${command} `);
    node.sh(command);
  }
  expect(node.must(["find", state, CONF_DIR, "!", "-type", "d"])).toBe("");
  expect(node.list(CNI_PATH)).toEqual(["bridge", "flannel", "host-local", "portmap"]);
  expect(toolJson(node, "uninstall").remains).toEqual([]);
});

test("while our portmap has to stay, its records are not to be removed", async () => {
  const node = await upstreamNode();
  node.remove(`${CNI_PATH}/portmap`);
  node.must([TOOL, "install"]);
  const portMappings = [{ hostPort: 8080, containerPort: 80, protocol: "tcp" }];
  cnitool(node, "add", "cbr0", node.pod(), { capabilities: { portMappings } });
  expect(safetyByPath(toolJson(node, "uninstall"))).toMatchObject({ "/run/flannelette": "after-uninstall" });
});

test("without a config, it looks in the default places", async () => {
  const node = await upstreamNode();
  node.must([TOOL, "install"]);
  runOnePod(node);
  node.remove(CONFLIST);
  expect(safetyByPath(toolJson(node, "uninstall"))).toEqual({
    "/run/flannelette": "now",
    "/var/lib/cni/networks/.flannelette": "now",
    "/var/lib/cni/flannel/.flannelette": "now",
  });
});

test("a node that never had flannelette has no remains", async () => {
  const node = await upstreamNode();
  node.write(CONFLIST, conflist());
  expect(toolJson(node, "uninstall")).toMatchObject({ status: 0, remains: [] });
});
