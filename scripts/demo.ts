// Takes two pods through their whole life on a throwaway node. It needs no root and leaves nothing behind.
import { styleText } from "node:util";
import { STOCK_CONFIG, SUBNET_FILE, subnetEnv } from "../testbed/network.ts";
import { RELEASE_BINARY } from "./lib/paths.ts";
import { startNode, type Pod, type ThrowawayNode } from "../testbed/throwaway-node.ts";
import { ensureTools } from "./tools/index.ts";

// The stock config's own version, 0.3.1, is older than CHECK.
const CONFIG = { ...STOCK_CONFIG, cniVersion: "1.0.0" };
const LEASES = `/var/lib/cni/networks/${CONFIG.name}`;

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

/** Calls the plugin as a runtime does. A shell inside the node holds the clock, so entering the node is not counted. */
function call(
  node: ThrowawayNode,
  verb: string,
  pod: Pod,
  prevResult?: Result,
): { stdout: string; milliseconds: number } {
  const { status, stdout, stderr } = node.run(["bash", "--norc", "-c", 'TIMEFORMAT=%3R; time "$0"', RELEASE_BINARY], {
    input: JSON.stringify({ ...CONFIG, prevResult }),
    env: {
      PATH: "",
      CNI_COMMAND: verb,
      CNI_CONTAINERID: pod.id,
      CNI_NETNS: pod.netns,
      CNI_IFNAME: "eth0",
      CNI_PATH: "/opt/cni/bin",
    },
  });
  if (status !== 0) throw new Error(`${verb} of ${pod.name} failed: ${stdout}${stderr}`);
  return { stdout, milliseconds: 1000 * Number(stderr.trimEnd().split("\n").at(-1)) };
}

function add(node: ThrowawayNode, name: string): Attached {
  const pod = node.pod(name);
  const { stdout, milliseconds } = call(node, "ADD", pod);
  const result = JSON.parse(stdout) as Result;
  const prefix = result.ips[0]?.address ?? "";
  report("ADD", pod, `${prefix} on ${result.interfaces.map(({ name }) => name).join(" ─ ")}`, milliseconds);
  return { pod, address: prefix.replace(/\/.*/, ""), result };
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

  heading("Add two pods, with no other plugin installed and nothing on PATH");
  const web = add(node, "web");
  const db = add(node, "db");

  heading("The result that the runtime gets for web");
  quote(describeResult(web.result));

  heading("web pings db");
  quote(web.pod.must(["ping", "-n", "-c3", "-i0.2", "-w10", db.address]));

  heading("Check and delete them");
  for (const { pod, result } of [web, db]) {
    report(
      "CHECK",
      pod,
      "lease, bridge, port, address and routes match",
      call(node, "CHECK", pod, result).milliseconds,
    );
  }
  for (const { pod, address } of [web, db]) {
    report("DEL", pod, `${address} is free again`, call(node, "DEL", pod).milliseconds);
  }
  expectEmpty(node);

  console.log("\nNo lease or veth is left. Each time above is a whole run of dist/flannel, from start to exit.");
}

try {
  await demo();
} catch (error) {
  console.error(`demo: ${error instanceof Error ? error.message : String(error)}`);
  process.exitCode = 1;
}
