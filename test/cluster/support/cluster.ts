// A Kubernetes cluster in namespaces. It starts as kubeadm leaves one: with Debian's plugins, and without flannel.
//
//   node1, node2   172.30.0.N    containerd, the kubelet and kube-proxy; pods in 10.244.N.0/24
//   control plane  172.30.0.254  also the switch; kubectl and helm run here
//   client         172.30.0.100  a machine outside the cluster
import { afterAll, beforeAll, beforeEach } from "vitest";
import { openSandbox, type Sandbox } from "../../clients/support/sandbox.ts";
import type { Namespace } from "../../support/index.ts";
import { Api } from "./api.ts";
import { startControlPlane } from "./control-plane.ts";
import { eventually } from "./eventually.ts";
import type { ProxyMode } from "./node-daemons.ts";
import { Switch } from "./switch.ts";
import { Worker } from "./worker.ts";

/** The host number of the client. It has no route to pods, so it answers only what is masqueraded. */
export const CLIENT = 100;

/** Routine lines in the daemons' logs, which would crowd out the ones that matter. */
const NOISE =
  /^I\d{4} |level=info| I \| |INFO: |Skipping API|watchlist request|shim disconnected|cleanup warnings|code = NotFound/;

export const FLANNEL_NAMESPACE = "kube-flannel";

interface ClusterOptions {
  size?: number;
  dualStack?: boolean;
  proxyMode?: ProxyMode;
  /** See WorkerOptions. */
  bare?: boolean;
  /** The numbers of the nodes whose iptables is iptables-legacy. */
  legacyNodes?: number[];
}

export class Cluster {
  readonly nodes: Worker[] = [];
  api!: Api;
  client!: Namespace;
  #controlPlane: Sandbox | undefined;

  async start({ size = 2, dualStack = false, proxyMode = "iptables", bare = false, legacyNodes = [] }: ClusterOptions) {
    this.#controlPlane = await openSandbox({ hostname: "control-plane", subnet: null });
    this.api = new Api(this.#controlPlane.node);
    const network = new Switch(this.#controlPlane.node);
    this.client = network.addClient(CLIENT);
    await startControlPlane(this.#controlPlane);

    for (let number = 1; number <= size; number++) {
      const options = { dualStack, proxyMode, bare, isLegacy: legacyNodes.includes(number) };
      this.nodes.push(new Worker(number, this.api, network, options));
    }
    for (const node of this.nodes) await node.join();
    if (size > 0) this.api.waitFor("jsonpath={.status.nodeInfo.kubeletVersion}", "nodes", "--all");
    // No pod is admitted before the controller manager has made its account.
    await eventually(() => this.api.kubectl("get", "serviceaccount", "default"));
  }

  printState() {
    if (!this.#controlPlane) return;
    console.error(`---- control plane\n${this.#controlPlane.logs(NOISE)}`);
    for (const node of this.nodes) console.error(`---- ${node.name}\n${node.logs(NOISE)}`);
    console.error(this.api.overview());
    const logs = ["logs", `--namespace=${FLANNEL_NAMESPACE}`, "--selector=app=flannel", "--prefix", "--tail=40"];
    console.error(this.api.tryKubectl(...logs, "--all-containers", "--ignore-errors").stdout);
  }

  close() {
    using stack = new DisposableStack();
    for (const part of [this.#controlPlane, ...this.nodes]) stack.defer(() => part?.close());
  }
}

/** Starts a cluster for the tests of a file or a `describe`, and runs `prepare` on it. Any failure prints its state. */
export function useCluster(options: ClusterOptions = {}, prepare?: (cluster: Cluster) => unknown) {
  const cluster = new Cluster();
  beforeAll(async () => {
    try {
      await cluster.start(options);
      await prepare?.(cluster);
    } catch (error) {
      cluster.printState();
      throw error;
    }
  });
  beforeEach(({ onTestFailed }) => onTestFailed(() => cluster.printState()));
  afterAll(() => cluster.close());
  return cluster;
}
