// Two throwaway nodes run the daemon, and their pods talk across the overlay. It needs no root and no server, and leaves
// nothing behind.
import { once } from "node:events";
import { join } from "node:path";
import { styleText } from "node:util";
import { type DaemonProcess, prepareDaemon } from "../testbed/daemon-process.ts";
import { IPV4, STOCK_CONFIG } from "../testbed/network.ts";
import { GATEWAY, startSwitch, type SwitchedNode } from "../testbed/switch.ts";
import type { Namespace } from "../testbed/namespace.ts";
import type { Pod, ThrowawayNode } from "../testbed/throwaway-node.ts";
import { CHECKOUT, RELEASE_BINARY } from "./lib/paths.ts";
import { ensureTools } from "./tools/index.ts";

// The stock config's own version, 0.3.1, is older than CHECK.
const CONFIG = { ...STOCK_CONFIG, cniVersion: "1.0.0" };
const PLUGIN_DIRECTORY = "/opt/cni/bin";
const DAEMON = join(CHECKOUT, "dist/flanneld");
const NODES_FILE = "/run/flannel/nodes";
const HOST_PORT = 8080;
const LEASES = `/var/lib/cni/networks/${CONFIG.name}`;

const SERVER = `http
  .createServer(({ socket }, response) => response.end(process.argv[1] + " sees " + socket.remoteAddress))
  .listen(80, "0.0.0.0", () => console.log("listening"))`;
const CLIENT = `fetch(process.argv[1]).then((response) => response.text()).then(console.log)`;

interface Result {
  readonly ips: readonly { readonly address: string }[];
}

interface Attached {
  readonly node: ThrowawayNode;
  readonly pod: Pod;
  readonly address: string;
  readonly result: Result;
}

function heading(title: string): void {
  console.log(`\n${styleText("bold", title)}`);
}

function quote(text: string): void {
  for (const line of text.split("\n")) {
    if (line !== "") console.log(`    ${styleText("dim", line.trimEnd())}`);
  }
}

function report(verb: string, subject: string, outcome: string, milliseconds: number): void {
  const time = styleText("cyan", `${milliseconds.toFixed(0).padStart(3)} ms`);
  console.log(`  ${styleText("green", "✓")} ${verb.padEnd(5)} ${subject.padEnd(6)} ${time}  ${outcome}`);
}

/** What a runtime runs for a pod: loopback, and then the stock conflist. Only web publishes a port. */
function chainFor(pod: Pod): { type: string }[] {
  const { cniVersion, name } = CONFIG;
  const portMappings = pod.name === "web" ? [{ hostPort: HOST_PORT, containerPort: 80, protocol: "tcp" }] : [];
  const loopback = { cniVersion, name: "cni-loopback", type: "loopback" };
  const portmap = { cniVersion, name, type: "portmap", runtimeConfig: { portMappings } };
  return [loopback, CONFIG, portmap];
}

/** Calls a plugin as a runtime does. A shell inside the node holds the clock, so entering the node is not counted. */
function call(
  node: ThrowawayNode,
  verb: string,
  pod: Pod,
  config: { type: string },
  prevResult: Result | undefined,
): { stdout: string; milliseconds: number } {
  const timed = ["bash", "--norc", "-c", 'TIMEFORMAT=%3R; time "$0"', `${PLUGIN_DIRECTORY}/${config.type}`];
  const { status, stdout, stderr } = node.run(timed, {
    input: JSON.stringify({ ...config, prevResult }),
    env: {
      PATH: "",
      CNI_COMMAND: verb,
      CNI_CONTAINERID: pod.id,
      CNI_NETNS: pod.netns,
      CNI_IFNAME: "eth0",
      CNI_PATH: PLUGIN_DIRECTORY,
    },
  });
  if (status !== 0) throw new Error(`${config.type}'s ${verb} of ${pod.name} failed: ${stdout}${stderr}`);
  return { stdout, milliseconds: 1000 * Number(stderr.trimEnd().split("\n").at(-1)) };
}

/** Runs every plugin of an attached pod, and returns the milliseconds that they took. */
function callAll(verb: "CHECK" | "DEL", { node, pod, result }: Attached): number {
  const chain = verb === "DEL" ? chainFor(pod).toReversed() : chainFor(pod);
  return chain.reduce((total, config) => total + call(node, verb, pod, config, result).milliseconds, 0);
}

