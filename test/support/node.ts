// A throwaway node with the plugin under test in it.
import { existsSync, mkdirSync, rmSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { basename, dirname, resolve } from "node:path";
import { test as plainTest, onTestFinished } from "vitest";
import { holdNamespaces, type Isolation } from "../../testbed/holder.ts";
import { SANITIZER_LOG, type Namespace, type Outcome, type RunOptions } from "../../testbed/namespace.ts";
import { CHECKOUT, findProgram, RELEASE_BINARY, TOOLS_PATH, UPSTREAM_PLUGINS } from "../../scripts/lib/paths.ts";
import { ThrowawayNode, type Pod } from "../../testbed/throwaway-node.ts";
import { waitUntil } from "../../testbed/wait.ts";
import { IPV4, SUBNET_FILE, subnetEnv } from "./configs.ts";
import { links } from "./state.ts";

export const BINARY = resolve(CHECKOUT, process.env.FLANNELETTE_BINARY ?? RELEASE_BINARY);
export const CNI_PATH = "/opt/cni/bin";
/** Holds the binary under each of its names. It is not in CNI_PATH, so no test passes by one name running another. */
export const OUR_PLUGINS = "/run/our-plugins";

const NAMES = ["flannel", "bridge", "host-local", "portmap", "loopback", "bandwidth", "firewall", "tuning"];
const NOBODY = 65534;

/** Where a host keeps its rules. "nftables" is a host without iptables, where ours go into a table of their own. */
export const FIREWALLS = ["iptables-nft", "iptables-legacy", "nftables"] as const;
export type Firewall = (typeof FIREWALLS)[number];

/** An object is sent as JSON; text and bytes are sent as they are. */
type Config = Record<string, unknown> | string | Uint8Array;
/** A pod, or only the values that a runtime would pass for one. */
type Target = { id?: string; netns?: string } | undefined;

export interface CallOptions extends Omit<RunOptions, "input"> {
  /** The name to run under. Default: the config's `type`, else flannel. */
  as?: string;
  /** The directory to take the plugin from, such as UPSTREAM_PLUGINS. */
  from?: string;
  id?: string;
  netns?: string;
  ifname?: string;
  /** CNI_ARGS */
  args?: string;
  /** Give the plugin a PATH with iptables and the other tools. Default: an empty one. */
  tools?: boolean;
  /** A command that runs the plugin, such as strace with its options. */
  wrapper?: string[];
  /** The call is killed on purpose, so SIGKILL is not a crash. */
  mayBeKilled?: boolean;
  /** What starts the plugin for `cniAsync`. Default: the node itself. */
  runner?: Pick<Namespace, "runAsync">;
}

export interface Reply extends Outcome {
  /** Stdout parsed; undefined when it is empty. */
  json: any;
  /** Set when the plugin exited with 1. `text` is `msg; details`, as runtimes show it. */
  error?: { code: number; msg: string; details?: string; text: string };
}

export interface NodeOptions extends Isolation {
  binary?: string;
  /** The values of subnet.env, or `null` for no file. Default: IPV4. */
  subnet?: Parameters<typeof subnetEnv>[0] | null;
  /** What `useFirewall` is called with. Default: the node has no iptables. */
  firewall?: Firewall;
}

export class TestNode extends ThrowawayNode {
  /** Every address that an ADD has reported, by container id. */
  readonly addressesGiven = new Map<string, string[]>();

  /** The PATH of a call that does not ask for the tools. `useFirewall` sets it. */
  pluginsPath = "";

  /** Makes the node a host that uses this backend, as far as the plugins can tell. Returns a PATH with the other tools too. */
  useFirewall(backend: Firewall) {
    if (backend === "nftables") return TOOLS_PATH;
    const names = ["iptables", "ip6tables"].flatMap((family) => ["", "-save", "-restore"].map((verb) => family + verb));
    const variant = backend.replace("iptables", "tables");
    this.#makeLinks("/run/alternatives", names, (name) => findProgram(name.replace("tables", variant)));
    this.pluginsPath = "/run/alternatives";
    return `${this.pluginsPath}:${TOOLS_PATH}`;
  }

  /** Gives a new node its plugins and its subnet.env. */
  furnish(binary: string, subnet: NodeOptions["subnet"]) {
    // A directory of separate plugins can stand in for our binary, to see how upstream fares in a test.
    const isDirectory = statSync(binary).isDirectory();
    this.#makeLinks(OUR_PLUGINS, NAMES, (name) => (isDirectory ? `${binary}/${name}` : binary));
    if (subnet === null) return;
    if (!this.#isOurOwn) return this.writeSubnetEnv(subnet ?? IPV4);
    mkdirSync(this.path(dirname(SUBNET_FILE)), 0o755);
    writeFileSync(this.path(SUBNET_FILE), subnetEnv(subnet ?? IPV4), { mode: 0o644 });
  }

  /** Whether this process can make files for the node's user. Thousands of nodes are made, and each program costs 3 ms. */
  get #isOurOwn() {
    return this.holder.isolation.user === undefined;
  }

  /** Replaces a directory in /run by one that holds these symbolic links. */
  #makeLinks(directory: string, names: string[], targetOf: (name: string) => string) {
    if (!this.#isOurOwn) {
      this.sh('rm -rf "$1"; mkdir "$1"', directory);
      for (const name of names) this.must(["ln", "-s", targetOf(name), `${directory}/${name}`]);
      return;
    }
    rmSync(this.path(directory), { recursive: true, force: true });
    mkdirSync(this.path(directory), 0o755);
    for (const name of names) symlinkSync(targetOf(name), this.path(`${directory}/${name}`));
  }

  writeSubnetEnv(values: Parameters<typeof subnetEnv>[0], file = SUBNET_FILE) {
    this.write(file, subnetEnv(values));
  }

  /** Puts names of our binary into CNI_PATH. */
  installOurs(...names: string[]) {
    this.must(["ln", "-sf", ...names.map((name) => `${OUR_PLUGINS}/${name}`), CNI_PATH]);
  }

  /** Puts Debian's plugins into CNI_PATH. */
  installUpstream(...names: string[]) {
    const files = names.map((name) => `${UPSTREAM_PLUGINS}/${name}`);
    this.must(["ln", "-sf", ...files.map(required), CNI_PATH]);
  }

  /** Calls the plugin once. A refusal is returned; a crash, a sanitizer report or stray output is thrown. */
  cni(verb: string, pod: Target, config: Config, options: CallOptions = {}): Reply {
    const call = describeCall(verb, pod, config, options, this.pluginsPath);
    return this.#judge(call, this.run(call.argv, call.options));
  }

  async cniAsync(verb: string, pod: Target, config: Config, options: CallOptions = {}): Promise<Reply> {
    const call = describeCall(verb, pod, config, options, this.pluginsPath);
    return this.#judge(call, await (options.runner ?? this).runAsync(call.argv, call.options));
  }

  /** A call that has to succeed; returns its result, if it prints one. */
  succeeds(verb: string, pod: Target, config: Config, options?: CallOptions) {
    const reply = this.cni(verb, pod, config, options);
    if (reply.status !== 0) throw new Error(`${verb} failed: ${reply.stdout}${reply.stderr}`);
    if (verb !== "ADD" && verb !== "VERSION" && reply.stdout !== "") throw new Error(`${verb} printed ${reply.stdout}`);
    return reply.json;
  }

  /** A call that has to be refused; returns the error. */
  fails(verb: string, pod: Target, config: Config, options?: CallOptions) {
    const reply = this.cni(verb, pod, config, options);
    if (!reply.error) throw new Error(`${verb} was expected to fail, but succeeded: ${reply.stdout}${reply.stderr}`);
    return reply.error;
  }

  add(pod: Target, config: Config, options?: CallOptions) {
    return this.succeeds("ADD", pod, config, options);
  }

  del(pod: Target, config: Config, options?: CallOptions) {
    this.succeeds("DEL", pod, config, options);
  }

  check(pod: Target, config: Record<string, unknown>, prevResult: unknown, options?: CallOptions) {
    this.succeeds("CHECK", pod, { ...config, prevResult }, options);
  }

  /** Destroys pods' namespaces with no DEL, and waits for the kernel, which removes their veths in the background. */
  vanish(...pods: Pod[]) {
    const veths = pods.flatMap((pod) => links(pod).filter((link) => link.linkinfo?.info_kind === "veth"));
    const hostEnds = new Set(veths.map((link) => link.link_index));
    this.ip(...pods.map((pod) => `netns del ${pod.name}`));
    waitUntil("the vanished pods' veths are gone", () => !links(this).some((link) => hostEnds.has(link.ifindex)));
  }

  assertNoSanitizerReport() {
    const reports = this.list("/run").filter((name) => name.startsWith(basename(SANITIZER_LOG)));
    if (reports.length > 0) throw new Error(reports.map((name) => this.read(`/run/${name}`)).join("\n"));
  }

  #judge(call: ReturnType<typeof describeCall>, outcome: Outcome): Reply {
    this.assertNoSanitizerReport();
    const { status, signal, stdout, stderr } = outcome;
    const broken = (how: string) => new Error(`${call.verb} ${how}\nstdout: ${stdout}\nstderr: ${stderr}`);
    if (call.mayBeKilled && (signal === "SIGKILL" || status === 137)) return { ...outcome, json: undefined };
    if (status !== 0 && status !== 1) throw broken(`crashed with ${signal ?? `status ${status}`}`);
    if (/Sanitizer|runtime error:/.test(stderr)) throw broken("tripped a sanitizer");

    let json;
    try {
      json = stdout === "" ? undefined : JSON.parse(stdout);
    } catch {
      throw broken("printed something other than one JSON value");
    }
    if (status === 1) {
      if (typeof json?.code !== "number" || typeof json.msg !== "string") throw broken("failed without a CNI error");
      return { ...outcome, json, error: { ...json, text: json.details ? `${json.msg}; ${json.details}` : json.msg } };
    }
    if (call.verb === "ADD") {
      this.addressesGiven.set(call.id, [...(this.addressesGiven.get(call.id) ?? []), ...addressesOf(json)]);
    }
    return { ...outcome, json };
  }
}

