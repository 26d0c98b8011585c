// Nodes whose files are not where the tool expects them: mounted below a root, or in a distribution's own directories.
import { expect, test } from "vitest";
import { CNI_PATH, type TestNode } from "../support/index.ts";
import { clusterWithPods } from "./fixes.ts";
import { addPods, CONF_DIR, CONFLIST, expectHealthy, idsOf, isOurPlugin, RELEASE } from "./support.ts";
import { stockNode, tool, TOOL, toolJson } from "./support.ts";

const HOST = "/opt/host";

/**
 * Runs the tool as `kubectl debug node` does: in the node's network, with its files below HOST and nowhere else.
 * HOST has no /proc, and the node's absolute links lead nowhere from outside it.
 */
function inDebugPod(node: TestNode, args: string[], capabilities = "+all") {
  const script = `for path in /etc/cni /opt/cni /run /var/lib; do
      mkdir -p ${HOST}$path; mount --rbind $path ${HOST}$path; mount -t tmpfs none $path
    done
    ln -sfn /run ${HOST}/var/run
    exec setpriv --bounding-set ${capabilities} ${TOOL} "$@"`;
  return node.run(["unshare", "--mount", "sh", "-ec", script, "sh", ...args]);
}

/** With each plugin an absolute link into the node's own files, as k3s has them. */
async function linkedNode() {
  const running = await clusterWithPods();
  running.one.sh(`mkdir /var/lib/plugins; cp ${RELEASE}/flannel /var/lib/plugins/cni
    for name in flannel portmap loopback; do ln -sf /var/lib/plugins/cni ${CNI_PATH}/$name; done
    sed -i 's|"type": "flannel",|& "subnetFile": "/var/run/flannel/subnet.env",|' ${CONFLIST}`);
  expect(running.one.read(CONFLIST)).toContain("subnetFile");
  return running;
}

test("with --root, doctor, leases and metrics say what they say on the node", async () => {
  const { one, pods } = await linkedNode();
  const expectSame = () => {
    for (const command of ["doctor", "leases", "metrics"])
      expect(inDebugPod(one, [command, "--root", HOST]), command).toEqual(tool(one, command));
  };
  expectHealthy(one);
  expectSame();
  one.vanish(pods[0]);
  pods[1].ip("route del default");
  expect(idsOf(toolJson(one, "doctor"))).toEqual(expect.arrayContaining(["pod-broken", "dead-leases"]));
  expectSame();
  expect(JSON.parse(inDebugPod(one, ["leases", "--json"]).stdout).leases).toEqual([]);
});

test("--conf-dir is the node's path, with or without the root in front; --output and --nodes are the caller's", async () => {
  const { one } = await linkedNode();
  for (const conf of [CONF_DIR, HOST + CONF_DIR])
    expect(inDebugPod(one, ["leases", `--root=${HOST}/`, "--conf-dir", conf])).toEqual(tool(one, "leases"));
  expect(inDebugPod(one, ["metrics", "--root", HOST, "--output", "opt/node.prom"]).status).toBe(0);
  expect(one.read("/opt/node.prom")).toBe(tool(one, "metrics").stdout);
  one.write("/opt/nodes.json", JSON.stringify({ items: [{ metadata: { name: "stranger" } }] }));
  expect(inDebugPod(one, ["doctor", "--root", HOST, "--nodes", "/opt/nodes.json"]).stdout).toContain("node-unknown");
});

test("in a pod without NET_ADMIN, doctor says what it could not check and finds no problem", async () => {
  const { one } = await linkedNode();
  const { status, stdout } = inDebugPod(one, ["doctor", "--root", HOST, "--json"], "-all,+sys_chroot,+net_raw");
  expect(new Set(idsOf(JSON.parse(stdout)))).toEqual(new Set(["not-checked"]));
  expect(status).toBe(0);
  expect(inDebugPod(one, ["doctor", "--root", HOST], "-all")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("needs the capability SYS_CHROOT"),
  });
});

const K3S = "/var/lib/rancher/k3s";
const K3S_CONF = `${K3S}/agent/etc/cni/net.d`;
const RKE2_CONF = "/var/lib/rancher/rke2/agent/etc/cni/net.d";

function move(node: TestNode, conf: string, bin: string) {
  node.sh(`mkdir -p ${conf} ${bin}; mv ${CONFLIST} ${conf}; [ ${bin} = ${CNI_PATH} ] || mv ${CNI_PATH}/* ${bin}`);
}

test.for([
  ["k3s", K3S_CONF, `${K3S}/data/cni`],
  ["k3s", K3S_CONF, `${K3S}/data/current/bin`],
  ["RKE2", RKE2_CONF, CNI_PATH],
])("the directories of %s are found, and named: %s and %s", async ([name, conf, bin]) => {
  const node = await stockNode();
  addPods(node, 1);
  move(node, conf, bin);
  expectHealthy(node);
  for (const command of ["doctor", "leases", "metrics", "probe", "repair", "gc", "install", "uninstall"]) {
    const args = command === "uninstall" ? [command, "--dry-run"] : [command];
    expect(toolJson(node, ...args), command).toMatchObject({
      status: 0,
      distribution: { name, confDir: conf, binDirs: [bin] },
    });
  }
  expect(tool(node, "doctor").stdout.split("\n")[0]).toContain(`${name}: configs in ${conf}, plugins in ${bin}`);
  node.must(["promtool", "check", "metrics"], { input: tool(node, "metrics").stdout });
  expect(isOurPlugin(node, `${bin}/bandwidth`)).toBe(true);
  expect(node.list(CONF_DIR)).toEqual([]);
});

test("MicroK8s's directories are found, below a root too", async () => {
  const node = await stockNode();
  const snap = `${HOST}/var/snap/microk8s`;
  move(node, `${snap}/7/args/cni-network`, `${snap}/7/opt/cni/bin`);
  node.sh(`ln -s 7 ${snap}/current; mkdir ${HOST}/run; cp -r /run/flannel ${HOST}/run
    for name in portmap loopback; do ln -sf flannel ${snap}/7/opt/cni/bin/$name; done`);
  expectHealthy(node, "--root", HOST);
  expect(toolJson(node, "leases", "--root", HOST).distribution).toEqual({
    name: "MicroK8s",
    confDir: "/var/snap/microk8s/current/args/cni-network",
    binDirs: ["/var/snap/microk8s/current/opt/cni/bin"],
  });
});

test("a config in the default directory and the options come first, and then a distribution with flannel", async () => {
  const node = await stockNode();
  node.write(`${K3S_CONF}/10-calico.conf`, '{"name":"k8s","type":"calico"}');
  node.write(`${RKE2_CONF}/10-flannel.conflist`, node.read(CONFLIST));
  expect(toolJson(node, "doctor")).toMatchObject({ config: CONFLIST });
  expect(toolJson(node, "doctor")).not.toHaveProperty("distribution");
  node.remove(CONFLIST);
  expect(toolJson(node, "doctor", "--bin-dir", "/opt/mine").distribution).toEqual({
    name: "RKE2",
    confDir: RKE2_CONF,
    binDirs: ["/opt/mine"],
  });
  expect(idsOf(toolJson(node, "doctor", "--conf-dir", CONF_DIR))).toEqual(["no-config"]);
});
