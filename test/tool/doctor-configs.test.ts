import { globSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { bridgeConfig, CHECKOUT, CNI_PATH, cnitool, STOCK_CONFIG } from "../support/index.ts";
import {
  addPods,
  CONF_DIR,
  CONFLIST,
  conflist,
  expectHealthy,
  expectProblem,
  expectWarning,
  FLANNEL,
  foreignPlugin,
  idsOf,
  STOCK_TEXT,
  stockNode,
  TOOL,
  toolJson,
} from "./support.ts";

const BRIDGE = JSON.stringify(bridgeConfig());
const CANAL = JSON.stringify({ name: "k8s-pod-network", cniVersion: "0.3.1", plugins: [{ type: "calico" }] });

async function nodeWithPlugins(...names: string[]) {
  const node = await stockNode();
  for (const name of names) node.write(`${CNI_PATH}/${name}`, foreignPlugin(), 0o755);
  return node;
}

test("a stock node is healthy, before its first pod and after", async () => {
  const node = await stockNode();
  expectHealthy(node);
  addPods(node, 3);
  expectHealthy(node, "--cluster-cidr", "10.244.0.0/16");
  expect(node.must([TOOL, "doctor"])).toContain(`the runtime uses ${CONFLIST}\n`);
});

test("no config, where other files are none", async () => {
  const node = await stockNode();
  node.sh(`mv ${CONFLIST} ${CONFLIST}.bak; mkdir ${CONF_DIR}/a.conf`);
  expectProblem(node, "no-config", ["flannelette install"]);
  expectProblem(node, "no-config", ["install --conf-dir '/opt/no where'"], ["--conf-dir", "/opt/no where"]);
});

test.for(["10-bridge.conf", "05-x.json", ".hidden.conf", "10-Flannel.conf"])("%s shadows flannel", async (name) => {
  const node = await nodeWithPlugins("bridge");
  node.write(`${CONF_DIR}/${name}`, BRIDGE);
  expect(toolJson(node, "doctor")).toMatchObject({ config: `${CONF_DIR}/${name}`, shadowed: [CONFLIST] });
  const { fix } = expectProblem(node, "config-shadowed", [name, "same addresses"]);
  node.sh(fix.split(",")[0]);
  expectHealthy(node);
});

test("later files, broken or not, and Multus in front, are no concern", async () => {
  const node = await nodeWithPlugins("multus");
  node.write(`${CONF_DIR}/9-sorts-after-10.conf`, BRIDGE);
  node.write(`${CONF_DIR}/99-broken.conf`, "{");
  node.write(`${CONF_DIR}/20-copy.conflist`, STOCK_TEXT);
  expectHealthy(node);
  node.write(`${CONF_DIR}/00-multus.conf`, '{"cniVersion": "0.3.1", "name": "multus", "type": "multus"}');
  expectHealthy(node);
});

test("an old flannel config in front of the new one", async () => {
  const node = await stockNode();
  node.write(`${CONF_DIR}/10-flannel.conf`, JSON.stringify(STOCK_CONFIG));
  expectProblem(node, "config-shadowed", ["10-flannel.conf shadows 10-flannel.conflist"]);
});

test("flannel in front of Canal bypasses its policy; behind it, flannel is merely unused", async () => {
  const node = await nodeWithPlugins("calico");
  node.write(`${CONF_DIR}/20-canal.conflist`, CANAL);
  expectProblem(node, "policy-bypassed", ["20-canal.conflist"]);
  node.sh(`cd ${CONF_DIR}; mv 20-canal.conflist 10-canal.conflist`);
  expectWarning(node, "config-shadowed", ["Canal"]);
  node.remove(CONFLIST);
  expectWarning(node, "no-flannel-config");
});

test.for(["mv", "ln -s"])("a list as .conf, by %s", async (command) => {
  const node = await stockNode();
  node.sh(`mv ${CONFLIST} /opt/list; ${command} /opt/list ${CONF_DIR}/10-flannel.conf`);
  node.sh(expectProblem(node, "list-as-conf").fix);
  expectHealthy(node);
});

test.for([
  ["a syntax error", STOCK_TEXT.replace('"cbr0",', '"cbr0"'), "line 3"],
  ["nothing", "", "it is empty"],
  ["UTF-16", Buffer.from(STOCK_TEXT, "utf16le"), "UTF-16"],
  ["a byte-order mark", `\ufeff${STOCK_TEXT}`, "byte-order mark"],
  ["one plugin", JSON.stringify(STOCK_CONFIG), "10-flannel.conf"],
  ["Plugins", STOCK_TEXT.replace("plugins", "Plugins"), "letter case"],
  ["no name", conflist({}, {}, { name: undefined }), '"name"'],
  ["no type", STOCK_TEXT.replace('"type": "portmap",', ""), "plugins[1].type"],
  ["a number for a version", conflist({}, {}, { cniVersion: 1 }), "in quotes"],
])("a list that libcni cannot load either: %s", async ([, text, phrase]) => {
  const node = await stockNode();
  node.write(CONFLIST, text);
  expectProblem(node, "config-unreadable", [String(phrase)]);
  expect(() => cnitool(node, "add", "cbr0", node.pod())).toThrow();
});

test("the fix for a byte-order mark works, and CRLF and letter case need none", async () => {
  const node = await stockNode();
  const typed = STOCK_TEXT.replaceAll("\n", "\r\n").replace("delegate", "Delegate").replace("hairpinM", "HAIRPINM");
  node.write(CONFLIST, `\ufeff${typed}`);
  node.sh(expectProblem(node, "config-unreadable").fix);
  expectHealthy(node);
  expect(cnitool(node, "add", "cbr0", node.pod()).ips).toHaveLength(1);
});

test("a link that leads nowhere still wins", async () => {
  const node = await stockNode();
  node.sh(`ln -s /opt/gone ${CONF_DIR}/05-old.conflist`);
  const report = toolJson(node, "doctor");
  expect(idsOf(report)).toEqual(expect.arrayContaining(["config-shadowed", "config-unreadable"]));
  expect(JSON.stringify(report)).toContain("leads nowhere");
});

test.for([
  ["no-cni-version", conflist({}, {}, { cniVersion: undefined }), '"0.3.1"'],
  ["no-cni-version", STOCK_TEXT.replace("cniVersion", "cniversion"), "letter case"],
  ["misspelt-option", conflist({ hairpinMdoe: true }), '"hairpinMode"?'],
  ["misspelt-option", conflist({ ip_masq: true }), '"ipMasq"?'],
  ["misspelt-option", conflist({ hairpin: true }), '"hairpinMode"?'],
  ["misspelt-option", conflist({}, { subnetFiel: "/x" }), "plugins[0].subnetFiel"],
  ["misspelt-option", conflist({}, { ipam: { routes: [{ dst: "10.0.0.0/8", priorty: 1 }] } }), '"priority"?'],
  ["misspelt-option", conflist({ MTU: 1300 }), 'write it as "mtu"'],
  ["misspelt-option", conflist({ Type: "ptp" }), 'write it as "type"'],
  ["misplaced-option", conflist({}, { mtu: 1300 }), 'into "delegate"'],
  ["misplaced-option", conflist({ subnetFile: "/x" }), 'out of "delegate"'],
  ["misplaced-option", conflist({}, {}, { logFile: "/x" }), "plugins[0]"],
])("%s: %#", async ([id, text, phrase]) => {
  const node = await stockNode();
  node.write(CONFLIST, text);
  expectWarning(node, id, [phrase]);
});

test.for([
  ["a spelling that wins over flannel's", conflist({ ipmasq: true, Bridge: "br7" })],
  ["comments", conflist({ _mtu: 1, comment: "x" }, { "#dataDir": "/x", kubernetes: {} })],
  ["another delegate's options", conflist({ type: "macvlan", master: "eth0", vlans: 1 })],
  ["another plugin's entry", STOCK_TEXT.replace('"portmap",', '"portmap", "hairpinMod": 1, "mtu": 1,')],
  ["several versions", conflist({}, {}, { cniVersion: undefined, cniVersions: ["1.0.0"], disableCheck: true })],
])("no alarm for %s", async ([, text]) => {
  const node = await nodeWithPlugins("macvlan", "host-local");
  node.write(CONFLIST, text);
  expectHealthy(node);
});

test("no example has a finding about its config", async () => {
  const node = await stockNode();
  const examples = globSync(`${CHECKOUT}/conf-examples/*.conflist`);
  expect(examples.length).toBeGreaterThan(3);
  for (const example of examples) {
    node.write(CONFLIST, readFileSync(example));
    expect(idsOf(toolJson(node, "doctor")).filter((id) => /option|^config|version|checked/.test(id))).toEqual([]);
  }
});

test.for([
  [conflist({ mtu: "1400" }), "delegate.mtu"],
  [conflist({ promiscMode: true }), "hairpin"],
  [conflist({ name: "x" }), "must not have 'name'"],
  [conflist({}, { ipam: { routes: [{ dst: "x" }] } }), "invalid CIDR"],
  [conflist({}, {}, { name: "a/b" }), "invalid characters"],
  [conflist({}, {}, { cniVersion: "9.0.0" }), "incompatible CNI versions"],
])("a value that the plugin refuses: %#", async ([text, phrase]) => {
  const node = await stockNode();
  node.write(CONFLIST, text);
  expectProblem(node, "config-invalid", [phrase]);
});

function withChained(plugin: object) {
  const list = JSON.parse(conflist());
  return JSON.stringify({ ...list, plugins: [list.plugins[0], plugin] });
}

test.for([
  [{ type: "portmap", snat: "true" }, "snat must be true or false"],
  [{ type: "portmap", markMasqBit: 32 }, "between 0 and 31"],
  [{ type: "portmap", backend: "nftables", externalSetMarkChain: "KUBE-MARK-MASQ" }, "iptables-specific"],
  [{ type: "portmap", logFile: 1 }, "logFile must be a string"],
  [{ type: "bandwidth", ingressRate: 1000 }, "burst must also be set"],
  [{ type: "bandwidth", egressRate: "1M", egressBurst: 1000 }, "egressRate must be an integer"],
])("a value that a chained plugin refuses: %j", async ([plugin, phrase]) => {
  const node = await stockNode();
  node.installOurs("bandwidth");
  node.write(CONFLIST, withChained(plugin));
  expectProblem(node, "config-invalid", [phrase]);
});

test("a misspelt option of a chained plugin", async () => {
  const node = await stockNode();
  node.write(CONFLIST, withChained({ type: "portmap", masqAl: true }));
  expectWarning(node, "misspelt-option", ['"masqAll"']);
});

test("a missing plugin: chained, unrunnable, a delegate, and flannel itself", async () => {
  const node = await stockNode();
  node.remove(`${CNI_PATH}/portmap`);
  expectProblem(node, "plugin-missing", ['"portmap"']);
  node.write(`${CNI_PATH}/portmap`, foreignPlugin());
  node.sh(expectProblem(node, "plugin-missing", ["not executable"]).fix.split(",")[0]);
  node.write(CONFLIST, conflist({}, { ipam: { type: "whereabouts" } }));
  expectProblem(node, "plugin-missing", ['"whereabouts"']);
  node.write(CONFLIST, STOCK_TEXT);
  node.remove(FLANNEL);
  expectProblem(node, "plugin-missing", ["flannelette install"]);
});

test("upstream's binary, before an install and copied back after one, is recognised without being run", async () => {
  const node = await nodeWithPlugins("flannel", "bridge", "host-local");
  expectWarning(node, "not-installed");
  node.must([TOOL, "install"]);
  expectHealthy(node);
  node.write(FLANNEL, foreignPlugin(), 0o755);
  expectWarning(node, "binary-replaced", ["init container"]);
  node.remove(`${CNI_PATH}/bridge`);
  expect(idsOf(toolJson(node, "doctor"))).toContain("plugin-missing");
  expect(node.exists("/run/foreign-plugin-ran")).toBe(false);
});

test.for([
  ["cniVersions", "1.0.0"],
  ["cniVersions", ["1.0.0", "latest"]],
  ["disableGC", "yes"],
  ["disableCheck", 1],
  ["loadOnlyInlinedPlugins", null],
  ["name", "cbr\u00000"],
] as const)("a list whose %s is %j", async ([key, value]) => {
  const node = await stockNode();
  node.write(CONFLIST, conflist({}, {}, { [key]: value }));
  expectProblem(node, "config-unreadable", [key]);
  node.write(CONFLIST, conflist({}, {}, { disableGC: "True", cniVersions: ["0.4.0", "9.0.0"] }));
  expectHealthy(node);
});

test("a key that the runtime reads of every plugin", async () => {
  const node = await stockNode();
  node.write(CONFLIST, STOCK_TEXT.replace('"portMappings": true', '"portMappings": "yes"'));
  expectProblem(node, "config-unreadable", ["plugins[1].capabilities.portMappings"]);
  expect(() => cnitool(node, "add", "cbr0", node.pod())).toThrow();
});

const ENTRY = { type: "flannel", delegate: STOCK_CONFIG.delegate };
const MULTUS = { cniVersion: "0.3.1", name: "multus-cni-network", type: "multus" };

test.for([
  [
    "in the network's directory",
    { "10-x.conflist": { name: "cbr0", cniVersion: "1.0.0" }, "cbr0/10-flannel.conf": ENTRY },
  ],
  ["among Multus's delegates, as a list", { "00-multus.conf": { ...MULTUS, delegates: [JSON.parse(STOCK_TEXT)] } }],
  ["among Multus's delegates, alone", { "00-multus.conf": { ...MULTUS, delegates: [STOCK_CONFIG] } }],
] as const)("flannel's entry %s serves every command", async ([, files]) => {
  const node = await nodeWithPlugins("multus");
  node.remove(CONFLIST);
  for (const [name, config] of Object.entries(files)) node.write(`${CONF_DIR}/${name}`, JSON.stringify(config));
  const pods = addPods(node, 2);
  expectHealthy(node);
  node.vanish(pods[1]);
  expect(toolJson(node, "leases").leases).toMatchObject([{ state: "live" }, { state: "dead" }]);
  expect(toolJson(node, "gc").reclaimed).toHaveLength(1);

  const { changes } = toolJson(node, "install", "--subnet", "10.244.1.0/24", "--network", "10.244.0.0/16");
  expect(changes).toContainEqual({ action: "edit", path: `${CONF_DIR}/${Object.keys(files).at(-1)}` });
  expect(node.exists(CONFLIST)).toBe(false);
});

test("the files in the network's directory are part of the list, unless it says otherwise", async () => {
  const node = await stockNode();
  const file = `${CONF_DIR}/cbr0/20-x.conf`;
  node.write(`${CONF_DIR}/cbr0/30-ignored.json`, "{");
  node.write(file, '{"type": "absent"}');
  expectProblem(node, "plugin-missing", ['"absent"', file]);
  node.write(file, "{}");
  expectProblem(node, "config-unreadable", [file, "type is missing"]);
  node.write(CONFLIST, conflist({}, {}, { loadOnlyInlinedPlugins: true }));
  expectHealthy(node);
});

test.for([
  [{ kubeconfig: `${CONF_DIR}/multus.d/multus.kubeconfig` }, `${CONF_DIR}/multus.d/multus.kubeconfig`],
  [{ type: "multus-shim" }, "/run/multus/multus.sock"],
] as const)("Multus's config has outlived Multus: %j", async ([options, needed]) => {
  const node = await nodeWithPlugins("multus", "multus-shim");
  node.write(`${CONF_DIR}/00-multus.conf`, JSON.stringify({ ...MULTUS, ...options }));
  node.write(needed, "");
  expectHealthy(node);
  node.remove(needed);
  node.sh(expectProblem(node, "multus-gone", ["00-multus.conf", needed]).fix);
  expectHealthy(node);
});

test("loopback is missing, which matters as far as containerd runs the node", async () => {
  const node = await stockNode();
  node.remove(`${CNI_PATH}/loopback`);
  expectWarning(node, "plugin-missing", ['"loopback"', "containerd needs it"]);
  node.write("/run/containerd/containerd.sock", "");
  expectProblem(node, "plugin-missing", ['"loopback"']);
  node.write("/run/crio/crio.sock", "");
  expectHealthy(node);
});

test("plugins in several directories, of which install uses the first", async () => {
  const node = await stockNode();
  node.sh(`mkdir /opt/more; mv ${CNI_PATH}/portmap ${CNI_PATH}/loopback /opt/more`);
  const both = ["--bin-dir", CNI_PATH, "--bin-dir", "/opt/more"];
  expectHealthy(node, ...both);
  node.remove(FLANNEL);
  expectProblem(node, "plugin-missing", [`install ${both.join(" ")}`], both);
  node.must([TOOL, "install", ...both]);
  expectHealthy(node, ...both);
  expect(node.list("/opt/more")).toEqual(["loopback", "portmap"]);
});

test("install displaces a config that works only with --subnet, and then warns", async () => {
  const node = await stockNode();
  node.remove(CONFLIST);
  node.write(`${CONF_DIR}/87-podman.conf`, BRIDGE);
  expect(idsOf(toolJson(node, "install", "--dry-run"))).toEqual([]);
  node.installUpstream("bridge");
  const warning = { severity: "warning", id: "config-displaced", evidence: expect.stringContaining("87-podman.conf") };
  expect(idsOf(toolJson(node, "install"))).toEqual(["config-not-written"]);
  const report = toolJson(node, "install", "--subnet", "10.244.7.0/24", "--network", "10.244.0.0/16");
  expect(report).toMatchObject({ status: 0, findings: [warning, { id: "no-overlay" }] });
});
