import { expect, test } from "vitest";
import { addressesOf, cnitool, link, outside, OUTSIDE, serve, sourceSeen, UPLINK } from "../support/index.ts";
import { bareNode, CONF_DIR, CONFLIST, everything, STOCK_TEXT, TOOL, tool, toolJson } from "./support.ts";

const SUBNET = ["--subnet", "10.88.7.0/24", "--network", "10.88.0.0/16"];
const ENV = `${CONF_DIR}/flannel-subnet.env`;
const OPTION = `"subnetFile": "${ENV}"`;

test("without flanneld, pods get both families and reach the world masqueraded", async () => {
  const node = await bareNode({ subnet: null });
  const { status, stdout } = tool(
    node,
    "install",
    ...SUBNET,
    "--subnet=fd00:7::/64",
    "--network=fd00::/16",
    "--mtu=1400",
  );
  expect(status).toBe(0);
  expect(stdout).toMatch(/no overlay[^]*must be unique/);
  expect(node.exists("/run/flannel")).toBe(false);

  const pod = node.pod();
  expect(addressesOf(cnitool(node, "add", "cbr0", pod))).toEqual(["10.88.7.2", "fd00:7::2"]);
  expect(link(pod, "eth0").mtu).toBe(1400);
  await serve(outside(node));
  expect(sourceSeen(pod, OUTSIDE.v4)).toBe(UPLINK.v4);
});

test.for([
  ["stock", STOCK_TEXT, STOCK_TEXT.replace('"flannel",', `"flannel",\n      ${OPTION},`)],
  [
    "CRLF, tabs and a byte-order mark",
    '\ufeff{\r\n\t"name": "é",\r\n\t"Type": "flannel"\r\n}',
    `\ufeff{\r\n\t"name": "é",\r\n\t"Type": "flannel",\r\n\t${OPTION}\r\n}`,
  ],
  [
    "look-alikes elsewhere",
    '{"//":"\\"type\\": \\\\","plugins":[{"type":"x","subnetFile":"a","n":1.0},{"delegate":{"type":"ptp"},"type":"flannel"}]}',
    `{"//":"\\"type\\": \\\\","plugins":[{"type":"x","subnetFile":"a","n":1.0},{"delegate":{"type":"ptp"},"type":"flannel", ${OPTION}}]}`,
  ],
  [
    "the option set already, twice",
    '{"subnetfile":"/a","type":"flannel","SubnetFile" : "/b"}',
    `{"subnetfile":"${ENV}","type":"flannel","SubnetFile" : "${ENV}"}`,
  ],
])("an existing config keeps every other byte: %s", async ([, before, after]) => {
  const node = await bareNode();
  node.write(CONFLIST, before);
  node.must([TOOL, "install", ...SUBNET]);
  expect(node.read(CONFLIST)).toBe(after);
  expect(toolJson(node, "install", ...SUBNET).changes).toEqual([]);
});

test("a linked config stays a link, and keeps its mode", async () => {
  const node = await bareNode();
  node.write("/var/lib/managed/flannel", STOCK_TEXT, 0o640);
  node.sh(
    `mkdir -p ${CONF_DIR}; ln -s /var/lib/managed/flannel ${CONFLIST}; umask 077; ${TOOL} install "$@"`,
    ...SUBNET,
  );
  expect(node.read("/var/lib/managed/flannel")).toContain(OPTION);
  expect(node.must(["stat", "-c%F %a", CONFLIST, "/var/lib/managed/flannel"])).toBe(
    "symbolic link 777\nregular file 640\n",
  );
});

test("a relative --conf-dir is written as an absolute path", async () => {
  const node = await bareNode();
  node.sh(`cd /etc/cni; ${TOOL} install --conf-dir ./net.d/ "$@"`, ...SUBNET);
  expect(node.read(CONFLIST)).toContain(OPTION);
});

test("a dry run, or a config that cannot be edited, changes nothing", async () => {
  const node = await bareNode();
  node.write(CONFLIST, STOCK_TEXT);
  node.write("/opt/broken/10-flannel.conflist", "{,}");
  const before = everything(node);
  expect(toolJson(node, "install", "--dry-run", ...SUBNET).changes).toContainEqual({ action: "edit", path: CONFLIST });
  const refused = toolJson(node, "install", "--conf-dir", "/opt/broken", ...SUBNET);
  expect(refused).toMatchObject({ status: 1, error: expect.stringContaining("line 1, column 2") });
  expect(everything(node)).toBe(before);
});
