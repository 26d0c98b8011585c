// The sanitized daemon against servers whose every answer is damaged: in its HTTP, or in its JSON. It has to stay free of
// memory errors, and to get the cluster right once the answers are sound again.
import { createServer } from "node:http";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { mutateBytes, mutateConfig } from "../fuzz/support/mutation.ts";
import { effort, SEED } from "../support/effort.ts";
import { Random } from "../support/random.ts";
import {
  ALLOC,
  allocAnnotations,
  type LanNode,
  type Launch,
  nodeObject,
  peerObject,
  SANITIZED_DAEMON,
  SERVER,
  startFlanneld,
  useLan,
  VXLAN,
  vxlanAnnotations,
} from "./support/index.ts";

const lan = useLan();
const ANSWERS = effort(500, 20_000);

/** Gives the JSON values of a sound answer. Until `isCalm`, each watch ends by asking for a new list. */
type Server = (path: string, body: string, isCalm: boolean) => { values: object[]; staysOpen?: boolean };

function framed(random: Random, body: Buffer) {
  const head = (header: string) =>
    Buffer.from(`HTTP/1.1 200 OK\r\nContent-Type: application/json\r\n${header}\r\n\r\n`);
  const framing = random.weighted({ length: 2, chunks: 4, close: 1, refusal: 1 });
  if (framing === "length") return Buffer.concat([head(`Content-Length: ${body.length}`), body]);
  if (framing === "close") return Buffer.concat([head("Connection: close"), body]);
  if (framing === "refusal") return Buffer.from(`HTTP/1.1 100 Go on\r\n\r\nHTTP/1.1 503 No\r\n\r\n{"message":"no"}`);
  const parts = [head("Transfer-Encoding: chunked")];
  for (let rest = body; rest.length > 0;) {
    const chunk = rest.subarray(0, 1 + random.below(random.pick([8, 900])));
    parts.push(
      Buffer.from(`${chunk.length.toString(16)}${random.oneIn(9) ? ";x=y" : ""}\r\n`),
      chunk,
      Buffer.from("\r\n"),
    );
    rest = rest.subarray(chunk.length);
  }
  return Buffer.concat([...parts, Buffer.from("0\r\nTrailer: x\r\n\r\n")]);
}

function damaged(random: Random, values: object[]) {
  const lines = values.map((value) => Buffer.from(`${JSON.stringify(value)}\n`));
  const victim = random.below(lines.length);
  // Some answers stay sound, or the daemon would seldom get past its first request.
  const damage = random.weighted({ http: 3, syntax: 2, values: 4, none: 2 });
  if (damage === "syntax") lines[victim] = mutateBytes(random, lines[victim]);
  if (damage === "values") lines[victim] = mutateConfig(random, values[victim]);
  const answer = framed(random, Buffer.concat(lines));
  return damage === "http" ? mutateBytes(random, answer) : answer;
}

async function fuzz(node: LanNode, answerTo: Server, launchFor: (url: string) => Launch) {
  const random = new Random(SEED);
  let count = 0;
  let watches = 0;
  let isListAskedFor = false;
  const server = createServer(async (request, response) => {
    const body = await text(request).catch(() => "");
    // The daemon sends a request again if the connection that it had kept turns out to be closed.
    if (!request.socket.writable) return;
    const isWatch = request.url!.includes("watch");
    // The daemon goes on using a config that it has once accepted, so that answer is never damaged.
    const isSound = ++count > ANSWERS || body.includes(btoa("/coreos.com/network/config"));
    const { values, staysOpen } = answerTo(request.url!, body, isListAskedFor);
    if (isWatch) watches++;
    if (!isSound) return request.socket.end(damaged(random, values));
    if (isWatch) isListAskedFor = true;
    response[staysOpen ? "write" : "end"](values.map((value) => JSON.stringify(value)).join("\n"));
  });
  const port = await lan.expose(server);
  onTestFinished(() => server.closeAllConnections());
  const env = { FLANNELETTE_RETRY_MAX_MS: "1", NODE_NAME: node.name };
  const daemon = startFlanneld(
    node,
    { binary: SANITIZED_DAEMON, env, args: ["-v=0"] },
    launchFor(`http://${SERVER}:${port}`),
  );
  while (!isListAskedFor) {
    const before = count;
    await daemon.until(() => expect(count > before || isListAskedFor, `stuck after ${count} answers`).toBe(true));
  }
  expect(watches).toBeGreaterThan(ANSWERS / 20);
  return daemon;
}