/** The addresses in a result of any version, without their prefix lengths. */
export function addressesOf(result): string[] {
  const prefixes = result?.ips?.map((ip) => ip.address) ?? [result?.ip4?.ip, result?.ip6?.ip];
  return prefixes.filter(Boolean).map((prefix) => prefix.split("/")[0]);
}

function describeCall(verb: string, pod: Target, config: Config, options: CallOptions, path: string) {
  const raw = typeof config === "string" || config instanceof Uint8Array;
  const type = raw ? undefined : config.type;
  const known = typeof type === "string" && (options.from !== undefined || NAMES.includes(type));
  const id = options.id ?? pod?.id ?? "";
  const env = {
    PATH: options.tools ? `${path}:${TOOLS_PATH}`.replace(/^:/, "") : path,
    CNI_COMMAND: verb,
    CNI_CONTAINERID: id,
    CNI_NETNS: options.netns ?? pod?.netns ?? "",
    CNI_IFNAME: options.ifname ?? (pod ? "eth0" : ""),
    CNI_ARGS: options.args ?? "",
    CNI_PATH,
    ...options.env,
  };
  return {
    verb,
    id,
    mayBeKilled: options.mayBeKilled,
    argv: [...(options.wrapper ?? []), `${options.from ?? OUR_PLUGINS}/${options.as ?? (known ? type : "flannel")}`],
    options: { env, input: raw ? config : JSON.stringify(config), timeoutMs: options.timeoutMs ?? 120_000 },
  };
}

