// A two-node cluster with what Kubernetes adds: an API server and a kubelet on node one, and a DNS pod on each node.
import { once } from "node:events";
import { expect } from "vitest";
import type { Flanneld } from "../../testbed/flanneld.ts";
import type { Namespace } from "../support/index.ts";
import { INTERNET } from "./cluster.ts";
import { clusterWithPods, runFix } from "./fixes.ts";
import { API_ADDRESS, apiService, DNS_ADDRESS, dnsService, type ProxyMode, runKubeProxy } from "./kube-proxy.ts";
import { toolJson } from "./support.ts";

/** Listens on each port that it is given, for TCP and UDP. */
const SERVER = `Promise.all(process.argv.slice(1).map(Number).flatMap((port) => [
    new Promise((ready) => net.createServer((socket) => socket.on("error", () => {}).end()).listen(port, "::", ready)),
    new Promise((ready) => { const socket = dgram.createSocket("udp6");
      socket.on("message", (data, from) => socket.send(data, from.port, from.address)).bind(port, ready); }),
  ])).then(() => console.log("listening"))`;

/** Prints the targets that answer within the time. Each is "tcp ADDRESS PORT" or "udp ADDRESS PORT". */
const CLIENT = `const [, ms, ...targets] = process.argv;
  Promise.all(targets.map((target) => new Promise((done) => {
    const [protocol, host, port] = target.split(" ");
    setTimeout(() => done([]), ms);
    if (protocol === "tcp") return net.connect(Number(port), host, () => done([target])).on("error", () => done([]));
    const socket = dgram.createSocket(host.includes(":") ? "udp6" : "udp4").on("error", () => done([]));
    socket.on("message", () => done([target])).connect(Number(port), host, () => setInterval(() => socket.send("?"), 100));
  }))).then((answers) => { console.log(JSON.stringify(answers.flat())); process.exit(); })`;

export async function listen(namespace: Namespace, ...ports: number[]) {
  await once(namespace.start([process.execPath, "-e", SERVER, ...ports.map(String)]).stdout, "data");
}

function answering(from: Namespace, ms: number, targets: string[]): string[] {
  return JSON.parse(from.must([process.execPath, "-e", CLIENT, String(ms), ...targets]));
}

export function expectOpen(from: Namespace, ...targets: string[]) {
  expect(answering(from, 20_000, targets)).toEqual(targets);
}

export function expectClosed(from: Namespace, ...targets: string[]) {
  expect(answering(from, 500, targets)).toEqual([]);
}

export const API = `tcp ${API_ADDRESS} 443`;
export const DNS = `udp ${DNS_ADDRESS} 53`;
/** A port of node one that pods have no need of. */
export const SSH = 22;

/** `pods[0]` is a client, and `pods[1]` and `remote` are DNS's endpoints. */
export async function kubernetesCluster(mode: ProxyMode = "iptables-nft", options: Partial<Flanneld> = {}) {
  const running = await clusterWithPods(options);
  const { one, two, world, pods, remote } = running;
  await Promise.all([listen(one, SSH, 6443, 10250), listen(pods[1], 53), listen(remote, 53), listen(world, 443)]);
  const restartKubeProxy = (services = [apiService("172.30.0.1"), dnsService("10.244.1.3", "10.244.2.2")]) =>
    runKubeProxy(one, mode, services);
  await restartKubeProxy();
  return {
    ...running,
    restartKubeProxy,

    /** Sends packets along every path that the cluster needs. */
    expectAllOpen() {
      const endpoints = ["udp 10.244.1.3 53", "udp 10.244.2.2 53", "tcp 10.244.2.2 53"];
      expectOpen(
        pods[0],
        API,
        DNS,
        "tcp 172.30.0.1 6443",
        "tcp 172.30.0.1 10250",
        `tcp ${INTERNET.v4} 443`,
        ...endpoints,
      );
      expectOpen(one, "tcp 10.244.1.3 53", "tcp 10.244.2.2 53");
      expectOpen(two, "tcp 172.30.0.1 6443");
      expectOpen(remote, "udp 10.244.1.3 53", "tcp 10.244.1.3 53");
    },

    /** Runs every fix as printed. One cut may hide another, so this takes rounds. Returns the fixes. */
    followFixes() {
      const fixes: string[] = [];
      for (let round = 0; round < 3; round++) {
        const found: string[] = toolJson(one, "doctor").findings.map(({ fix }) => fix);
        for (const fix of found) {
          expect(fixes, "a fix that has not cleared its finding").not.toContain(fix);
          runFix(running, fix);
        }
        fixes.push(...found);
        if (found.length === 0) break;
      }
      return fixes;
    },
  };
}

export type Kubernetes = Awaited<ReturnType<typeof kubernetesCluster>>;
