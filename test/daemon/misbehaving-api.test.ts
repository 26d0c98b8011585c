// What the Kubernetes store does when the server, or a proxy before it, misbehaves.
import { expect, test } from "vitest";
import {
  allocAnnotations,
  Authority,
  type Call,
  kubeconfig,
  nodeObject,
  peerObject,
  refusing,
  SERVER,
  startFlanneld,
  startScriptedApi,
  useLan,
} from "./support/index.ts";

const lan = useLan();

async function scene() {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  return { node, api, start: (...launches) => startFlanneld(node, api.store, ...launches) };
}

const errorEvent = (code: number) =>
  JSON.stringify({ type: "ERROR", object: { kind: "Status", code, message: "scripted" } });

test("pages are followed, and a list whose pages have expired starts over without losing a peer", async () => {
  const { api, start } = await scene();
  api.next("list", ({ response }) => response.end(api.list([peerObject(1), api.nodes[0]], { continue: "a b&c" })));
  api.next("list", ({ response }) => response.end(api.list([peerObject(2)])));
  const daemon = start();
  await daemon.ready();
  await daemon.hasPeers(2);

  api.next("list", ({ response }) => response.end(api.list([peerObject(3)], { continue: "late" })));
  api.next("list", refusing(410));
  api.nodes.push(peerObject(2));
  (await api.call("watch")).response.end(errorEvent(410));
  await daemon.hasPeers(1);
  expect(api.callsOf("list").map(({ query }) => query)).toEqual([
    { limit: "500", resourceVersion: "0" },
    { limit: "500", continue: "a b&c" },
    { limit: "500" },
    { limit: "500", continue: "late" },
    { limit: "500" },
  ]);
  expect(daemon.lines('"peer-2" has left')).toEqual([]);
  expect(daemon.lines(/warning.*(API|watch)/)).toEqual([]);
});

test("a watch is resumed from its last event or bookmark, whether it ends well or in mid-event", async () => {
  const { api, start } = await scene();
  const daemon = start();
  const first = await api.call("watch");
  expect(first.query).toMatchObject({ resourceVersion: "10", allowWatchBookmarks: "true" });
  first.response.end(api.event("ADDED", peerObject(1)) + api.event("BOOKMARK", { kind: "Node" }));

  const second = await api.call("watch", 2);
  expect(second.query.resourceVersion).toBe("12");
  const events = api.event("ADDED", peerObject(2)) + api.event("DELETED", peerObject(1)).slice(0, 90);
  second.response.write(events, () => second.response.socket!.end());
  expect((await api.call("watch", 3)).query.resourceVersion).toBe("13");
  await daemon.hasPeers(2);
  expect(api.callsOf("list")).toHaveLength(1);
});

test("a list that is not whole removes nothing", async () => {
  const { api, start } = await scene();
  api.nodes.push(peerObject(1));
  const daemon = start();
  await daemon.ready();
  const empty = api.list([]);
  const raw = (text: string) => (call: Call) => call.response.socket!.end(text);
  const answers = [
    ({ response }) => response.end("{}"),
    ({ response }) => response.end("<html>Please log in</html>"),
    ({ response }) => response.end(empty.slice(0, -1)),
    ({ response }) => response.end(empty + empty),
    ({ response }) => response.end(api.list([{}])),
    ({ response }) => response.writeHead(204).end(),
    ({ response }) => response.writeHead(302, { Location: "/elsewhere" }).end(empty),
    raw(`HTTP/1.1 200 OK\r\nContent-Length: ${empty.length + 1}\r\n\r\n${empty}`),
    raw(`HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n${empty.length.toString(16)}\r\n${empty}\r\n`),
    raw(`HTTP/1.1 200 OK\r\nX: ${"x".repeat(100_000)}\r\n\r\n${empty}`),
    refusing(500),
  ];
  for (const answer of answers) api.next("list", answer);
  api.nodes.push(peerObject(2));
  // The oldest way to frame an answer is by closing the connection.
  api.next("list", raw(`HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\n\n${api.list()}`));
  (await api.call("watch")).response.end(errorEvent(410));
  await daemon.hasPeers(2);
  expect(api.callsOf("list")).toHaveLength(answers.length + 2);
  expect(daemon.lines(/has left|flanneld is not ready/)).toEqual([]);
});

test("an event that cannot be read leads to a new list, and so does a version that the server never had", async () => {
  const { api, start } = await scene();
  const daemon = start();
  const faults = ['{"type":"ADDED","object":{"status":"Failure"}}', '{"type":"ODD"}', "]", errorEvent(504)];
  for (const [position, fault] of faults.entries()) {
    // The peer is added once the watch is open, so that only a new list can bring it.
    const watch = await api.call("watch", position + 1);
    api.nodes.push(peerObject(position + 1));
    watch.response.write(fault);
    await daemon.hasPeers(position + 1);
  }
  expect(api.callsOf("list")).toHaveLength(faults.length + 1);
});

test("the late answer to a patch does not undo what the watch has brought since", async () => {
  const { node, api, start } = await scene();
  api.next("patch", () => {});
  const daemon = start();
  const [patch, watch] = [await api.call("patch"), await api.call("watch")];
  const announced = (subnet: string) => nodeObject(node.name, [subnet], allocAnnotations(node.address));
  api.nodes[0] = announced("10.244.200.0/24");
  watch.response.write(api.event("ADDED", api.nodes[0]));
  await daemon.ready();
  patch.response.end(JSON.stringify(announced(node.subnet)));
  await daemon.logs("annotated this Node");
  watch.response.write(api.event("ADDED", peerObject(1)));
  await daemon.hasPeers(1);
  await daemon.ready();
  expect(daemon.subnetFile()).toContain("FLANNEL_SUBNET=10.244.200.1/24");
});

