// The workload: pods that serve their own name over HTTP, and echo what they are sent on another port.
import { basename } from "node:path";
import { expect } from "vitest";
import { fetchPage } from "../../clients/support/network.ts";
import { hostVeth, leases, leftovers, type Namespace, type Pod } from "../../support/index.ts";
import type { Cluster } from "./cluster.ts";
import { eventually } from "./eventually.ts";
import { BUSYBOX, IDLE } from "./images.ts";
import type { Worker } from "./worker.ts";

export interface Ports {
  http: number;
  echo: number;
}

export const POD_PORTS: Ports = { http: 80, echo: 7 };

export interface PodSpec {
  name: string;
  node: Worker;
  hostPorts: Ports;
  annotations?: Record<string, string>;
}

export interface RunningPod extends PodSpec {
  address: string;
  addresses: string[];
  /** Its network namespace, and the id under which the plugins know it. */
  sandbox: Pod;
}

const SERVE = `echo $HOSTNAME >/www/index.html
  nc -ll -p ${POD_PORTS.echo} -e cat &
  httpd -p ${POD_PORTS.http} -h /www
  ${IDLE}`;

let nextHostPort = 8000;

/** Its host ports are no other pod's. */
export function podOn(node: Worker, prefix: string): PodSpec {
  return { name: `${prefix}-${node.name}`, node, hostPorts: { http: nextHostPort++, echo: nextHostPort++ } };
}

export function podOnEachNode(cluster: Cluster, prefix: string) {
  return cluster.nodes.map((node) => podOn(node, prefix));
}

export function manifestOf({ name, node, hostPorts, annotations }: PodSpec) {
  const container = {
    name: "web",
    image: BUSYBOX.name,
    command: ["sh", "-c", SERVE],
    ports: Object.entries(POD_PORTS).map(([kind, containerPort]) => ({ containerPort, hostPort: hostPorts[kind] })),
  };
  return {
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name, labels: { name }, annotations },
    spec: { nodeSelector: { "kubernetes.io/hostname": node.name }, containers: [container] },
  };
}

/** The address leads to the lease, the lease to the sandbox's id, and the runtime's cached result to its namespace. */
function sandboxAt({ host }: Worker, address: string) {
  const [id] = leases(host)[address].split("\r\n");
  const { result } = JSON.parse(host.read(`/var/lib/cni/results/cbr0-${id}-eth0`));
  return host.existingPod(basename(result.interfaces.find(({ sandbox }) => sandbox).sandbox), id);
}

/** Waits until the pod runs and answers its own node. */
export async function whenRunning(cluster: Cluster, spec: PodSpec): Promise<RunningPod> {
  const { host } = spec.node;
  const pod = await eventually(() => {
    const { status } = cluster.api.get("pod", spec.name);
    expect(status.containerStatuses).toMatchObject([{ ready: true }]);
    const sandbox = sandboxAt(spec.node, status.podIP);
    // After a reboot, the API server still has the status of the boot before.
    expect(host.exists(sandbox.netns), `the namespace of ${spec.name} exists`).toBe(true);
    return { ...spec, address: status.podIP, addresses: status.podIPs.map(({ ip }) => ip), sandbox };
  });
  host.addressesGiven.set(pod.sandbox.id, pod.addresses);
  expectAnswer(pod, host, pod.address);
  return pod;
}

export async function startPods(cluster: Cluster, specs: PodSpec[]) {
  cluster.api.apply(...specs.map(manifestOf));
  const pods: RunningPod[] = [];
  for (const spec of specs) pods.push(await whenRunning(cluster, spec));
  return pods;
}

/** Deletes pods, and returns all that their nodes still hold of them. */
export function deletePods(cluster: Cluster, pods: RunningPod[]) {
  cluster.api.kubectl("delete", "pods", ...pods.map(({ name }) => name));
  return pods.flatMap(({ node, sandbox }) => leftovers(node.host, sandbox));
}

/** A request from there to this address is answered by that pod. */
export function expectAnswer(pod: PodSpec, from: Namespace, address: string, port = POD_PORTS.http) {
  expect(fetchPage(from, address, port)).toBe(`${pod.name}\n`);
}

/** Each pod answers the others, and the client at its host port. */
export function expectConnected(cluster: Cluster, pods: RunningPod[]) {
  for (const pod of pods) {
    for (const other of pods.filter((each) => each !== pod)) expectAnswer(pod, other.sandbox, pod.address);
    expectAnswer(pod, cluster.client, pod.node.address, pod.hostPorts.http);
  }
}

/** Which plugins gave a pod its interface and its host ports. Only ours name the veth's owner, or record the ports. */
export function makersOf({ node, sandbox }: RunningPod) {
  const named = hostVeth(node.host, sandbox).ifalias?.includes(sandbox.id);
  const recorded = node.host.run(["grep", "-rqs", sandbox.id, "/run/flannelette/portmap"]).status === 0;
  return { interface: named ? "ours" : "upstream", hostPorts: recorded ? "ours" : "upstream" };
}