function add({ node, name: nodeName }: SwitchedNode, name: string): Attached {
  const pod = node.pod(name);
  let result: Result | undefined;
  let total = 0;
  for (const config of chainFor(pod)) {
    const { stdout, milliseconds } = call(node, "ADD", pod, config, result);
    if (config.type !== "loopback") result = JSON.parse(stdout) as Result;
    total += milliseconds;
  }
  const prefix = result?.ips[0]?.address;
  if (result === undefined || prefix === undefined) throw new Error(`${name} got no address`);
  report("ADD", name, `${prefix} on ${nodeName}`, total);
  return { node, pod, address: prefix.replace(/\/.*/, ""), result };
}

/** Starts the daemon on a node that has nothing but the list of nodes, and links the plugins there. */
async function startDaemon({ node, name, subnet }: SwitchedNode, list: string): Promise<DaemonProcess> {
  for (const plugin of ["loopback", "flannel", "portmap"]) {
    node.must(["ln", "-s", RELEASE_BINARY, `${PLUGIN_DIRECTORY}/${plugin}`]);
  }
  node.write(NODES_FILE, list);
  const env = { PATH: "", FLANNELETTE_NODES_FILE: NODES_FILE };
  const daemon = await prepareDaemon(node, IPV4.FLANNEL_NETWORK, [DAEMON], env);
  daemon.start();
  const milliseconds = await daemon.until("it was ready", () => daemon.log.includes("flanneld is ready"));
  report("ready", name, `${subnet}, VXLAN to its peer, and firewall rules`, milliseconds);
  return daemon;
}

/** Starts a web server that tells each client its address. It ends with its node. */
async function serve(place: Namespace, name: string): Promise<void> {
  const server = place.start([process.execPath, "-e", SERVER, name]);
  await Promise.race([once(server.stdout, "data"), once(server, "exit")]);
}

function fetchFrom(client: Pod, host: string, purpose: string): void {
  const page = client.must([process.execPath, "-e", CLIENT, `http://${host}/`]).trim();
  console.log(`  ${styleText("green", "✓")} ${purpose.padEnd(24)} ${host.padEnd(16)} ${page}`);
}

function expectEmpty(node: ThrowawayNode): void {
  const leases = node.list(LEASES).filter((name) => /^\d/.test(name));
  const veths = node.list("/sys/class/net").filter((name) => name.startsWith("veth"));
  if (leases.length + veths.length > 0) throw new Error(`DEL left ${[...leases, ...veths].join(", ")}`);
}

async function demo(): Promise<void> {
  ensureTools("demo");
  using lan = await startSwitch();
  const [one, two] = [await lan.addNode(), await lan.addNode()];
  const list = [one, two].map(({ name, address, subnet }) => `${name}  ${address}  ${subnet}\n`).join("");

  heading("Start flanneld on two throwaway nodes, which one file lists");
  quote(list);
  const daemons = [await startDaemon(one, list), await startDaemon(two, list)];

  heading("Add a pod to each, with one file as loopback, flannel and portmap");
  const web = add(one, "web");
  const app = add(two, "app");

  heading("app calls web on the other node, and a server outside the cluster");
  await Promise.all([serve(web.pod, "web"), serve(lan.hub, "outside")]);
  fetchFrom(app.pod, web.address, "across the overlay");
  fetchFrom(app.pod, `${one.address}:${HOST_PORT}`, "through web's host port");
  fetchFrom(app.pod, GATEWAY, "outside, masqueraded");

  heading(`The routes of ${two.name}`);
  quote(two.node.ip("route"));

  heading("Stop both daemons: app still pings web");
  await Promise.all(daemons.map((daemon) => daemon.stop()));
  quote(app.pod.must(["ping", "-n", "-c3", "-i0.2", "-w10", web.address]));

  heading("Check and delete the pods");
  for (const each of [web, app]) {
    report("CHECK", each.pod.name, "lease, links, address, routes and host ports match", callAll("CHECK", each));
  }
  for (const each of [web, app]) report("DEL", each.pod.name, `${each.address} is free again`, callAll("DEL", each));
  for (const { node } of [one, two]) expectEmpty(node);

  console.log(
    "\nNo lease or veth is left. A pod's time above is three whole runs of dist/flannel, from start to exit.",
  );
}

try {
  await demo();
} catch (error) {
  console.error(`demo: ${error instanceof Error ? error.message : String(error)}`);
  process.exitCode = 1;
}
