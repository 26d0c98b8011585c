// The machine that the churn runs on. Its host namespace is one that the node made, so that a reboot can replace it
// and keep the disk. Whatever is done many times goes through programs that stay resident.
import { randomUUID } from "node:crypto";
import { createInterface } from "node:readline";
import type { CallOptions, Firewall, TestNode } from "../../support/index.ts";
import { Shells } from "./shells.ts";

const BOOT_ID = "/proc/sys/kernel/random/boot_id";

export class Host {
  readonly node: TestNode;
  readonly firewall: Firewall;
  readonly #path: string;
  readonly #keeper: ReturnType<TestNode["start"]>;
  readonly #answers: AsyncIterator<string>;
  #keeperErrors = "";
  #shells!: Shells;
  #boots = 0;

  constructor(node: TestNode, firewall: Firewall) {
    this.node = node;
    this.firewall = firewall;
    this.#path = node.useFirewall(firewall);
    this.#keeper = node.start([process.execPath, `${import.meta.dirname}/namespace-keeper.ts`]);
    this.#keeper.stderr.on("data", (text) => (this.#keeperErrors += text));
    this.#answers = createInterface({ input: this.#keeper.stdout })[Symbol.asyncIterator]();
    this.#boot();
  }

  #boot() {
    const namespace = this.node.pod(`host${++this.#boots}`);
    namespace.sh(
      `ip link set lo up; mount -n -t sysfs sysfs /sys; echo $1 >/run/boot-id; mount -n --bind /run/boot-id ${BOOT_ID}`,
      randomUUID(),
    );
    this.#shells = new Shells(this.node, namespace);
  }

  /** Interface indexes start again, the boot id changes, and /run is lost. The caller drops the pods' namespaces. */
  reboot() {
    this.#shells.close();
    this.node.sh(`umount -n /sys ${BOOT_ID}; ip netns del host${this.#boots}; rm -rf /run/flannelette`);
    this.#boot();
  }

  cni(verb: string, pod: Parameters<TestNode["cni"]>[1], config: Record<string, unknown>, options: CallOptions = {}) {
    const env = { ...options.env, PATH: options.from === undefined ? this.node.pluginsPath : this.#path };
    return this.node.cniAsync(verb, pod, config, { ...options, env, runner: this.#shells });
  }

  /** Runs a script that has to succeed, and returns its stdout. */
  async sh(script: string, input?: string) {
    const outcome = await this.#shells.runAsync(["sh", "-ec", script], { env: { PATH: this.#path }, input });
    if (outcome.status !== 0) throw new Error(`${script} ended with ${outcome.status}: ${outcome.stderr}`);
    return outcome.stdout;
  }

  async #ask(request: string, path: string) {
    this.#keeper.stdin.write(`${JSON.stringify([request, path])}\n`);
    const { done, value } = await this.#answers.next();
    if (done) throw new Error(`the keeper of namespaces has ended: ${this.#keeperErrors}`);
    return JSON.parse(value).answer;
  }

  makeNamespace(path: string): Promise<void> {
    return this.#ask("make", path);
  }

  /** The kernel removes its links a little later. */
  dropNamespace(path: string): Promise<void> {
    return this.#ask("drop", path);
  }

  /** The addresses on a pod's eth0, or undefined if it has none. */
  addressesIn(path: string): Promise<string[] | undefined> {
    return this.#ask("addresses", path);
  }

  linkNames() {
    return this.node.list("/sys/class/net");
  }

  bridgePorts() {
    return this.node.list("/sys/class/net/cni0/brif");
  }

  /** A line for each element, rule and chain that is there for the sake of one pod, whichever program made it. */
  async podRules(): Promise<string[]> {
    const [ruleset, ...iptables] = (await this.sh("nft -j list ruleset; iptables-save; ip6tables-save")).split("\n");
    const nftables = JSON.parse(ruleset).nftables.flatMap(({ set, map, chain, rule }) => {
      const { name, elem = [] } = set ?? map ?? {};
      if ((chain ?? rule)?.family === "bridge" && !chain?.hook) return [JSON.stringify(chain ?? rule)];
      const text = JSON.stringify(chain ?? rule);
      if ((chain ?? rule)?.table === "flannelette") return text.includes("CNI-DN-") ? [text] : [];
      return elem.map((element) => `${name} ${JSON.stringify(element)}`);
    });
    return [...nftables, ...iptables.filter((line) => /CNI-(DN-)?[0-9a-f]{21}/.test(line))];
  }
}
