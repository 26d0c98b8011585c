// A two-node cluster with pods, on which doctor's verdict on each path of node 1 is compared with real connections.
import { once } from "node:events";
import { createInterface } from "node:readline";
import { familiesOf, type Flanneld, V4 } from "../../../testbed/flanneld.ts";
import { type Namespace, STOCK_CONFIG } from "../../support/index.ts";
import { INTERNET, newCluster } from "../cluster.ts";
import {
  API_ADDRESS,
  apiService,
  type ProxyMode,
  runKubeProxy,
  type Service,
  startIdleKubelet,
} from "../kube-proxy.ts";
import { addPods, toolJson } from "../support.ts";

/** The ports that doctor traces: to a pod, and to anything else. */
export const POD_PORT = 8080;
export const HTTPS_PORT = 443;
export const HOST_PORT = 9000;
export const API_PORT = 6443;

/** The kernels shake hands within the call to connect, so an answer is there at once unless a neighbour is slow. */
const BRIEF_MS = 100;
/** Long enough for a second SYN. */
const PATIENT_MS = 1500;

/** The findings that explain why doctor lists no path to a peer, and none to the node or the outside. */
const LOST_PEER = ["no-overlay", "peer-missing", "peer-broken", "tunnel-broken", "subnet-conflict"];
const LOST_UPLINK = ["link-unusable", "no-default-route", "tunnel-broken", "subnet-conflict"];

function explanationsOfAbsence(name: string) {
  if (name.startsWith("service ")) return ["services-missing", "subnet-conflict"];
  if (/^(node-to-peer|peer-to-node) /.test(name)) return [...LOST_PEER, ...LOST_UPLINK];
  return /^(to|from)-peer /.test(name) ? LOST_PEER : LOST_UPLINK;
}

/** Names one of doctor's paths. The node picks its own source address, and a Service its endpoint. */
function nameOf({ kind, from, to, port, service }) {
  if (kind === "service") return `${kind} ${from} ${service}`;
  if (kind === "node-port" || kind === "peer-to-node") return `${kind} ${from} ${port}`;
  return kind === "from-node" || kind === "node-to-peer" ? `${kind} ${to}` : `${kind} ${from} ${to}`;
}

/**
 * Listens, and for each line on stdin tries a list of connections together. One counts only once the server greets, since
 * `connect` succeeds even if the handshake's last packet is lost. A half-open one is not retried, as that would make
 * neighbours known to each other during a later try.
 */
const AGENT = `
  fs.writeFileSync("/proc/sys/net/ipv4/tcp_synack_retries", "0");
  net.createServer((socket) => socket.on("error", () => {}).resume().write("!"))
    .listen(Number(process.argv[1]), "::", () => console.log("[]"));
  const attempt = ({ ms, ...target }) => new Promise((done) => {
    const socket = net.connect(target).on("error", () => done(false));
    const end = (passes) => { if (socket.pending) socket.destroy(); else socket.resetAndDestroy(); done(passes); };
    socket.on("data", () => end(true));
    const after = (ms, act) => setTimeout(() => setImmediate(() => socket.destroyed || act()), ms);
    after(ms, () => (socket.pending ? end(false) : after(${PATIENT_MS}, () => end(false))));
  });
  readline.createInterface(process.stdin).on("line", async (line) =>
    console.log(JSON.stringify(await Promise.all(JSON.parse(line).map(attempt)))));`;

async function startAgent(namespace: Namespace, port: number) {
  const child = namespace.start([process.execPath, "-e", AGENT, String(port)]);
  const lines = createInterface(child.stdout);
  const answer = async (): Promise<boolean[]> => JSON.parse((await once(lines, "line"))[0]);
  await answer();
  return {
    namespace,
    connect(targets: object[]) {
      child.stdin.write(`${JSON.stringify(targets)}\n`);
      return answer();
    },
  };
}

interface Path {
  /** The kind and the two ends, as doctor's JSON has them. */
  name: string;
  agent: Awaited<ReturnType<typeof startAgent>>;
  target: { host: string; port: number; localAddress?: string };
}

