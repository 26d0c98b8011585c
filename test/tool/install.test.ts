import { expect, test } from "vitest";
import { CNI_PATH, cnitool, expectReachable, IPV4, leases, nftRuleset, UPSTREAM_PLUGINS } from "../support/index.ts";
import {
  bareNode,
  CONF_DIR,
  CONFLIST,
  conflist,
  everything,
  FLANNEL,
  foreignPlugin,
  idsOf,
  isOurPlugin,
  KEPT,
  RELEASE,
  STOCK_TEXT,
  TOOL,
  tool,
  toolJson,
} from "./support.ts";

async function upstreamNode() {
  const node = await bareNode();
  node.write(FLANNEL, foreignPlugin(), 0o755);
  node.installUpstream("portmap", "bridge", "host-local");
  return node;
}

test("on an empty node, install is all that a pod needs", async () => {
  const node = await bareNode();
  node.remove("/opt/cni", CONF_DIR);
  const report = toolJson(node, "install");
  expect(report).toMatchObject({ status: 0, dryRun: false });
  expect(idsOf(report)).toEqual([]);
  expect(node.list(CNI_PATH)).toEqual([
    "bandwidth",
    "firewall",
    "flannel",
    "flannelette",
    "loopback",
    "portmap",
    "tuning",
  ]);
  expect(JSON.parse(node.read(CONFLIST))).toEqual(JSON.parse(STOCK_TEXT));
  expect(cnitool(node, "add", "cbr0", node.pod()).ips[0].address).toBe("10.244.1.2/24");
});

test("on a filesystem without hard links, the plugin that it replaces is kept as a copy", async () => {
  const node = await upstreamNode();
  node.must(["strace", "-o", "/run/trace", "--inject=link,linkat:error=EPERM", TOOL, "install"]);
  expect(node.read("/run/trace")).toMatch(/^link.*INJECTED/m);
  expect(isOurPlugin(node)).toBe(true);
  expect(node.read(KEPT)).toBe(foreignPlugin());
  expect(node.must(["stat", "-c", "%a", KEPT]).trim()).toBe("755");
});

test("it keeps the plugin that it replaces without running it, and writes the stock config", async () => {
  const node = await upstreamNode();
  const planned = toolJson(node, "install", "--dry-run").changes;
  node.sh(`umask 077; ${TOOL} install`);
  expect(planned).toEqual([
    { action: "keep", path: KEPT },
    { action: "install", path: FLANNEL },
    { action: "install", path: `${CNI_PATH}/loopback` },
    { action: "install", path: `${CNI_PATH}/bandwidth` },
    { action: "install", path: `${CNI_PATH}/firewall` },
    { action: "install", path: `${CNI_PATH}/tuning` },
    { action: "write", path: CONFLIST },
    { action: "install", path: `${CNI_PATH}/flannelette` },
  ]);
  expect(isOurPlugin(node)).toBe(true);
  expect(node.read(KEPT)).toBe(foreignPlugin());
  expect(JSON.parse(node.read(CONFLIST))).toEqual(JSON.parse(STOCK_TEXT));
  expect(node.must(["stat", "-c%a", FLANNEL, CONFLIST])).toBe("755\n644\n");
  expect(node.exists("/run/foreign-plugin-ran")).toBe(false);
});

test("repeated, also from the plugin directory, it changes nothing", async () => {
  const node = await upstreamNode();
  node.must([TOOL, "install"]);
  const before = everything(node);
  expect(toolJson(node, "install")).toMatchObject({ status: 0, changes: [], findings: [] });
  expect(node.must([`${CNI_PATH}/flannelette`, "install"])).toContain("already installed");
  expect(everything(node)).toBe(before);
});

test("an upgrade replaces every name that is ours, and never the kept plugin", async () => {
  const node = await upstreamNode();
  node.must([TOOL, "install", "--all-names"]);
  node.sh(`echo next release >>${RELEASE}/flannel; ${TOOL} install`);
  for (const name of ["flannel", "bridge", "host-local"]) expect(isOurPlugin(node, `${CNI_PATH}/${name}`)).toBe(true);
  expect(node.read(KEPT)).toBe(foreignPlugin());
});

