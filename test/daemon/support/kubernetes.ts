// A real kube-apiserver beside the switch, with RBAC and flannel's stock role. It has no kubelets and no controllers.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { Agent } from "node:https";
import { afterEach, beforeAll, expect } from "vitest";
import { Authority } from "./certificates.ts";
import { type Etcd, startEtcd } from "./etcd.ts";
import type { Launch } from "./flanneld.ts";
import { type Lan, type LanNode, SERVER } from "./lan.ts";
import { nodeObject, PREFIX, prefixed } from "./nodes.ts";
import { request } from "./request.ts";
import { ServerProcess } from "./server-process.ts";

export const SERVICE_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount";

const NAMESPACE = "/api/v1/namespaces/kube-flannel";
const RBAC = "/apis/rbac.authorization.k8s.io/v1";
const AUDIT_LOG = "/run/kube/audit.log";

/** The rules of upstream's manifest. */
const STOCK_RULES = [
  { apiGroups: [""], resources: ["pods"], verbs: ["get"] },
  { apiGroups: [""], resources: ["nodes"], verbs: ["get", "list", "watch"] },
  { apiGroups: [""], resources: ["nodes/status"], verbs: ["patch"] },
];

/** The user of client certificates that have flannel's role. */
export const CERTIFICATE_USER = "flannel-by-certificate";

const AUDIT_POLICY = {
  apiVersion: "audit.k8s.io/v1",
  kind: "Policy",
  omitStages: ["ResponseStarted", "RequestReceived"],
  rules: [{ level: "Request", users: ["system:serviceaccount:kube-flannel:flannel"] }],
};

export class Kubernetes {
  readonly authority = new Authority();
  readonly port: number;
  etcd!: Etcd;
  server!: ServerProcess;
  readonly #lan: Lan;
  readonly adminToken = randomUUID();
  readonly #agent = new Agent({ keepAlive: true });

  constructor(lan: Lan) {
    this.#lan = lan;
    this.port = lan.newPort();
  }

  get url() {
    return `https://${SERVER}:${this.port}`;
  }

