// The proxies of edge platforms, as their sources say that they behave, and fallback addresses of the API.
import { expect, test } from "vitest";
import { cutOff } from "./support/edge.ts";
import {
  allocAnnotations,
  Authority,
  type Call,
  eventually,
  kubeconfig,
  type LanNode,
  linkOf,
  nodeObject,
  peerObject,
  PREFIX,
  refusalOf,
  refusing,
  type ScriptedApi,
  SERVER,
  startFlanneld,
  startScriptedApi,
  useLan,
  VXLAN,
  vxlanAnnotations,
} from "./support/index.ts";

const lan = useLan();
const authority = new Authority();
const TOKEN = "hunter2";

/** How each proxy answers a write while it is cut off from its cloud. */
const OFFLINE_WRITES: Record<string, (api: ScriptedApi) => (call: Call) => void> = {
  OpenYurt: (api) => (call) => call.response.end(JSON.stringify(api.nodes[0])),
  KubeEdge: () => refusing(500),
};

test.for(Object.keys(OFFLINE_WRITES))(
  "behind %s without its cloud, it keeps its MAC and needs no write",
  async (proxy) => {
    const node = await lan.addNode();
    const api = await startScriptedApi(node);
    // The node has been given another address since it was last in touch.
    api.nodes[0] = nodeObject(node.name, [node.subnet], vxlanAnnotations("172.30.0.200", "02:00:00:00:00:07"));
    api.always.patch = api.always.health = OFFLINE_WRITES[proxy](api);
    const daemon = startFlanneld(node, api.store, { config: VXLAN });
    await daemon.ready();
    await api.call("patch", 3);
    expect(linkOf(node, "flannel.1").address).toBe("02:00:00:00:00:07");
    expect(daemon.lines(/warning: cannot annotate|annotated/)).toEqual([expect.stringContaining("cannot annotate")]);
    // OpenYurt caches only for agents that it knows.
    expect(api.calls[0].request.headers["user-agent"]).toMatch(/^flanneld\//);

    delete api.always.patch;
    await eventually(() =>
      expect(api.nodes[0].status.conditions).toContainEqual(expect.objectContaining({ reason: "FlannelIsUp" })),
    );
    expect(api.nodes[0].metadata.annotations[`${PREFIX}public-ip`]).toBe(node.address);
    expect(daemon.lines("flanneld is not ready")).toEqual([]);
  },
);

test("KubeEdge's watches start at the present, so what happened between two is found by a list", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  api.nodes.push(peerObject(1), peerObject(2));
  // It answers with an empty object for what it has not stored.
  api.always.get = ({ response }) => response.end("{}");
  const daemon = startFlanneld(node, api.store);
  await daemon.ready();
  const watch = await api.call("watch");
  const lease = { kind: "Lease", metadata: { name: "peer-1" } };
  watch.response.write(api.event("DELETED", lease) + api.event("ADDED", peerObject(3)));
  await daemon.hasPeers(3);

  api.nodes.splice(1, 2, peerObject(1));
  watch.response.end();
  await daemon.hasPeers(1);
  expect(daemon.lines('"peer-1" has left')).toEqual([]);
});

test("a list from KubeEdge's own database adds peers and removes none, until one comes from the cloud", async () => {
  const node = await lan.addNode();
  const api = await startScriptedApi(node);
  api.nodes.push(peerObject(1));
  const daemon = startFlanneld(node, api.store);
  await daemon.ready();
  api.next("list", ({ response }) => response.end(api.list([peerObject(2)], { selfLink: "/core/v1/nodes/null/null" })));
  (await api.call("watch")).response.end();
  await daemon.hasPeers(2);
  await daemon.logs("answers from its cache");
  await daemon.ready();
  (await api.call("watch", 2)).response.end();
  await daemon.logs('"peer-2" has left');
  expect(daemon.lines(/"peer-1" has left|flanneld is not ready/)).toEqual([]);
});

const secure = (api: ScriptedApi) => `https://${SERVER}:${api.port}`;
const plain = (api: ScriptedApi) => `http://${SERVER}:${api.port}`;

