// Neither install nor uninstall stops containers from starting, or flanneld.
import { statSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { BINARY, CHECKOUT, CNI_PATH, cnitool, IPV4, type TestNode } from "../support/index.ts";
import {
  bareNode,
  CONF_DIR,
  CONFLIST,
  FLANNEL,
  foreignPlugin,
  idsOf,
  isOurPlugin,
  RELEASE,
  TOOL,
  toolJson,
} from "./support.ts";

describe("on a host with kind's network", () => {
  const KIND = "10-kindnet.conflist";
  const FIXED_SUBNET = ["--subnet", "10.244.7.0/24", "--network", "10.244.0.0/16"];

  async function kindNode(name = KIND) {
    const node = await bareNode({ subnet: null });
    node.installUpstream("ptp", "host-local", "portmap");
    const ptp = { type: "ptp", ipam: { type: "host-local", ranges: [[{ subnet: "10.99.0.0/24" }]] } };
    const plugins = [ptp, { type: "portmap", capabilities: { portMappings: true } }];
    node.write(`${CONF_DIR}/${name}`, JSON.stringify({ cniVersion: "0.3.1", name: "kindnet", plugins }));
    return node;
  }

  /** Starts a container as a runtime does, with the first config. Returns its address. */
  function startContainer(node: TestNode): string {
    const first = node.list(CONF_DIR).find((name) => name.endsWith(".conflist"));
    return cnitool(node, "add", JSON.parse(node.read(`${CONF_DIR}/${first}`)).name, node.pod()).ips[0].address;
  }

  test.for([
    ["no flanneld", KIND, false],
    ["flanneld", KIND, true],
    ["no flanneld, and a config that sorts first", "05-kindnet.conflist", false],
  ] as const)("and %s, install writes no config", async ([, name, hasFlanneld]) => {
    const node = await kindNode(name);
    if (hasFlanneld) node.writeSubnetEnv(IPV4);
    expect(toolJson(node, "install")).toMatchObject({ status: 0, findings: [{ id: "config-not-written" }] });
    expect([isOurPlugin(node), node.list(CONF_DIR)]).toEqual([true, [name]]);
    expect(startContainer(node)).toBe("10.99.0.2/24");
    node.must([TOOL, "uninstall"]);
    expect(startContainer(node)).toBe("10.99.0.3/24");
  });

  test("whose plugins lie where the tool does not look, install writes no config either", async () => {
    const node = await kindNode();
    node.remove(`${CNI_PATH}/ptp`);
    expect(idsOf(toolJson(node, "install"))).toEqual(["config-not-written"]);
  });

  test("--subnet switches the node to flannel, and uninstall switches it back", async () => {
    const node = await kindNode();
    node.must([TOOL, "install", ...FIXED_SUBNET]);
    expect(startContainer(node)).toBe("10.244.7.2/24");
    node.must([TOOL, "uninstall"]);
    expect(node.list(CONF_DIR)).toEqual([KIND]);
    expect(startContainer(node)).toBe("10.99.0.2/24");
  });

  test.for(["no flannel", "upstream's flannel"])("and %s, uninstall removes the config that hides it", async (what) => {
    const node = await kindNode();
    if (what !== "no flannel") node.write(FLANNEL, foreignPlugin(), 0o755);
    node.sh(`mv ${CONF_DIR}/${KIND} /run; ${TOOL} install; mv /run/${KIND} ${CONF_DIR}`);
    expect(node.exists(CONFLIST)).toBe(true);
    node.must([TOOL, "uninstall"]);
    expect(startContainer(node)).toBe("10.99.0.2/24");
  });

  test("uninstall leaves the config while upstream's flannel can serve it", async () => {
    const node = await kindNode();
    node.write(FLANNEL, foreignPlugin(), 0o755);
    node.must([TOOL, "install", ...FIXED_SUBNET]);
    node.must([TOOL, "uninstall"]);
    expect(node.exists(CONFLIST)).toBe(true);
  });

  test("uninstall leaves a plugin that install added and that network has come to need", async () => {
    const node = await kindNode();
    node.remove(`${CNI_PATH}/portmap`);
    node.must([TOOL, "install"]);
    expect(idsOf(toolJson(node, "uninstall"))).toContain("plugin-kept");
    expect(startContainer(node)).toBe("10.99.0.2/24");
  });
});

describe.for([
  ["cp", ["/opt/image-bin/cp", "-f", `${RELEASE}/flannel`, FLANNEL]],
  ["install", ["env", "FLANNELETTE_INIT_CONTAINER=1", TOOL, "install", "--no-config"]],
] as const)("%s in an init container", ([, command]) => {
  /** The plugin directory has room for this many copies of the plugin, and a little more. */
  async function nodeWithRoomFor(copies: number) {
    const node = await bareNode();
    node.sh(`mkdir /opt/image-bin; ln -s ${TOOL} /opt/image-bin/cp`);
    node.sh(`mount -t tmpfs -o size=${copies * statSync(BINARY).size + 65_536} tmpfs ${CNI_PATH}`);
    node.installUpstream("portmap", "loopback", "bandwidth");
    return node;
  }
  const leftovers = (node: TestNode) => node.list(CNI_PATH).filter((name) => name.includes("flannelette"));

  test("succeeds when only the tool does not fit", async () => {
    const node = await nodeWithRoomFor(1);
    expect(node.must(command)).toMatch(/tool-not-installed.*\n.*no space left/);
    expect([isOurPlugin(node), leftovers(node)]).toEqual([true, []]);
  });

  test.for([
    ["is a directory", `mkdir ${CNI_PATH}/flannelette`],
    ["is in a read-only directory", `cp ${RELEASE}/flannel ${FLANNEL}; mount -o remount,bind,ro ${CNI_PATH}`],
  ])("succeeds when the tool's place %s", async ([, setUp]) => {
    const node = await nodeWithRoomFor(9);
    node.sh(setUp);
    expect(node.must(command)).toContain("[tool-not-installed]");
    expect(isOurPlugin(node)).toBe(true);
  });

  test("gives up the tool to make room for an upgrade", async () => {
    const node = await nodeWithRoomFor(
      1 + Math.ceil(statSync(`${CHECKOUT}/dist/flannelette`).size / statSync(BINARY).size),
    );
    node.must(command);
    node.sh(`! cat /dev/zero >${CNI_PATH}/ballast; echo next release >>${RELEASE}/flannel`);
    expect(node.must(command)).not.toContain("plugin-not-installed");
    expect(isOurPlugin(node)).toBe(true);
  });

  test("with no room for the plugin, fails only if the node has none", async () => {
    const node = await nodeWithRoomFor(0);
    expect(node.run(command)).toMatchObject({ status: 1, stderr: expect.stringContaining("no space left") });
    node.write(FLANNEL, foreignPlugin(), 0o755);
    expect(node.must(command)).toContain("[plugin-not-installed]");
    expect(node.read(FLANNEL)).toBe(foreignPlugin());
  });
});