  async start() {
    const { cert, key } = this.authority.issue({ keyType: "rsa" });
    const accounts = generateKeyPairSync("ec", { namedCurve: "P-256" }).privateKey.export({
      type: "sec1",
      format: "pem",
    });
    const file = (name: string, text: string | Buffer) => {
      this.#lan.hub.write(`/run/kube/${name}`, text);
      return `/run/kube/${name}`;
    };
    this.etcd = await startEtcd(this.#lan, { "quota-backend-bytes": 8 * 2 ** 30 });
    const flags = {
      "etcd-servers": this.etcd.url,
      "bind-address": "::",
      "secure-port": this.port,
      "advertise-address": SERVER,
      "endpoint-reconciler-type": "none",
      "service-cluster-ip-range": "10.96.0.0/16",
      "tls-cert-file": file("server.crt", cert),
      "tls-private-key-file": file("server.key", key),
      "client-ca-file": file("ca.crt", this.authority.cert),
      "token-auth-file": file("tokens.csv", `${this.adminToken},admin,admin,system:masters\n`),
      "service-account-key-file": file("accounts.key", accounts),
      "service-account-signing-key-file": "/run/kube/accounts.key",
      "service-account-issuer": "https://api.test",
      "authorization-mode": "RBAC",
      "disable-admission-plugins": "ServiceAccount,TaintNodesByCondition",
      "audit-policy-file": file("audit.json", JSON.stringify(AUDIT_POLICY)),
      "audit-log-path": AUDIT_LOG,
    };
    this.server = new ServerProcess(this.#lan, "kube-apiserver", flags, () => this.call("GET", "/readyz"));
    await this.server.start();
    await this.#installFlannelRole();
  }

  async #installFlannelRole() {
    const metadata = { name: "flannel" };
    await this.call("POST", "/api/v1/namespaces", { metadata: { name: "kube-flannel" } });
    await this.call("POST", `${NAMESPACE}/serviceaccounts`, { metadata });
    await this.call("POST", `${RBAC}/clusterroles`, { metadata, rules: STOCK_RULES });
    await this.call("POST", `${RBAC}/clusterrolebindings`, {
      metadata,
      roleRef: { apiGroup: "rbac.authorization.k8s.io", kind: "ClusterRole", name: "flannel" },
      subjects: [
        { kind: "ServiceAccount", name: "flannel", namespace: "kube-flannel" },
        { kind: "User", name: CERTIFICATE_USER },
      ],
    });
  }

  /** A request as the administrator, which has to succeed. */
  async call(method: string, path: string, body?: object) {
    const type = method === "PATCH" ? "application/strategic-merge-patch+json" : "application/json";
    const headers = { Authorization: `Bearer ${this.adminToken}`, "Content-Type": type };
    const socketPath = await this.#lan.wayTo(SERVER, this.port);
    const options = {
      socketPath,
      host: "api.test",
      ca: this.authority.cert,
      agent: this.#agent,
      method,
      path,
      headers,
    };
    const reply = await request(options, body && JSON.stringify(body));
    if (reply.status >= 300) throw new Error(`${method} ${path}: ${reply.status} ${reply.body}`);
    return reply.body.startsWith("{") ? JSON.parse(reply.body) : reply.body;
  }

  create(node: object) {
    return this.call("POST", "/api/v1/nodes", node);
  }

  node(name: string) {
    return this.call("GET", `/api/v1/nodes/${name}`);
  }

  patch(name: string, patch: object) {
    return this.call("PATCH", `/api/v1/nodes/${name}${"status" in patch ? "/status" : ""}`, patch);
  }

  /** Sets some of flannel's annotations. `null` removes one. */
  annotate(name: string, annotations: Record<string, string | null>) {
    return this.patch(name, { metadata: { annotations: prefixed(annotations) } });
  }

  /** Flannel's annotations, without their prefix. */
  async annotations(name: string) {
    const all = Object.entries((await this.node(name)).metadata.annotations ?? {});
    return Object.fromEntries(
      all.flatMap(([key, value]) => (key.startsWith(PREFIX) ? [[key.slice(PREFIX.length), value]] : [])),
    );
  }

  /** Waits for a condition, and returns it. */
  async condition(name: string, wanted = "NetworkUnavailable") {
    const find = async () => (await this.node(name)).status.conditions?.find(({ type }) => type === wanted);
    await expect.poll(find, { timeout: 120_000, interval: 10 }).toBeDefined();
    return find();
  }

  delete(name: string) {
    return this.call("DELETE", `/api/v1/nodes/${name}`);
  }

  /** Adds a node to the LAN, and its Node to the cluster. */
  async addNode(subnets = (node: LanNode) => [node.subnet]) {
    const node = await this.#lan.addNode();
    await this.create(nodeObject(node.name, subnets(node)));
    return node;
  }

  /** A token of flannel's service account. */
  async newToken(): Promise<string> {
    return (await this.call("POST", `${NAMESPACE}/serviceaccounts/flannel/token`, { spec: {} })).status.token;
  }

  /** Makes every token so far invalid, by replacing the service account. The server notices within ten seconds. */
  async revokeTokens() {
    await this.call("DELETE", `${NAMESPACE}/serviceaccounts/flannel`);
    await this.call("POST", `${NAMESPACE}/serviceaccounts`, { metadata: { name: "flannel" } });
  }

  /** Puts a new token on the node as the kubelet does, by a rename. */
  async rotateToken(node: LanNode) {
    const token = await this.newToken();
    node.write(`${SERVICE_ACCOUNT}/token.new`, token);
    node.must(["mv", `${SERVICE_ACCOUNT}/token.new`, `${SERVICE_ACCOUNT}/token`]);
    return token;
  }

  /** Gives a node what the stock DaemonSet's pod has, and says how to start a daemon there. */
  async inCluster(node: LanNode): Promise<Launch> {
    const name = `kube-flannel-${randomUUID()}`;
    const spec = { nodeName: node.name, containers: [{ name: "kube-flannel", image: "flannel" }] };
    await this.call("POST", `${NAMESPACE}/pods`, { metadata: { name }, spec });
    node.write(`${SERVICE_ACCOUNT}/ca.crt`, this.authority.cert);
    await this.rotateToken(node);
    const service = { KUBERNETES_SERVICE_HOST: SERVER, KUBERNETES_SERVICE_PORT: `${this.port}` };
    return {
      args: ["--ip-masq", "--kube-subnet-mgr"],
      env: { ...service, POD_NAME: name, POD_NAMESPACE: "kube-flannel" },
    };
  }

  /** The finished requests that flannel's service account has made from a node, as the audit log has them. */
  requestsFrom(node: LanNode) {
    const lines = this.#lan.hub.read(AUDIT_LOG).split("\n").slice(0, -1);
    return lines.map((line) => JSON.parse(line)).filter((event) => event.sourceIPs.includes(node.address));
  }
}

/** An API server that all tests of the file share. Each test starts with no Nodes. */
export function useKubernetes(lan: Lan) {
  const kubernetes = new Kubernetes(lan);
  beforeAll(() => kubernetes.start());
  afterEach(() => kubernetes.call("DELETE", "/api/v1/nodes"));
  return kubernetes;
}
