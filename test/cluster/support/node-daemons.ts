// The kubelet and kube-proxy, each kept away from the settings that no namespace contains.
import { V4 } from "../../../testbed/flanneld.ts";
import { CONTAINERD_SOCKET } from "../../clients/support/containerd.ts";
import type { Sandbox } from "../../clients/support/sandbox.ts";
import type { TestNode } from "../../support/index.ts";
import { flags, KUBECONFIG } from "./control-plane.ts";
import { eventually } from "./eventually.ts";

export type ProxyMode = "iptables" | "nftables";

// The kubelet would write these. So it is shown files that hold what it wants, and protectKernelDefaults makes it only
// compare.
const MACHINE_WIDE_SYSCTLS = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1_000_000,
  "kernel/keys/root_maxbytes": 25_000_000,
};

/** Holds the id of the kubelet in the node's PID namespace. */
const KUBELET_PID = "/run/kube/kubelet.pid";

const KUBELET_CONFIG = {
  apiVersion: "kubelet.config.k8s.io/v1beta1",
  kind: "KubeletConfiguration",
  containerRuntimeEndpoint: `unix://${CONTAINERD_SOCKET}`,
  // `kubectl exec` comes from the API server without a certificate. Only the switch leads here.
  authentication: { webhook: { enabled: false }, anonymous: { enabled: true } },
  authorization: { mode: "AlwaysAllow" },
  cgroupDriver: "cgroupfs",
  cgroupsPerQOS: false,
  // Nothing answers there, but without it every pod draws a warning.
  clusterDNS: ["10.96.0.10"],
  enforceNodeAllocatable: [],
  // However full the machine is, pods and images stay.
  evictionHard: { "memory.available": "1Mi" },
  imageGCHighThresholdPercent: 100,
  failCgroupV1: false,
  failSwapOn: false,
  nodeStatusUpdateFrequency: "2s",
  oomScoreAdj: 0,
  protectKernelDefaults: true,
  resolvConf: "",
  volumePluginDir: "/run/kube/volume-plugins",
};

/** Lays a plain file over a sysctl. The node's processes see it, but not its containers, which mount their own /proc. */
export function coverSysctl(node: TestNode, name: string, value: string | number) {
  node.write(`/run/sysctl/${name}`, `${value}\n`);
  node.must(["mount", "-n", "--bind", `/run/sysctl/${name}`, `/proc/sys/${name}`]);
}

export function startKubelet(sandbox: Sandbox, addresses: string[], path: string) {
  const config = "/run/kube/kubelet.json";
  for (const [name, value] of Object.entries(MACHINE_WIDE_SYSCTLS)) coverSysctl(sandbox.node, name, value);
  sandbox.node.write(config, JSON.stringify(KUBELET_CONFIG));
  const options = flags({ config, kubeconfig: KUBECONFIG, "node-ip": addresses.join(",") });
  const script = `echo $$ >${KUBELET_PID}; exec kubelet "$@" >/run/logs/kubelet 2>&1`;
  sandbox.daemonWithPath(path, "sh", "-c", script, "sh", ...options);
}

export async function stopKubelet(node: TestNode) {
  const pid = node.read(KUBELET_PID).trim();
  node.sh('kill "$1"', pid);
  await eventually(() => node.sh('! [ -e "/proc/$1/exe" ]', pid));
}

export function startKubeProxy(sandbox: Sandbox, mode: ProxyMode, path: string) {
  sandbox.daemonWithPath(
    path,
    "kube-proxy",
    ...flags({
      kubeconfig: KUBECONFIG,
      "proxy-mode": mode,
      "cluster-cidr": V4.network,
      // Zero leaves each as it is. The size of the conntrack table is the whole machine's.
      "conntrack-max-per-core": 0,
      "conntrack-min": 0,
      "conntrack-tcp-timeout-established": 0,
      "conntrack-tcp-timeout-close-wait": 0,
      "oom-score-adj": 0,
    }),
  );
}