async function arePassable(paths: Path[], ms: number, hasApiServer: boolean) {
  const passable = new Map<Path, boolean>();
  const byAgent = Map.groupBy(paths, (path) => path.agent);
  await Promise.all(
    [...byAgent].map(async ([agent, own]) => {
      const answers = await agent.connect(own.map(({ target }) => ({ ...target, ms })));
      own.forEach((path, i) => passable.set(path, answers[i]));
    }),
  );
  // A node that closes its ports to pods is within reach all the same if it answers a ping, or on a port that they need.
  const closed = paths.filter((path) => /^(gateway|node) /.test(path.name) && !passable.get(path));
  await Promise.all(
    closed.map(async (path) => {
      const { host, localAddress } = path.target;
      const ping = await path.agent.namespace.runAsync(["ping", "-nc1", `-W${ms / 1000}`, `-I${localAddress}`, host]);
      passable.set(path, ping.status === 0);
    }),
  );
  for (const path of closed.filter((path) => hasApiServer && !passable.get(path)))
    passable.set(path, (await path.agent.connect([{ ...path.target, port: API_PORT, ms }]))[0]);
  return passable;
}

function path(name: string, agent: Path["agent"], host: string, port: number, localAddress?: string): Path {
  return { name, agent, target: { host, port, localAddress } };
}

