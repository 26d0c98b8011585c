// What daemons report on their Nodes, and what `flannelette status` makes of it, with a real API server.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { CHECKOUT, TOOLS_PATH } from "../../scripts/lib/paths.ts";
import { VERSION } from "../../src/version.ts";
import {
  CERTIFICATE_USER,
  crowdObject,
  eventually,
  type LanNode,
  nodeObject,
  peerObject,
  refusing,
  SERVER,
  startFlanneld,
  startScriptedApi,
  startUpstream,
  UPSTREAM_DAEMON,
  useKubernetes,
  useLan,
} from "./support/index.ts";

const lan = useLan();
const kubernetes = useKubernetes(lan);

const TOOL = join(CHECKOUT, "dist/flannelette");
const HEALTH = "flannelette/health";
const PODS = "/api/v1/namespaces/kube-flannel/pods";
const HOME = "/run/home";

function kubeconfigText(user: string, server = kubernetes.url) {
  return `current-context: main
contexts:
- {name: main, context: {cluster: main, user: main}}
clusters:
- name: main
  cluster:
    server: ${server}
    certificate-authority-data: ${btoa(kubernetes.authority.cert)}
users:
- name: main
  user: ${user}
`;
}

/** A machine on the LAN that is no node, with the administrator's kubeconfig. */
async function laptop() {
  const host = await lan.addNode();
  host.write(`${HOME}/.kube/config`, kubeconfigText(`{token: ${kubernetes.adminToken}}`));
  return host;
}

const status = (host: LanNode, args: string[] = [], env = {}) =>
  host.runAsync([TOOL, "status", ...args], { env: { HOME, ...env } });

async function statusJson(host: LanNode, args: string[] = [], env = {}) {
  const { status: exit, stdout } = await status(host, ["--json", ...args], env);
  return { exit, ...JSON.parse(stdout) };
}

/** The Node of a daemon that has written this record, as the first release with records did. */
function reporting(node: any, health = {}, reporter = {}, nodeStatus = {}) {
  node.metadata.annotations[HEALTH] = JSON.stringify({
    format: 1,
    reporter: { version: "0.3.0", bootId: "boot-1", pod: "", startMark: "", ...reporter },
    ...{ isPaused: false, troubles: [], mended: [], unreachable: [], unreachableCount: 0, ...health },
  });
  return { ...node, status: { ...node.status, ...nodeStatus } };
}

const cannotReach = (peers: string[], loss = "all", unreachableCount = peers.length) => ({
  unreachable: peers.map((peer) => ({ peer, loss })),
  unreachableCount,
});

const CONDITION = "FlanneletteUnhealthy";

/** Starts a daemon in a pod that runs, as far as the API can tell. */
async function startInPod(node: LanNode) {
  const store = await kubernetes.inCluster(node);
  const containerStatuses = [{ name: "kube-flannel", state: { running: {} } }];
  await kubernetes.call("PATCH", `${PODS}/${store.env!.POD_NAME}/status`, { status: { containerStatuses } });
  return { store, daemon: startFlanneld(node, store) };
}

const showsState = (host: LanNode, node: object) =>
  eventually(async () => expect((await statusJson(host)).nodes).toMatchObject([node]));