test("upstream's copied back becomes the kept one, unless the copy broke off", async () => {
  const node = await upstreamNode();
  node.must([TOOL, "install", "--all-names"]);
  node.write(FLANNEL, foreignPlugin("2"), 0o755);
  expect(isOurPlugin(node, `${CNI_PATH}/bridge`)).toBe(true);
  const fromBinDir = node.run([`${CNI_PATH}/flannelette`, "install"]);
  expect(fromBinDir).toMatchObject({ status: 1, stderr: expect.stringContaining("is not flannelette's plugin") });
  node.must([TOOL, "install"]);
  expect(node.read(KEPT)).toBe(foreignPlugin("2"));
  node.write(FLANNEL, "");
  node.must([TOOL, "install"]);
  expect([isOurPlugin(node), node.read(KEPT)]).toEqual([true, foreignPlugin("2")]);
});

test("it replaces a plugin that is being executed", async () => {
  const node = await bareNode();
  const script = `cp "$(command -v sleep)" ${FLANNEL}; ${FLANNEL} 600 & pid=$!; trap 'kill $pid' EXIT
    until [ /proc/$pid/exe -ef ${FLANNEL} ]; do :; done
    ${TOOL} install; [ /proc/$pid/exe -ef ${KEPT} ]`;
  node.sh(script);
  expect(isOurPlugin(node)).toBe(true);
});

test("a link to a multi-call binary is replaced and restored as a link, its target untouched", async () => {
  const node = await bareNode();
  node.write(`${CNI_PATH}/cni`, foreignPlugin(), 0o755);
  node.sh(`ln -s cni ${FLANNEL}; ln -s ${TOOL} /run/linked-tool; /run/linked-tool install`);
  expect([isOurPlugin(node), node.read(`${CNI_PATH}/cni`)]).toEqual([true, foreignPlugin()]);
  node.must([TOOL, "uninstall"]);
  expect(node.must(["readlink", FLANNEL])).toBe("cni\n");
});

test.for([
  ["20-mine.conflist", conflist({ mtu: 1400 })],
  ["net.json", '{"name": "cbr0", "cniVersion": "0.3.1", "Type": "flannel"}'],
  ["10-flannel.conflist", "{ broken"],
])("an existing flannel config is left alone: %s", async ([name, text]) => {
  const node = await upstreamNode();
  node.write(`${CONF_DIR}/${name}`, text);
  node.must([TOOL, "install"]);
  expect([node.list(CONF_DIR), node.read(`${CONF_DIR}/${name}`)]).toEqual([[name], text]);
});

test("it warns of a file that would win, in a dry run too", async () => {
  const node = await upstreamNode();
  const bridge = '{"cniVersion": "1.0.0", "name": "other", "type": "bridge"}';
  node.write(`${CONF_DIR}/10-bridge.conf`, bridge);
  const warned = { status: 0, findings: [{ severity: "warning", id: "config-shadowed" }] };
  expect(toolJson(node, "install", "--dry-run")).toMatchObject(warned);
  expect(toolJson(node, "install")).toMatchObject(warned);
});

test("it warns of NAT exemptions only if the config asks for nftables", async () => {
  const node = await upstreamNode();
  node.sh("iptables-nft -t nat -A POSTROUTING -d 192.168.0.0/16 -j ACCEPT");
  node.writeSubnetEnv({ ...IPV4, FLANNEL_IPMASQ: false });
  expect(toolJson(node, "install").findings).toEqual([]);
  node.write(CONFLIST, conflist({ ipMasqBackend: "nftables" }));
  expect(idsOf(toolJson(node, "install"))).toEqual(["nat-exemption"]);
});

test("in an init container it needs only the plugin directory", async () => {
  const node = await upstreamNode();
  node.sh("mkdir /opt/image /opt/image/proc /opt/image/host-bin; cp /opt/release/* /opt/image");
  const contained = `mount --rbind /proc /opt/image/proc; mount --bind ${CNI_PATH} /opt/image/host-bin
    exec env -i "$(command -v chroot)" /opt/image /flannelette install --no-config --bin-dir /host-bin`;
  const outcome = node.run(["unshare", "--mount", "sh", "-ec", contained]);
  expect(outcome).toMatchObject({ status: 0, stderr: "", stdout: expect.not.stringContaining("warning") });
  expect([isOurPlugin(node), node.read(KEPT)]).toEqual([true, foreignPlugin()]);
  expect(node.list("/opt/image")).toEqual(["flannel", "flannelette", "host-bin", "proc"]);
});

