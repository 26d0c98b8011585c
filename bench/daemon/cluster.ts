// A real etcd and kube-apiserver on a switch, and the nodes that join them. There are no kubelets and no controllers.
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { type DaemonProcess, prepareDaemon } from "../../testbed/daemon-process.ts";
import { GATEWAY, type Switch, type SwitchedNode } from "../../testbed/switch.ts";
import { createNode, NETWORK, NODES } from "./nodes.ts";

const PORT = 6443;
const FILES = "/run/kube";
/** The server makes this file itself. It holds the server's certificate and that of its authority. */
const CERTIFICATE = `${FILES}/apiserver.crt`;
const SERVICE_ACCOUNT = "/run/secrets/kubernetes.io/serviceaccount";
const START_TIMEOUT_MS = 180_000;
const REQUESTS_TIMEOUT_MS = 900_000;

export interface ApiRequest {
  readonly method: string;
  readonly path: string;
  readonly body?: object;
}

export interface Member extends SwitchedNode {
  readonly daemon: DaemonProcess;
}

export class Cluster {
  readonly #lan: Switch;
  readonly #env: Readonly<Record<string, string>>;
  readonly #token = randomUUID();
  #serverLog = "";

  /** Every daemon gets the variables in `env`. */
  constructor(lan: Switch, env: Readonly<Record<string, string>>) {
    this.#lan = lan;
    this.#env = env;
  }

  #serve(program: string, flags: Record<string, string | number>): void {
    const args = Object.entries(flags).map(([name, value]) => `--${name}=${value}`);
    this.#lan.hub.start([program, ...args]).stderr.on("data", (text: Buffer) => {
      this.#serverLog = (this.#serverLog + text.toString()).slice(-2000);
    });
  }

  async start(): Promise<void> {
    const { hub } = this.#lan;
    const { privateKey } = generateKeyPairSync("ec", { namedCurve: "P-256" });
    hub.write(`${FILES}/accounts.key`, privateKey.export({ type: "sec1", format: "pem" }));
    hub.write(`${FILES}/tokens.csv`, `${this.#token},admin,admin,system:masters\n`);
    this.#serve("etcd", { "data-dir": "/run/etcd" });
    this.#serve("kube-apiserver", {
      "etcd-servers": "http://127.0.0.1:2379",
      "secure-port": PORT,
      "advertise-address": GATEWAY,
      "cert-dir": FILES,
      "endpoint-reconciler-type": "none",
      "service-cluster-ip-range": "10.96.0.0/16",
      "token-auth-file": `${FILES}/tokens.csv`,
      "service-account-key-file": `${FILES}/accounts.key`,
      "service-account-signing-key-file": `${FILES}/accounts.key`,
      "service-account-issuer": "https://api.test",
      "authorization-mode": "RBAC",
    });
    const deadline = performance.now() + START_TIMEOUT_MS;
    const isReady = (): Promise<boolean> =>
      this.send([{ method: "GET", path: "/readyz" }]).then(
        () => true,
        () => false,
      );
    while (!(await isReady())) {
      if (performance.now() > deadline) throw new Error(`the API server did not start:\n${this.#serverLog}`);
      await setTimeout(1000);
    }
  }

  async send(requests: readonly ApiRequest[]): Promise<void> {
    const client = [process.execPath, join(import.meta.dirname, "api-client.ts")];
    const { status, stderr } = await this.#lan.hub.runAsync(
      [...client, `https://${GATEWAY}:${PORT}`, CERTIFICATE, this.#token],
      { input: requests.map((request) => `${JSON.stringify(request)}\n`).join(""), timeoutMs: REQUESTS_TIMEOUT_MS },
    );
    if (status !== 0) throw new Error(`a request to the API server failed: ${stderr}`);
  }

  /** Adds a new node and its Node, with what a pod has to reach the API. Its daemon, `command`, is not started yet. */
  async join(command: readonly string[]): Promise<Member> {
    const place = await this.#lan.addNode();
    const { node, name, address, subnet } = place;
    await this.send([createNode(name, address, subnet)]);
    node.write(`${SERVICE_ACCOUNT}/ca.crt`, this.#lan.hub.read(CERTIFICATE));
    node.write(`${SERVICE_ACCOUNT}/token`, this.#token);
    const env = { ...this.#env, KUBERNETES_SERVICE_HOST: GATEWAY, KUBERNETES_SERVICE_PORT: `${PORT}`, NODE_NAME: name };
    return { ...place, daemon: await prepareDaemon(node, NETWORK, [...command, "--kube-subnet-mgr"], env) };
  }

  async remove(members: readonly Member[]): Promise<void> {
    for (const { node } of members) node.close();
    await this.send(members.map(({ name }) => ({ method: "DELETE", path: `${NODES}/${name}` })));
  }
}