test.for([ALLOC, VXLAN])("damaged answers of Kubernetes: $Backend.Type", async (config) => {
  const node = await lan.addNode();
  const own = nodeObject(node.name, [node.subnet], allocAnnotations(node.address));
  const peers = [1, 2, 3].map((number) => {
    const mac = `02:00:00:00:00:0${number}`;
    const peer =
      config === ALLOC
        ? peerObject(number)
        : nodeObject(`peer-${number}`, [`10.244.10${number}.0/24`], vxlanAnnotations(`172.31.0.${number}`, mac));
    Object.assign(peer.metadata, {
      resourceVersion: "7",
      creationTimestamp: "2025-01-31T12:00:00Z",
      labels: { 'a"\\': "}" },
    });
    return { ...peer, status: { addresses: [{ address: `172.31.0.${number}` }], images: [{ names: ["x"] }] } };
  });
  const events = [
    ...peers.map((object) => ({ type: "MODIFIED", object })),
    { type: "MODIFIED", object: own },
    { type: "DELETED", object: peers[0] },
    { type: "BOOKMARK", object: { metadata: { resourceVersion: "8" } } },
    { type: "ERROR", object: { code: 410, message: "too old" } },
  ];
  const server: Server = (path, _body, isCalm) => {
    if (path.includes("watch")) return isCalm ? { values: [events[0]], staysOpen: true } : { values: events };
    return {
      values: [path.includes("/nodes?") ? { metadata: { resourceVersion: "7" }, items: [own, ...peers] } : own],
    };
  };
  const daemon = await fuzz(node, server, (url) => ({ config, args: ["--kube-subnet-mgr", `--kube-api-url=${url}`] }));
  await daemon.hasPeers(3);
  expect(await daemon.stop()).toBe(0);
});

test("damaged answers of etcd", async () => {
  const node = await lan.addNode();
  const header = { revision: "9" };
  const kv = (name: string, value: object) => ({
    key: btoa(`/coreos.com/network/${name}`),
    value: btoa(JSON.stringify(value)),
    ...{ create_revision: "2", mod_revision: "9", lease: "7587848875480291234" },
  });
  const addresses = [node.address, "172.31.0.1", "172.31.0.2", "172.31.0.3"];
  const keys = addresses.map((PublicIP, number) =>
    kv(`subnets/10.244.${number + 1}.0-24`, { PublicIP, PublicIPv6: null }),
  );
  const messages = [
    { result: { header, created: true } },
    { result: { header, events: [{ kv: keys[1] }, { type: "DELETE", kv: { key: keys[2].key, mod_revision: "9" } }] } },
    { result: { header } },
    { result: { header, canceled: true, compact_revision: "11" } },
  ];
  const server: Server = (path, body, isCalm) => {
    if (path.endsWith("watch")) return isCalm ? { values: [messages[0]], staysOpen: true } : { values: messages };
    if (!path.endsWith("range")) return { values: [{ header, ID: "1", TTL: "86400", succeeded: true }] };
    const { key, range_end } = JSON.parse(body || "{}");
    return {
      values: [{ header, kvs: range_end ? keys : [kv("config", ALLOC), ...keys].filter((kv) => kv.key === key) }],
    };
  };
  const daemon = await fuzz(node, server, (url) => ({ args: [`--etcd-endpoints=${url}`] }));
  await daemon.hasPeers(3);
  await daemon.ready();
  expect(await daemon.stop()).toBe(0);
});