test.for([
  ["no plugin beside the tool", `rm ${RELEASE}/flannel`, "is missing"],
  ["a read-only plugin directory", `mount --bind -o ro ${CNI_PATH} ${CNI_PATH}`, "read-only file system"],
  ["a read-only config directory", "mount --bind -o ro /etc/cni /etc/cni", "--no-config"],
  ["a directory in the plugin's place", `rm ${FLANNEL}; mkdir ${FLANNEL}`, "is a directory"],
  ["another's config under our name", `echo '{"plugins":[{"type":"ptp"}]}' >${CONFLIST}`, "no plugin of type flannel"],
])("it refuses before any change, and so does a dry run: %s", async ([, setUp, phrase]) => {
  const node = await upstreamNode();
  node.sh(`mkdir -p ${CONF_DIR}; ${setUp}`);
  const before = everything(node);
  const refusal = { status: 1, error: expect.stringContaining(phrase) };
  expect(toolJson(node, "install", "--dry-run")).toMatchObject(refusal);
  expect(toolJson(node, "install")).toMatchObject(refusal);
  expect(everything(node)).toBe(before);
});

test("on a full disk the old plugin stays, and no part of the new one", async () => {
  const node = await bareNode();
  node.sh(`mount -t tmpfs -o size=64k tmpfs ${CNI_PATH}`);
  node.write(FLANNEL, foreignPlugin(), 0o755);
  expect(toolJson(node, "install")).toMatchObject({ status: 1, error: expect.stringContaining("no space left") });
  expect(node.read(FLANNEL)).toBe(foreignPlugin());
  expect(node.list(CNI_PATH)).toEqual(["flannel", "flannel.before-flannelette"]);
});

test("uninstall restores every name while pods run, and says how to remove our table", async () => {
  const node = await upstreamNode();
  node.writeSubnetEnv({ ...IPV4, FLANNEL_IPMASQ: false });
  node.write(CONFLIST, conflist({ ipMasqBackend: "nftables" }));
  node.must([TOOL, "install", "--all-names"]);
  const pod = node.pod();
  cnitool(node, "add", "cbr0", pod);
  const report = JSON.parse(node.must([`${CNI_PATH}/flannelette`, "uninstall", "--json"]));

  expect(report.findings).toEqual([]);
  expect(node.list(CNI_PATH)).toEqual(["bridge", "flannel", "host-local", "portmap"]);
  expect(node.read(FLANNEL)).toBe(foreignPlugin());
  expect(node.must(["readlink", `${CNI_PATH}/bridge`])).toBe(`${UPSTREAM_PLUGINS}/bridge\n`);
  expectReachable(pod, "10.244.1.1");
  expect(Object.keys(leases(node))).toEqual(["10.244.1.2"]);
  expect(nftRuleset(node)).toContain("flannelette");
  node.sh(report.cleanUp[0]);
  expect(nftRuleset(node)).not.toContain("flannelette");
  expect(tool(node, "uninstall")).toMatchObject({ status: 0, stdout: expect.stringContaining("is not installed") });
});

test("uninstall leaves a plugin that has been copied back", async () => {
  const node = await upstreamNode();
  node.must([TOOL, "install"]);
  node.write(FLANNEL, foreignPlugin("2"), 0o755);
  expect(toolJson(node, "uninstall").changes).toEqual(
    ["tuning", "firewall", "bandwidth", "loopback", "flannelette"].map((name) => ({
      action: "remove",
      path: `${CNI_PATH}/${name}`,
    })),
  );
  expect(node.read(FLANNEL)).toBe(foreignPlugin("2"));
});

test("with no earlier plugin, uninstall removes ours, and the config that install wrote", async () => {
  const node = await bareNode();
  node.must([TOOL, "install"]);
  const planned = toolJson(node, "uninstall", "--dry-run");
  expect(toolJson(node, "uninstall")).toEqual({ ...planned, dryRun: false, status: 0, findings: [] });
  expect([node.list(CNI_PATH), node.list(CONF_DIR)]).toEqual([[], []]);
});

test("with no earlier plugin, uninstall leaves a config that someone has edited, and warns", async () => {
  const node = await bareNode();
  node.must([TOOL, "install"]);
  node.write(CONFLIST, node.read(CONFLIST).replace("0.3.1", "1.0.0"));
  expect(toolJson(node, "uninstall")).toMatchObject({ status: 0, findings: [{ id: "plugin-missing" }] });
  expect([node.list(CNI_PATH), node.exists(CONFLIST)]).toEqual([[], true]);
});
