// A one-node cluster: etcd, the API server and a kubelet on containerd. Pods name their node, so nothing schedules them.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { CONTAINERD_SOCKET, startContainerd } from "../clients/support/containerd.ts";
import type { Sandbox } from "../clients/support/sandbox.ts";
import { UPLINK, type TestNode } from "../support/index.ts";

export const NODE_NAME = "node1";

const DIR = "/run/kube";
const KUBECONFIG = `${DIR}/kubeconfig`;

// The kubelet would write these, and no namespace contains them. So it is shown files that hold what it wants, and
// protectKernelDefaults makes it only compare.
const MACHINE_WIDE_SYSCTLS = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1_000_000,
  "kernel/keys/root_maxbytes": 25_000_000,
};

const KUBELET_CONFIG = {
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  containerRuntimeEndpoint: `unix://${CONTAINERD_SOCKET}`,
  address: "127.0.0.1",
  authentication: { webhook: { enabled: false }, anonymous: { enabled: false } },
  authorization: { mode: "AlwaysAllow" },
  cgroupDriver: "cgroupfs",
  cgroupsPerQOS: false,
  enforceNodeAllocatable: [],
  evictionHard: { "memory.available": "1Mi" },
  failSwapOn: false,
  oomScoreAdj: 0,
  protectKernelDefaults: true,
  resolvConf: "",
  volumePluginDir: `${DIR}/volume-plugins`,
};

function flags(values: Record<string, string>) {
  return Object.entries(values).map(([name, value]) => `--${name}=${value}`);
}

function writeCredentials(node: TestNode) {
  const token = randomUUID();
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const cluster = { server: "https://127.0.0.1:6443", "certificate-authority": `${DIR}/apiserver.crt` };
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "test", cluster }],
    users: [{ name: "admin", user: { token } }],
    contexts: [{ name: "test", context: { cluster: "test", user: "admin" } }],
    "current-context": "test",
  };
  node.write(`${DIR}/tokens.csv`, `${token},admin,admin,system:masters\n`);
  node.write(`${DIR}/accounts.key`, privateKey.export({ type: "pkcs1", format: "pem" }));
  node.write(KUBECONFIG, JSON.stringify(kubeconfig));
}

export class Cluster {
  readonly #node: TestNode;

  constructor(node: TestNode) {
    this.#node = node;
  }

  kubectl(args: string[], manifest?: object) {
    const env = { KUBECONFIG, HOME: DIR };
    return this.#node.must(["kubectl", ...args], { env, input: JSON.stringify(manifest) });
  }

  /** Repeats a kubectl command until it succeeds with output that matches. */
  async until(args: string[], wanted: RegExp) {
    const deadline = Date.now() + 180_000;
    for (;;) {
      try {
        const output = this.kubectl(args);
        if (!wanted.test(output)) throw new Error(`kubectl ${args.join(" ")} never said ${wanted}, only: ${output}`);
        return output;
      } catch (error) {
        if (Date.now() > deadline) throw error;
      }
      await sleep(500);
    }
  }
}

/** The node needs its uplink and its conflist first. */
export async function startCluster(sandbox: Sandbox) {
  const { node } = sandbox;
  const cluster = new Cluster(node);
  writeCredentials(node);
  startContainerd(sandbox);

  sandbox.daemon("etcd", `--data-dir=${DIR}/etcd`);
  sandbox.daemon(
    "kube-apiserver",
    ...flags({
      "etcd-servers": "http://127.0.0.1:2379",
      "bind-address": "127.0.0.1",
      "advertise-address": UPLINK.v4,
      "endpoint-reconciler-type": "none",
      "cert-dir": DIR,
      "token-auth-file": `${DIR}/tokens.csv`,
      "service-account-key-file": `${DIR}/accounts.key`,
      "service-account-signing-key-file": `${DIR}/accounts.key`,
      "service-account-issuer": "https://localhost",
      "service-cluster-ip-range": "10.96.0.0/16",
      // Both wait for a controller manager.
      "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
    }),
  );
  await cluster.until(["get", "namespace", "default"], /Active/);

  for (const [name, value] of Object.entries(MACHINE_WIDE_SYSCTLS)) {
    node.write(`${DIR}/sysctl/${name}`, `${value}\n`);
    node.must(["mount", "-n", "--bind", `${DIR}/sysctl/${name}`, `/proc/sys/${name}`]);
  }
  node.write(`${DIR}/kubelet.json`, JSON.stringify(KUBELET_CONFIG));
  sandbox.daemon(
    "kubelet",
    ...flags({
      config: `${DIR}/kubelet.json`,
      kubeconfig: KUBECONFIG,
      "hostname-override": NODE_NAME,
      "node-ip": `${UPLINK.v4},${UPLINK.v6}`,
    }),
  );
  await cluster.until(["get", "node", NODE_NAME], /\sReady\s/);
  return cluster;
}
