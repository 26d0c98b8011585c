// One of the two nodes, with an outside machine and a container that is not CNI's. Its host namespace is one that the
// node made, so that a reboot can replace it and keep the disk.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import { waitUntil, type CallOptions, type Namespace, type TestNode } from "../../support/index.ts";
import type { Endpoint, Fate, Packet } from "./agent.ts";
import {
  bothProtocols,
  CONTAINERS,
  DOCKER_GATEWAY,
  LOCALHOST,
  NODE_ADDRESSES,
  OUTSIDE_ADDRESSES,
  PRIVATE_PORT,
  SERVER_PORT,
} from "./model.ts";

export type Backend = "iptables-nft" | "iptables-legacy";
export type Plugins = "ours" | "upstream";

const BOOT_ID = "/proc/sys/kernel/random/boot_id";

/** A refusal ends a probe at once, so the kernel is told not to ration them. */
export const REFUSE_FREELY = "echo 0 >/proc/sys/net/ipv4/icmp_ratemask";

// The outside machine has no 127.0.0.1 of its own, and sends packets for that address to the node.
const FURNISH_HOST = `
  mount -n -t sysfs sysfs /sys
  echo $1 >/run/boot-id; mount -n --bind /run/boot-id ${BOOT_ID}
  ${REFUSE_FREELY}
  ip -batch - <<END
    link set lo up
    netns add outside
    netns add docker
    link add uplink up type veth peer name eth0 netns outside
    link add docker0 up type veth peer name eth0 netns docker
    address add ${NODE_ADDRESSES[0]}/24 dev uplink
    address add ${NODE_ADDRESSES[1]}/24 dev uplink
    address add ${DOCKER_GATEWAY}/16 dev docker0
    route add default via ${OUTSIDE_ADDRESSES[0]}
END
  nsenter --net=/run/netns/outside sh -ec 'echo 1 >/proc/sys/net/ipv4/conf/eth0/route_localnet; ip -batch -' <<END
    link set eth0 up
    address add ${OUTSIDE_ADDRESSES[0]}/24 dev eth0
    address add ${OUTSIDE_ADDRESSES[1]}/32 dev eth0
    route add default via ${NODE_ADDRESSES[0]}
END
  nsenter --net=/run/netns/docker ip -batch - <<END
    link set eth0 up
    address add ${CONTAINERS.docker}/16 dev eth0
    address add ${CONTAINERS.service}/16 dev eth0
    route add default via ${DOCKER_GATEWAY}
END`;

export class Twin {
  readonly node: TestNode;
  /** Whose plugins are installed now. */
  plugins: Plugins;
  readonly #host: Namespace;
  readonly #path: string;
  readonly #agent: ReturnType<TestNode["start"]>;
  readonly #answers: AsyncIterator<string>;
  #agentErrors = "";

  constructor(node: TestNode, backend: Backend, plugins: Plugins) {
    this.node = node;
    this.plugins = plugins;
    this.#host = node.existingPod("host", "");
    this.#path = node.useFirewall(backend);
    this.#agent = node.start([process.execPath, `${import.meta.dirname}/agent.ts`, String(node.pid)]);
    this.#agent.stderr.on("data", (text) => (this.#agentErrors += text));
    this.#answers = createInterface({ input: this.#agent.stdout })[Symbol.asyncIterator]();
  }

  async boot() {
    this.node.ip("netns add host");
    await this.sh(FURNISH_HOST, randomUUID());
    const served = (addresses: string[]) => addresses.flatMap((address) => bothProtocols(address, SERVER_PORT));
    await this.listen("host", "private", bothProtocols(LOCALHOST, PRIVATE_PORT));
    await this.listen("outside", "outside", served(OUTSIDE_ADDRESSES));
    for (const [name, address] of Object.entries(CONTAINERS)) await this.listen("docker", name, served([address]));
  }

  /** The firewall, the links and /run are lost, and the boot id changes. The caller has ended the pods. */
  async reboot() {
    for (const server of ["private", "host", "outside", ...Object.keys(CONTAINERS)]) await this.stop(server);
    await this.sh(`umount -n /sys ${BOOT_ID}; rm -rf /run/flannelette /run/own
      for name in host outside docker; do ip netns del $name; done`);
    await this.boot();
  }

  /** Runs a script on the host, with the node's variant of iptables on PATH. */
  attempt(script: string, ...args: string[]) {
    return this.#host.runAsync(["sh", "-ec", script, "sh", ...args], { env: { PATH: this.#path } });
  }

  /** The same for a script that has to succeed. Returns its stdout. */
  async sh(script: string, ...args: string[]) {
    const { status, stdout, stderr } = await this.attempt(script, ...args);
    if (status !== 0) throw new Error(`with ${this.plugins} plugins, \`${script}\` ended with ${status}: ${stderr}`);
    return stdout;
  }

  cni(verb: string, id: string, config: Record<string, unknown>, options: CallOptions) {
    const env = { ...options.env, PATH: this.#path };
    return this.node.cniAsync(verb, { id }, config, { ...options, env, runner: this.#host });
  }

  /** Destroys a pod's namespace, and waits for the kernel, which removes its veths in the background. */
  async destroy(pod: string, veths: string[]) {
    await this.stop(pod);
    await this.sh(`ip netns del ${pod}`);
    waitUntil(`${pod}'s veths are gone`, () => !veths.some((veth) => this.node.exists(`/sys/class/net/${veth}`)));
  }

  async #ask(...request: unknown[]) {
    this.#agent.stdin.write(`${JSON.stringify(request)}\n`);
    const { done, value } = await this.#answers.next();
    if (done) throw new Error(`the agent has ended: ${this.#agentErrors}`);
    return JSON.parse(value).answer;
  }

  /** Starts a server that answers under `name`. */
  listen(namespace: string, name: string, endpoints: Endpoint[]): Promise<void> {
    return this.#ask("listen", namespace, name, endpoints);
  }

  stop(server: string): Promise<void> {
    return this.#ask("stop", server);
  }

  send(packets: Packet[], quietMs: number): Promise<Fate[]> {
    return this.#ask("send", packets, quietMs);
  }
}
