// Takes two pods through their whole life on a throwaway node. It needs no root and leaves nothing behind.
import { once } from "node:events";
import { styleText } from "node:util";
import { STOCK_CONFIG, SUBNET_FILE, subnetEnv } from "../testbed/network.ts";
import { RELEASE_BINARY } from "./lib/paths.ts";
import { startNode, type Pod, type ThrowawayNode } from "../testbed/throwaway-node.ts";
import { ensureTools } from "./tools/index.ts";

// The stock config's own version, 0.3.1, is older than CHECK.
const CONFIG = { ...STOCK_CONFIG, cniVersion: "1.0.0" };
const PLUGIN_DIRECTORY = "/opt/cni/bin";
const HOST_PORT = 8080;
const LEASES = `/var/lib/cni/networks/${CONFIG.name}`;

const SERVER = `http.createServer((_request, response) => response.end("hello from web")).listen(80, () => console.log("listening"))`;
const CLIENT = `fetch(process.argv[1]).then((response) => response.text()).then(console.log)`;

interface Result {
  readonly interfaces: readonly { readonly name: string }[];
  readonly ips: readonly { readonly address: string }[];
}

interface Attached {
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

function report(verb: string, pod: Pod, outcome: string, milliseconds: number): void {
  const time = styleText("cyan", `${milliseconds.toFixed(0).padStart(3)} ms`);
  console.log(`  ${styleText("green", "✓")} ${verb.padEnd(5)} ${pod.name.padEnd(4)} ${time}  ${outcome}`);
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
function callAll(node: ThrowawayNode, verb: "CHECK" | "DEL", { pod, result }: Attached): number {
  const chain = verb === "DEL" ? chainFor(pod).toReversed() : chainFor(pod);
  return chain.reduce((total, config) => total + call(node, verb, pod, config, result).milliseconds, 0);
}

function add(node: ThrowawayNode, name: string): Attached {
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
  report("ADD", pod, `${prefix} on ${result.interfaces.map(({ name }) => name).join(" ─ ")}`, total);
  return { pod, address: prefix.replace(/\/.*/, ""), result };
}

async function fetchThroughHostPort(node: ThrowawayNode, web: Pod): Promise<string> {
  const server = web.start([process.execPath, "-e", SERVER]);
  const ended = once(server, "exit");
  await Promise.race([once(server.stdout, "data"), ended]);
  const page = node.must([process.execPath, "-e", CLIENT, `http://127.0.0.1:${HOST_PORT}/`]);
  server.kill();
  await ended;
  return page;
}

function describeResult(result: Result): string {
  const members = Object.entries(result).map(([key, value]: [string, unknown]) => {
    const items = Array.isArray(value) ? value.map((item) => `\n    ${JSON.stringify(item)}`) : undefined;
    return `  "${key}": ${items ? `[${items.join(",")}\n  ]` : JSON.stringify(value)}`;
  });
  return `{\n${members.join(",\n")}\n}`;
}

function expectEmpty(node: ThrowawayNode): void {
  const leases = node.list(LEASES).filter((name) => /^\d/.test(name));
  const veths = node.list("/sys/class/net").filter((name) => name.startsWith("veth"));
  if (leases.length + veths.length > 0) throw new Error(`DEL left ${[...leases, ...veths].join(", ")}`);
}

async function demo(): Promise<void> {
  ensureTools("demo");
  using node = await startNode();

  heading(`A throwaway node, with the ${SUBNET_FILE} that flanneld would write`);
  node.write(SUBNET_FILE, subnetEnv());
  quote(node.read(SUBNET_FILE));

  heading("Add two pods, with one file as loopback, flannel and portmap, and nothing on PATH");
  for (const name of ["loopback", "flannel", "portmap"])
    node.must(["ln", "-s", RELEASE_BINARY, `${PLUGIN_DIRECTORY}/${name}`]);
  const web = add(node, "web");
  const db = add(node, "db");

  heading("The result that the runtime gets for web");
  quote(describeResult(web.result));

  heading("web pings db");
  quote(web.pod.must(["ping", "-n", "-c3", "-i0.2", "-w10", db.address]));

  heading(`The node's port ${HOST_PORT} leads to web's port 80`);
  quote(await fetchThroughHostPort(node, web.pod));

  heading("Check and delete them");
  for (const each of [web, db]) {
    report("CHECK", each.pod, "lease, links, address, routes and host ports match", callAll(node, "CHECK", each));
  }
  for (const each of [web, db]) report("DEL", each.pod, `${each.address} is free again`, callAll(node, "DEL", each));
  expectEmpty(node);

  console.log("\nNo lease or veth is left. Each time above is three whole runs of dist/flannel, from start to exit.");
}

try {
  await demo();
} catch (error) {
  console.error(`demo: ${error instanceof Error ? error.message : String(error)}`);
  process.exitCode = 1;
}