export async function newRig(flanneld: Flanneld) {
  const { one, two, world } = await newCluster(flanneld);
  const config = { ...STOCK_CONFIG, cniVersion: "1.0.0" };
  const pods = one.pods(2);
  const [first] = pods.map((pod) =>
    one.add(pod, config, { args: `IgnoreUnknown=1;K8S_POD_NAMESPACE=shop;K8S_POD_NAME=${pod.name}` }),
  );
  const portMappings = [{ hostPort: HOST_PORT, containerPort: POD_PORT, protocol: "tcp" }];
  one.add(pods[0], { ...config, type: "portmap", runtimeConfig: { portMappings }, prevResult: first });
  const [remote] = addPods(two, 1);
  const [a, b, peer, internet, host] = await Promise.all([
    // Only pods listen on their port, so that a node cannot answer in a pod's place.
    ...[...pods, remote].map((pod) => startAgent(pod, POD_PORT)),
    ...[world, one].map((host) => startAgent(host, HTTPS_PORT)),
  ]);

  const paths: Path[] = familiesOf(flanneld).flatMap((family) => {
    const { podAddress, nodeAddress, length } = family;
    const outside = family === V4 ? INTERNET.v4 : INTERNET.v6;
    const peerSubnet = `${podAddress(2, 0)}/${length}`;
    const ofEachPod = [a, b].flatMap((agent, i) => {
      const own = podAddress(1, 2 + i);
      const to = (kind: string, host: string, port: number) => path(`${kind} ${own} ${host}`, agent, host, port, own);
      return [
        to("gateway", podAddress(1, 1), HTTPS_PORT),
        to("node", nodeAddress(1), HTTPS_PORT),
        to("neighbour", podAddress(1, 3 - i), POD_PORT),
        to("outside", outside, HTTPS_PORT),
        path(`to-peer ${own} ${peerSubnet}`, agent, podAddress(2, 2), POD_PORT, own),
        path(`from-peer ${peerSubnet} ${own}`, peer, own, POD_PORT),
        path(`from-node ${own}`, host, own, POD_PORT),
      ];
    });
    return [
      ...ofEachPod,
      path(`node-to-peer ${peerSubnet}`, host, podAddress(2, 2), POD_PORT),
      path(`host-port ${outside} ${podAddress(1, 2)}`, internet, nodeAddress(1), HOST_PORT, outside),
    ];
  });

  let hasApiServer = false;

  /** Adds an API server on the node, and Services with one endpoint each: there, on the node's second pod, and on the peer. */
  async function addKubernetes(mode: ProxyMode) {
    const families = familiesOf(flanneld);
    const dns = (name: string, n: number, node: number, pod: number): Service => ({
      name: `kube-system/${name}`,
      addresses: families.map((family) => (family === V4 ? `10.96.0.${n}` : `fd00:96::${n}`)),
      port: 53,
      protocols: ["TCP"],
      endpoints: families.map((family) => family.podAddress(node, pod)),
      targetPort: POD_PORT,
    });
    const [far, near] = [dns("far-dns", 10, 2, 2), dns("near-dns", 11, 1, 3)];
    const [otherHost] = await Promise.all([startAgent(two, HTTPS_PORT), startAgent(one, API_PORT)]);
    await runKubeProxy(one, mode, [apiService(V4.nodeAddress(1)), far, near]);
    startIdleKubelet(one);
    hasApiServer = true;
    families.forEach((family, f) => {
      const { podAddress, nodeAddress } = family;
      paths.push(path(`peer-to-node ${nodeAddress(2)} ${API_PORT}/tcp`, otherHost, nodeAddress(1), API_PORT));
      [a, b].forEach((agent, i) => {
        const own = podAddress(1, 2 + i);
        paths.push(path(`node-port ${own} ${API_PORT}/tcp`, agent, nodeAddress(1), API_PORT, own));
        if (family === V4) paths.push(path(`service ${own} default/kubernetes`, agent, API_ADDRESS, 443, own));
        for (const { name, addresses } of i === 0 ? [far, near] : [far])
          paths.push(path(`service ${own} ${name}`, agent, addresses[f], 53, own));
      });
    });
  }

  /** A neighbour that is known already would hide a break for up to a minute, and one that failed would prolong it. */
  function forgetNeighbours() {
    one.sh(`ip neighbour flush all; for pod; do ip -n $pod neighbour flush all; done`, ...pods.map((pod) => pod.name));
    for (const namespace of [two, world]) namespace.ip("neighbour flush all");
  }

  /** Connections that fail against what is `expected` get a second, patient try. */
  async function tryPaths(expected: (name: string) => boolean) {
    forgetNeighbours();
    const passable = await arePassable(paths, BRIEF_MS, hasApiServer);
    const surprising = paths.filter((path) => !passable.get(path) && expected(path.name));
    for (const [path, passes] of await arePassable(surprising, PATIENT_MS, hasApiServer)) passable.set(path, passes);
    return paths.map((path) => ({ name: path.name, passes: passable.get(path)! }));
  }

  /** Tries one path with no neighbour known. In a crowd, one connection's question for a MAC can help or hinder another. */
  async function passesAlone(name: string) {
    // The second flush takes what a question that was still pending has taught during the first.
    forgetNeighbours();
    forgetNeighbours();
    const path = paths.find((path) => path.name === name)!;
    return (await arePassable([path], PATIENT_MS, hasApiServer)).get(path)!;
  }

  return {
    flanneld,
    passesAlone,
    one,
    pods,
    addKubernetes,
    isSound: async () => (await tryPaths(() => true)).every((path) => path.passes),

    /** `verdict` is "unlisted" for a path whose end doctor no longer knows, such as a peer without a route. */
    async compare() {
      const report = toolJson(one, "doctor");
      const verdicts = new Map<string, string>(report.paths.map((path) => [nameOf(path), path.verdict]));
      const verdictOf = (name: string) => verdicts.get(name) ?? "unlisted";
      const explainsAbsence = (name: string) =>
        report.findings.some(({ id }) => explanationsOfAbsence(name).includes(id));
      const saysCut = (name: string) =>
        verdictOf(name) === "cut" || (verdictOf(name) === "unlisted" && explainsAbsence(name));
      const tried = await tryPaths((name) => !saysCut(name));
      // Having lost a peer, doctor no longer knows that node's address, and says nothing of what comes from there.
      const isBeyondDoctor = (name: string) =>
        name.startsWith("peer-to-node ") && verdictOf(name) === "unlisted" && explainsAbsence(name);
      const results = tried
        .filter(({ name }) => !isBeyondDoctor(name))
        .map((path) => ({ ...path, verdict: verdictOf(path.name) }));
      const contested = results.filter(
        ({ name, passes, verdict }) => verdict !== "unknown" && passes === saysCut(name),
      );
      for (const path of contested) path.passes = await passesAlone(path.name);
      const isAnyCut = results.some((path) => !path.passes);
      return {
        report,
        results,
        isAnyCut,
        /** The paths that did not behave in the crowd as they do alone. */
        swayed: contested.filter(({ name, passes }) => passes !== saysCut(name)),
        disagreements: results.filter(({ name, passes, verdict }) => verdict === "unknown" || passes === saysCut(name)),
        isFalseAlarm:
          results.some((path) => path.passes && path.verdict === "cut") || (!isAnyCut && report.status !== 0),
      };
    },
  };
}

export type Rig = Awaited<ReturnType<typeof newRig>>;