test("the condition follows the daemon's troubles, comes back if it is removed, and is written only on change", async () => {
  const host = await laptop();
  const node = await kubernetes.addNode(() => []);
  const { daemon } = await startInPod(node);
  const becomes = (status: string) =>
    eventually(async () => expect((await kubernetes.condition(node.name, CONDITION)).status).toBe(status));
  await becomes("True");
  await showsState(host, { state: "trouble", troubles: [{ summary: expect.stringContaining("not ready") }] });
  await kubernetes.patch(node.name, { spec: { podCIDR: node.subnet } });
  await kubernetes.condition(node.name);
  await showsState(host, { state: "fine", daemonVersion: VERSION });
  await becomes("False");

  // The manual's command for removing both.
  const command = /^kubectl patch node [^`]*/m.exec(readFileSync(join(CHECKOUT, "docs/edge.md"), "utf8"))![0];
  const script = `${command.trim().replace("NAME", node.name)} -o json`;
  const { stdout } = await host.runAsync(["sh", "-c", script], { env: { HOME } });
  expect(stdout).toContain("FlannelIsUp");
  expect(stdout).not.toMatch(/flannelette\/health|FlanneletteUnhealthy/);
  await becomes("False");
  await showsState(host, { state: "fine" });

  // A pause is the only change here, and the daemon has looked at all the others by the time it writes that.
  const { lastTransitionTime } = await kubernetes.condition(node.name, CONDITION);
  const { metadata } = await kubernetes.node(node.name);
  for (let beat = 0; beat < 5; beat++) {
    const conditions = [{ type: "Ready", status: "True", message: `beat ${beat}` }];
    await kubernetes.patch(node.name, { status: { conditions } });
    await kubernetes.create(nodeObject(`other-${beat}`, []));
    await kubernetes.delete(`other-${beat}`);
  }
  expect((await kubernetes.node(node.name)).metadata.annotations).toEqual(metadata.annotations);
  await kubernetes.patch(node.name, { metadata: { annotations: { "flannelette/paused": "true" } } });
  await showsState(host, { state: "fine", paused: true });
  expect(await kubernetes.condition(node.name, CONDITION)).toMatchObject({ status: "False", lastTransitionTime });
  expect(kubernetes.requestsFrom(node).filter((event) => event.responseStatus.code >= 300)).toEqual([]);
  expect(daemon.lines("cannot report")).toEqual([]);
});

test("something that keeps changing is written a few times, and then waits", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  // With this pause, the sixth write is hours away.
  const daemon = startFlanneld(node, api.store, { env: { FLANNELETTE_RETRY_MAX_MS: "3600000" } });
  const watch = await api.call("watch");
  await eventually(() => expect(api.nodes[0].metadata.annotations[HEALTH]).toMatch(/"startMark":"2.*"troubles":\[\]/));
  const pause = (isPaused: boolean) => {
    api.nodes[0].metadata.annotations["flannelette/paused"] = `${isPaused}`;
    watch.response.write(api.event("MODIFIED", api.nodes[0]));
  };
  for (let isPaused = true; api.callsOf("health").length < 5; isPaused = !isPaused) {
    pause(isPaused);
    await eventually(() => expect(api.nodes[0].metadata.annotations[HEALTH]).toContain(`"isPaused":${isPaused}`));
  }
  delete api.nodes[0].metadata.annotations[HEALTH];
  // The log tells of a pause only after it has lasted for longer than a write would take.
  pause(true);
  await daemon.until(() => expect(daemon.lines("healing-paused").at(-1)).toContain("warning: "));
  expect(api.callsOf("health")).toHaveLength(5);
});

test.skipIf(!UPSTREAM_DAEMON)("after a rollback, the node is no longer said to be fine", async () => {
  const host = await laptop();
  const node = await kubernetes.addNode();
  const { store, daemon } = await startInPod(node);
  const { lastHeartbeatTime } = await kubernetes.condition(node.name);
  await showsState(host, { state: "fine" });
  await daemon.stop();
  // Times in conditions have whole seconds.
  await eventually(() => expect(Date.now()).toBeGreaterThan(Date.parse(lastHeartbeatTime) + 1000));
  await startUpstream(node, store);
  await showsState(host, { state: "unreported", daemonVersion: null });
});

test("it shows every node, what is mended and what is not, and each outage once", async () => {
  const host = await laptop();
  const trouble = { id: "tunnel-broken", summary: "the tunnel \x1b[2Jis down\u202e" };
  const mended = [{ what: "tunnel flannel.1", at: 1_700_000_000 }];
  await kubernetes.create(reporting(peerObject(1), { mended, isPaused: true, ...cannotReach(["peer-4"]) }));
  await kubernetes.create(reporting(peerObject(2), { troubles: [trouble], ...cannotReach(["peer-4"]) }));
  await kubernetes.create(reporting(peerObject(3), cannotReach(["peer-1", "peer-2"], "large")));
  await kubernetes.create(peerObject(4));
  await kubernetes.create(nodeObject("virtual", []));

  const { status: exit, stdout } = await status(host);
  expect(exit).toBe(1);
  expect(stdout.replace(/\d+ days/g, "N days")).toBe(`\
NODE     STATE        DAEMON  BACKEND  ADDRESS     SUBNET           MENDED
peer-1   fine,paused  0.3.0   alloc    172.31.0.1  10.244.101.0/24  N days ago
peer-2   trouble      0.3.0   alloc    172.31.0.2  10.244.102.0/24  -
peer-3   fine         0.3.0   alloc    172.31.0.3  10.244.103.0/24  -
peer-4   unreported   other   alloc    172.31.0.4  10.244.104.0/24  -
virtual  absent       -       -        -           -                -

mended: peer-1 (N days ago): tunnel flannel.1

warning: peer-1: healing is paused
warning: virtual: no flanneld has announced it

problem: peer-2: the tunnel \\u001b[2Jis down\\u202e [tunnel-broken]

outage: peer-1, peer-2 cannot reach peer-4
outage: peer-3 cannot reach peer-1, peer-2 with full-size packets; check the MTU between them

5 nodes: 2 fine, 1 in trouble, 1 unreported, 1 absent; 2 outages
"flannelette doctor" on a node gives the fixes.
`);

  expect((await status(host, ["--json"])).stdout).toMatch(/^[\n -~]*$/);
  const json = await statusJson(host);
  expect(Object.keys(json)).toEqual(["exit", "ok", "server", "warnings", "nodes", "outages"]);
  expect(json).toMatchObject({ exit: 1, ok: false, server: kubernetes.url, warnings: [] });
  expect(json.nodes[0]).toEqual({
    ...{ name: "peer-1", state: "fine", note: null, daemonVersion: "0.3.0", backend: "alloc" },
    ...{ addresses: ["172.31.0.1"], subnets: ["10.244.101.0/24"], paused: true, troubles: [] },
    ...{ mended: [{ what: "tunnel flannel.1", time: "2023-11-14T22:13:20Z" }], unreachablePeers: 1 },
  });
  expect(json.nodes[1].troubles).toEqual([trouble]);
  expect(json.outages).toEqual([
    { from: ["peer-1", "peer-2"], to: ["peer-4"], unnamedPeers: 0, loss: "all" },
    { from: ["peer-3"], to: ["peer-1", "peer-2"], unnamedPeers: 0, loss: "large" },
  ]);
});

test("a record that its daemon has left behind is not believed", async () => {
  const host = await laptop();
  const addPod = async (name: string, nodeName: string, state: object) => {
    await kubernetes.call("POST", PODS, {
      metadata: { name },
      spec: { nodeName, containers: [{ name: "c", image: "i" }] },
    });
    await kubernetes.call("PATCH", `${PODS}/${name}/status`, { status: { containerStatuses: [{ name: "c", state }] } });
  };
  await addPod("running", "peer-1", { running: {} });
  await addPod("crashing", "peer-2", { waiting: { reason: "CrashLoopBackOff" } });
  const started = {
    type: "NetworkUnavailable",
    status: "False",
    reason: "FlannelIsUp",
    lastHeartbeatTime: "2025-02-01T00:00:00Z",
  };
  const cases = [
    [{ pod: "kube-flannel/running" }, { nodeInfo: { bootID: "boot-1" } }, "fine", null],
    [{ pod: "kube-flannel/crashing" }, {}, "unknown", "its daemon's pod is not running: CrashLoopBackOff"],
    [{ pod: "kube-flannel/running" }, {}, "unknown", "its daemon's pod is gone"],
    [{}, { nodeInfo: { bootID: "boot-2" } }, "unknown", "its daemon has not reported since the node rebooted"],
    [{}, { conditions: [{ type: "Ready", status: "Unknown" }] }, "unknown", "its kubelet has stopped reporting"],
    [
      { startMark: "2025-01-01T00:00:00Z" },
      { conditions: [started] },
      "unreported",
      "another flanneld has started since the last report",
    ],
  ] as const;
  for (const [position, [reporter, nodeStatus]] of cases.entries()) {
    await kubernetes.create(
      reporting(peerObject(position + 1), position ? cannotReach(["peer-1"]) : {}, reporter, nodeStatus),
    );
  }
  await kubernetes.create(reporting(peerObject(7), { format: 2 }));
  const json = await statusJson(host);
  expect(json.nodes.map(({ state, note }) => [state, note])).toEqual([
    ...cases.map((row) => row.slice(2)),
    ["unknown", expect.stringContaining("cannot be read")],
  ]);
  expect(json).toMatchObject({ exit: 1, outages: [] });

  // Flannel's own role may list Nodes, but no pods.
  const inPod = await statusJson(host, [], { ...(await kubernetes.inCluster(host)).env, HOME: "/run/nowhere" });
  expect(inPod.warnings).toEqual([expect.stringMatching(/would go unnoticed: cannot list the pods.*status 403/)]);
});

test("it finds its cluster as kubectl does", async () => {
  const host = await laptop();
  await kubernetes.create(peerObject(1));
  const admin = host.read(`${HOME}/.kube/config`);
  host.write(
    "/run/configs/first",
    "current-context: other\ncontexts:\n- {name: other, context: {cluster: main, user: none}}\n",
  );
  host.write(
    "/run/configs/second/config",
    kubeconfigText("{tokenFile: token}").replace("users:\n", "users:\n- {name: none, user: {token: x}}\n"),
  );
  host.write("/run/configs/second/token", kubernetes.adminToken);
  host.write("/run/configs/elsewhere", admin.replace(kubernetes.url, `https://${SERVER}:9`));
  const KUBECONFIG = "/run/configs/missing:/run/configs/first::/run/configs/second/config";
  const failure = (exit: number, text: string) => ({ exit, ok: false, error: expect.stringContaining(text) });

  expect(await statusJson(host, [], { KUBECONFIG })).toEqual(failure(1, "status 401"));
  expect(await statusJson(host, ["--context=main"], { KUBECONFIG })).toMatchObject({ exit: 0, ok: true });
  expect(await statusJson(host, ["--context=mian"])).toEqual(failure(1, 'no context named "mian"'));
  expect(await statusJson(host, ["--kubeconfig=/run/configs/elsewhere"], { KUBECONFIG })).toEqual(
    failure(1, "connection refused"),
  );
  expect(await statusJson(host, ["--kubeconfig=/run/configs/elsewhere", "--server", kubernetes.url])).toMatchObject({
    exit: 0,
  });
  expect(await statusJson(host, ["--kubeconfig=/run/configs/missing"])).toEqual(failure(1, "no such file"));
  expect(await statusJson(host, [], { HOME: "/run/nowhere" })).toEqual(failure(2, "name one with --kubeconfig"));
  expect(await statusJson(host, ["--annotation-prefix=other.test"])).toMatchObject({
    exit: 1,
    warnings: [expect.stringContaining("no Node has flannel's annotations")],
  });
});

test("a credential plugin may give a token or a certificate, and its output stays secret", async () => {
  const host = await laptop();
  await kubernetes.create(peerObject(1));
  const script = 'echo "$KUBERNETES_EXEC_INFO" >/run/asked; echo "please log in" >&2; cat "$1"; exit $CODE';
  host.write(`${HOME}/.kube/bin/plugin`, `#!/bin/sh\n${script}\n`, 0o755);
  const run = (credential: object, command = "./bin/plugin", code = 0) => {
    const exec = {
      apiVersion: "client.authentication.k8s.io/v1",
      command,
      args: ["/run/credential"],
      provideClusterInfo: true,
    };
    const more = { env: [{ name: "CODE", value: `${code}` }], installHint: "ask the platform team" };
    host.write("/run/credential", JSON.stringify({ kind: "ExecCredential", status: credential }));
    host.write(`${HOME}/.kube/config`, kubeconfigText(JSON.stringify({ exec: { ...exec, ...more } })));
    return statusJson(host, [], { PATH: `${HOME}/.kube/bin:${TOOLS_PATH}` });
  };
  const { cert, key } = kubernetes.authority.issue({ subject: `/CN=${CERTIFICATE_USER}` });
  expect(await run({ token: kubernetes.adminToken })).toMatchObject({ exit: 0 });
  expect(JSON.parse(host.read("/run/asked"))).toMatchObject({
    spec: { interactive: false, cluster: { server: kubernetes.url } },
  });
  expect(await run({ clientCertificateData: cert, clientKeyData: key }, "plugin")).toMatchObject({ exit: 0 });
  expect((await run({}, "absent")).error).toContain("is not in PATH; ask the platform team");
  expect((await run({ clientKeyData: "hunter2" })).error).toMatch(/^(?!.*hunter2).*no token and no certificate/);
  expect((await run({ token: "hunter2" }, "plugin", 3)).error).toMatch(/^(?!.*hunter2).*status 3: please log in/);
});

test("kubectl runs it as a plugin", async () => {
  const host = await laptop();
  await kubernetes.create(peerObject(1));
  host.sh('mkdir /run/bin; ln -s "$1" /run/bin/kubectl-flannelette', TOOL);
  const kubectl = (...args: string[]) =>
    host.runAsync(["kubectl", "flannelette", ...args], { env: { HOME, PATH: `/run/bin:${TOOLS_PATH}` } });
  expect(await kubectl()).toMatchObject({ status: 0, stdout: (await status(host)).stdout });
  expect(JSON.parse((await kubectl("status", "--context", "main", "--json")).stdout).nodes).toHaveLength(1);
  expect(await kubectl("repair")).toMatchObject({ status: 2, stdout: "" });
});

test("5,000 Nodes are streamed, and a dead peer and a node that is cut off are a line each", async () => {
  const host = await laptop();
  const api = await startScriptedApi(host);
  const some = Array.from({ length: 8 }, (_, number) => `crowd-${100 + number}`);
  const nodeAt = (number: number) =>
    reporting(crowdObject(number), number ? cannotReach(["crowd-0"]) : cannotReach(some, "all", 4999));
  api.next("list", refusing(429));
  api.always.list = ({ query, response }) => {
    const start = Number(query.continue ?? 0);
    const page = Array.from({ length: 500 }, (_, offset) => nodeAt(start + offset));
    response.end(api.list(page, start < 4500 ? { continue: `${start + 500}` } : {}));
  };
  const args = ["--server", `http://${SERVER}:${api.port}`];
  expect(await status(host, args)).toMatchObject({ status: 1, stderr: expect.stringContaining("overloaded") });
  // The list has 50 MB, which is more than the tool is allowed in all.
  const { stdout } = await host.runAsync(["prlimit", `--data=${48 << 20}`, TOOL, "status", ...args]);
  expect(stdout.match(/^crowd-/gm)).toHaveLength(5000);
  expect(stdout.match(/^outage.*/gm)).toEqual([
    "outage: crowd-0 cannot reach 4999 peers, such as crowd-100, crowd-101, crowd-102",
    "outage: crowd-1, crowd-10, crowd-100, crowd-1000, crowd-1001 and 4994 more cannot reach crowd-0",
  ]);
  expect(JSON.stringify(api.calls.map(({ request }) => request.headers))).not.toContain(kubernetes.adminToken);
});