function withFallback(node: LanNode, first: ScriptedApi, fallbacks: string) {
  const cluster = { server: secure(first), "certificate-authority-data": btoa(authority.cert) };
  // A connection is given up after a third of the timeout, so a daemon that waited for that would fail the test.
  const env = { FLANNELETTE_API_FALLBACK: fallbacks, FLANNELETTE_TIMEOUT_MS: "30000" };
  return startFlanneld(node, kubeconfig(node, { cluster, user: { token: TOKEN } }), { env });
}

test("past an address that swallows packets, it takes a fallback, and returns to the first", async () => {
  const node = await lan.addNode();
  const first = await startScriptedApi(node, authority.issue());
  const fallback = await startScriptedApi(node, authority.issue());
  first.nodes.push(peerObject(1));
  const reconnect = cutOff(node, first.port, "drop");
  const daemon = withFallback(node, first, `${SERVER}:${lan.newPort()}, ${secure(fallback)}`);
  await daemon.ready();
  expect(daemon.lines(/warning.*API/)).toEqual([]);
  expect(fallback.calls.map(({ request }) => request.headers.authorization)).toContain(`Bearer ${TOKEN}`);

  const watch = await fallback.call("watch");
  reconnect();
  await daemon.logs(`using the Kubernetes API at ${secure(first)} again`);
  await daemon.hasPeers(1);
  await eventually(() => expect(watch.response.closed).toBe(true));
});

test("the token goes neither to a plain address nor to one that cannot be verified", async () => {
  const node = await lan.addNode();
  const first = await startScriptedApi(node, authority.issue());
  const impostor = await startScriptedApi(node, new Authority().issue());
  const proxy = await startScriptedApi(node);
  cutOff(node, first.port, "reject");
  const reconnect = cutOff(node, proxy.port, "reject");
  const daemon = withFallback(node, first, `${secure(impostor)},${plain(proxy)}`);
  await daemon.logs(new RegExp(`refused; and at ${secure(impostor)}: the server's certificate is not accepted`));
  reconnect();
  await daemon.ready();
  expect(impostor.calls).toEqual([]);
  expect(JSON.stringify(proxy.calls.map(({ request }) => request.headers))).not.toContain(TOKEN);
});

test("a fallback's older cache undoes nothing that the API server has said", async () => {
  const node = await lan.addNode();
  const [first, proxy] = [await startScriptedApi(node, authority.issue()), await startScriptedApi(node)];
  const at = (version: number, object: any) => ({
    ...object,
    metadata: { ...object.metadata, resourceVersion: `${version}` },
  });
  first.nodes.push(peerObject(1), peerObject(2));
  proxy.version = 5;
  proxy.nodes[0] = at(3, nodeObject(node.name, ["10.244.200.0/24"], allocAnnotations(node.address)));
  proxy.nodes.push(
    at(4, nodeObject("peer-1", ["10.244.101.0/24"], allocAnnotations("172.31.0.99"))),
    at(5, peerObject(3)),
  );
  const reconnect = cutOff(node, proxy.port, "reject");
  const daemon = withFallback(node, first, plain(proxy));
  await daemon.ready();
  await daemon.hasPeers(2);

  reconnect();
  first.always.get = first.always.list = first.always.watch = refusing(503);
  (await first.call("watch")).response.socket!.destroy();
  const watch = await proxy.call("watch");
  watch.response.write(proxy.event("ADDED", peerObject(4)));
  proxy.version = 20;
  watch.response.write(proxy.event("ADDED", peerObject(5)));
  await daemon.logs('"peer-5" is a peer');
  await daemon.hasPeers(3);
  expect(daemon.lines(/has left|172.31.0.99|10.244.200|flanneld is not ready/)).toEqual([]);
});

test("the fallbacks serve alone where a pod is given no address, and a wrong one is refused", async () => {
  const node = await lan.addNode();
  const proxy = await startScriptedApi(node);
  const launch = (FLANNELETTE_API_FALLBACK: string) => ({
    args: ["--kube-subnet-mgr"],
    env: { NODE_NAME: node.name, FLANNELETTE_API_FALLBACK },
  });
  const refusal = await refusalOf(node, launch(`${plain(proxy)} https://admin:${TOKEN}@api.test`));
  expect(refusal).toContain("URL 2 of FLANNELETTE_API_FALLBACK cannot be used");
  expect(refusal).not.toContain(TOKEN);
  await startFlanneld(node, launch(`${plain(proxy)},`)).ready();
});