test("Retry-After holds the announcement back, and so subnet.env, while the watch goes on", async () => {
  const { node, api, start } = await scene();
  api.next("patch", refusing(429, { "Retry-After": "300" }));
  for (let count = 0; count < 10; count++) api.next("watch", refusing(429));
  const daemon = start();
  await api.call("patch");
  await api.call("watch", 11);
  await daemon.unready();
  expect(api.callsOf("patch")).toHaveLength(1);
  expect(node.exists("/run/flannel")).toBe(false);
  expect(api.callsOf("list")).toHaveLength(1);
  expect(daemon.lines(/warning: waiting.*status 429: scripted 429; the server is overloaded/)).toHaveLength(1);
});

test("a server that falls silent is given up on: before its answer, within it, and in a watch", async () => {
  const { api, start } = await scene();
  api.next("get", () => {});
  api.next("list", ({ response }) => response.write(api.list().slice(0, 50)));
  const daemon = start({ env: { FLANNELETTE_TIMEOUT_MS: "200" } });
  await daemon.logs("the server was silent for 0.2 s", 2);
  await daemon.logs("the answer did not end in time");
  api.next("watch", ({ response }) => response.write(api.event("ADDED", peerObject(1))));
  await daemon.logs('"peer-1" is a peer');
});

test("a path that drops every packet is noticed by the kernel's probes, long before the watch's own end", async () => {
  const { node, api, start } = await scene();
  const daemon = start({ env: { FLANNELETTE_TIMEOUT_MS: "1000" } });
  await daemon.ready();
  await api.call("watch");
  lan.hub.ip(`link set port${node.number} nomaster`);
  await daemon.logs("read: connection timed out");
  api.next("watch", ({ response }) => response.write(api.event("ADDED", peerObject(1))));
  lan.hub.ip(`link set port${node.number} master switch`);
  await daemon.hasPeers(1);
});

test("a Node of many megabytes takes no memory, and spoils neither itself nor the next", async () => {
  const { api, start } = await scene();
  const daemon = start();
  await daemon.ready();
  const before = daemon.memory("VmHWM");
  const huge = peerObject(1);
  huge.metadata.labels = {
    deep: JSON.parse(`${'{"name":'.repeat(500)}1${"}".repeat(500)}`),
    long: '"}\\'.repeat(4_000_000),
  };
  huge.status = { addresses: Array(100_000).fill({ type: "InternalIP", address: "172.31.9.9" }) };
  (await api.call("watch")).response.write(api.event("ADDED", huge) + api.event("ADDED", peerObject(2)));
  await daemon.hasPeers(2);
  if (!process.env.FLANNELETTE_DAEMON) expect(daemon.memory("VmHWM") - before).toBeLessThan(3000);
});

test("a burst of changes leads to few syncs", async () => {
  const { api, start } = await scene();
  const daemon = start();
  await daemon.ready();
  const syncs = daemon.syncs;
  const events = Array.from({ length: 100 }, (_, position) => api.event("ADDED", peerObject(position + 1)));
  (await api.call("watch")).response.write(events.join(""));
  await daemon.hasPeers(100);
  expect(daemon.syncs - syncs).toBeLessThan(10);
});

test("pods need not wait for the list, and readiness does unless CONT_WHEN_CACHE_NOT_READY is set", async () => {
  for (const isPatient of [true, false]) {
    const { api, start } = await scene();
    api.next("list", () => {});
    const daemon = start({ env: { CONT_WHEN_CACHE_NOT_READY: `${!isPatient}` } });
    await daemon.logs("wrote /run/flannel/subnet.env");
    await (isPatient ? daemon.unready() : daemon.ready());
    expect(daemon.lines(/sync starts.*peers$/)).toEqual([]);
  }
});

test("a condition that cannot be written is tried again, and does not make the daemon unready", async () => {
  const { node, api, start } = await scene();
  // The Node has its annotations already, so the only patches are the condition's.
  api.nodes[0] = nodeObject(node.name, [node.subnet], allocAnnotations(node.address));
  api.next("patch", refusing(403));
  const daemon = start();
  await daemon.logs("cannot set NetworkUnavailable to False");
  await daemon.logs("condition can be written again");
  expect(api.callsOf("patch").map(({ body }) => body.includes("FlannelIsUp"))).toEqual([true, true]);
  expect(daemon.lines(/flanneld is/)).toEqual([expect.stringContaining("flanneld is ready")]);
});

test("a proxy that repeats the request in its refusal does not get the token into the log", async () => {
  const node = await lan.addNode();
  const authority = new Authority();
  const api = await startScriptedApi(node, authority.issue());
  const token = `hunter2${"x".repeat(900)}`;
  api.next("get", ({ request, response }) => response.writeHead(502).end(`\x1b[31m\n${request.headers.authorization}`));
  const cluster = { server: `https://${SERVER}:${api.port}`, "certificate-authority-data": btoa(authority.cert) };
  const daemon = startFlanneld(node, kubeconfig(node, { cluster, user: { token } }));
  await daemon.ready();
  expect(daemon.log).toContain("status 502: \\x1b[31m\\x0aBearer (secret)");
  expect(daemon.log).not.toContain("hunter2");
});
