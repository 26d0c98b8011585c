import type { Launch } from "./flanneld.ts";
import type { LanNode } from "./lan.ts";

export const KUBECONFIG = "/run/kubernetes/flannel.conf";

/** Writes a kubeconfig, as it is if it is text, and says how to start a daemon with it. */
export function kubeconfig(node: LanNode, content: string | { cluster: object; user?: object }): Launch {
  const document = (cluster: object, user = {}) => ({
    "current-context": "test",
    contexts: [{ name: "test", context: { cluster: "test", user: "test" } }],
    clusters: [{ name: "test", cluster }],
    users: [{ name: "test", user }],
  });
  node.write(
    KUBECONFIG,
    typeof content === "string" ? content : JSON.stringify(document(content.cluster, content.user)),
  );
  return { args: ["--kube-subnet-mgr", `--kubeconfig-file=${KUBECONFIG}`], env: { NODE_NAME: node.name } };
}
