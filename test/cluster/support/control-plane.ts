// etcd, the API server, the scheduler and the controller manager. All but the pods share one administrator's token.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { V4 } from "../../../testbed/flanneld.ts";
import type { Sandbox } from "../../clients/support/sandbox.ts";
import type { TestNode } from "../../support/index.ts";
import { eventually } from "./eventually.ts";
import { SWITCH } from "./switch.ts";

const DIRECTORY = "/run/kube";
const CERTIFICATE = `${DIRECTORY}/apiserver.crt`;
const TOKENS = `${DIRECTORY}/tokens.csv`;
const ACCOUNTS_KEY = `${DIRECTORY}/accounts.key`;
const ADDRESS = V4.nodeAddress(SWITCH);

export const KUBECONFIG = `${DIRECTORY}/kubeconfig`;
/** The Service `kubernetes`. */
export const API_SERVICE = "10.96.0.1:443";

export function flags(values: Record<string, string | number | boolean>) {
  return Object.entries(values).map(([name, value]) => `--${name}=${value}`);
}

function writeCredentials(node: TestNode) {
  const token = randomUUID();
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const kubeconfig = {
    apiVersion: "v1",
    kind: "Config",
    clusters: [{ name: "test", cluster: { server: `https://${ADDRESS}:6443`, "certificate-authority": CERTIFICATE } }],
    users: [{ name: "admin", user: { token } }],
    contexts: [{ name: "test", context: { cluster: "test", user: "admin" } }],
    "current-context": "test",
  };
  node.write(TOKENS, `${token},admin,admin,system:masters\n`);
  node.write(ACCOUNTS_KEY, privateKey.export({ type: "pkcs1", format: "pem" }));
  node.write(KUBECONFIG, JSON.stringify(kubeconfig), 0o600);
}

export function copyCredentials(from: TestNode, to: TestNode) {
  for (const file of [KUBECONFIG, CERTIFICATE]) to.write(file, from.read(file), 0o600);
}

/** The sandbox needs its switch first. Returns once the API server is ready. */
export async function startControlPlane(sandbox: Sandbox) {
  writeCredentials(sandbox.node);
  sandbox.daemon("etcd", `--data-dir=${DIRECTORY}/etcd`);
  sandbox.daemon(
    "kube-apiserver",
    ...flags({
      "etcd-servers": "http://127.0.0.1:2379",
      "bind-address": ADDRESS,
      "advertise-address": ADDRESS,
      "cert-dir": DIRECTORY,
      "authorization-mode": "RBAC",
      "token-auth-file": TOKENS,
      "service-account-key-file": ACCOUNTS_KEY,
      "service-account-signing-key-file": ACCOUNTS_KEY,
      "service-account-issuer": "https://localhost",
      "service-cluster-ip-range": "10.96.0.0/16",
      "kubelet-preferred-address-types": "InternalIP",
      "allow-privileged": true,
    }),
  );
  await eventually(() => sandbox.must(["kubectl", "get", "--raw=/readyz"], { KUBECONFIG }));

  const common = flags({ kubeconfig: KUBECONFIG, "secure-port": 0, "leader-elect": false });
  sandbox.daemon("kube-scheduler", ...common);
  sandbox.daemon(
    "kube-controller-manager",
    ...common,
    ...flags({
      "root-ca-file": CERTIFICATE,
      "service-account-private-key-file": ACCOUNTS_KEY,
      // It would create the default, which is in the machine's /usr.
      "flex-volume-plugin-dir": `${DIRECTORY}/volume-plugins`,
    }),
  );
}