function required(file: string) {
  if (!existsSync(file)) throw new Error(`${file} is missing; "npm test" builds and fetches what the tests need`);
  return file;
}

/** Starts a node that the caller closes. Inside a test, use `newNode` or the `node` fixture. */
export async function openNode(options: NodeOptions = {}) {
  const binary = required(options.binary ?? BINARY);
  // Anyone but root is unprivileged already.
  const user = process.env.FLANNELETTE_ROOTLESS && process.getuid!() === 0 ? NOBODY : undefined;
  const node = new TestNode(await holdNamespaces({ user, ...options }));
  node.furnish(binary, options.subnet);
  if (options.firewall !== undefined) node.useFirewall(options.firewall);
  return node;
}

/** Starts a node that lasts until the current test ends. */
export async function newNode(options: NodeOptions = {}) {
  const node = await openNode(options);
  onTestFinished(() => {
    using closing = node;
    closing.assertNoSanitizerReport();
  });
  return node;
}

/** vitest's `test` with two fixtures, made only when asked for: a fresh `node`, and an empty `pod` on it. */
export const test = plainTest.extend<{ node: TestNode; pod: Pod }>({
  // eslint-disable-next-line no-empty-pattern -- vitest reads a fixture's dependencies from this pattern
  node: async ({}, use) => {
    using node = await openNode();
    await use(node);
    node.assertNoSanitizerReport();
  },
  pod: ({ node }, use) => use(node.pod()),
});
