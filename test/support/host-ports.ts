// Pods with host ports, and real packets to them.
import { once } from "node:events";
import type { Namespace } from "../../testbed/namespace.ts";
import type { Pod } from "../../testbed/throwaway-node.ts";
import { flannelConfig } from "./configs.ts";
import type { CallOptions, TestNode } from "./node.ts";
import { filesUnder } from "./state.ts";

export const HOST_PORT_RECORDS = "/run/flannelette/portmap";

/** `answer` listens on these. */
export const tcp = (hostPort: number, hostIP?: string) => ({ hostPort, containerPort: 80, protocol: "tcp", hostIP });
export const udp = (hostPort: number, hostIP?: string) => ({ hostPort, containerPort: 53, protocol: "udp", hostIP });

export function portmapConfig(portMappings: object[] | undefined, prevResult?: object, options = {}) {
  return {
    cniVersion: "1.0.0",
    name: "cbr0",
    type: "portmap",
    runtimeConfig: { portMappings },
    prevResult,
    ...options,
  };
}

/** Runs flannel's ADD and then portmap's, and returns portmap's config. `call` applies to portmap. */
export function publish(node: TestNode, pod: Pod, mappings: object[], options = {}, call: CallOptions = {}) {
  const config = portmapConfig(mappings, node.add(pod, flannelConfig()), options);
  node.add(pod, config, call);
  return config;
}

const SERVER = `const [, name, tcpPort, udpPort] = process.argv;
  const reply = (address) => name + " " + address.replace("::ffff:", "");
  const datagrams = dgram.createSocket("udp6");
  datagrams.on("message", (_, from) => datagrams.send(reply(from.address), from.port, from.address));
  net.createServer((socket) => {
    socket.on("error", () => {}).write(reply(socket.remoteAddress));
    socket.pipe(socket);
  }).listen(Number(tcpPort), "::", () => datagrams.bind(Number(udpPort), () => console.log("listening")))`;

/** Answers on a TCP and a UDP port with a name and the client's address. Over TCP it then echoes. */
export async function answer(ns: Namespace, name: string, tcpPort = 80, udpPort = 53) {
  const server = ns.start([process.execPath, "-e", SERVER, name, String(tcpPort), String(udpPort)]);
  const exited = once(server, "exit");
  const listening = await Promise.race([once(server.stdout, "data").then(() => true), exited.then(() => false)]);
  if (!listening) throw new Error(`${name} cannot listen: ${server.stderr.read()}`);
  return {
    /** Lets the namespace vanish. */
    async stop() {
      server.kill("SIGKILL");
      await exited;
    },
  };
}

// Silence has to last a second to count. Anything else is given far longer.
const CLIENT = `const probe = ([target, expected]) => new Promise((resolve) => {
    const [protocol, host, port, , localPort] = target.split(" ");
    const done = (outcome) => resolve([target, String(outcome)]);
    const failed = (error) => done(error.code === "ECONNREFUSED" ? "refused" : error.code);
    setTimeout(done, expected === "silence" ? 1000 : 20000, "silence");
    if (protocol === "tcp") return net.connect({ host, port }).on("error", failed).once("data", done);
    const socket = dgram.createSocket(net.isIPv6(host) ? "udp6" : "udp4").on("error", failed).on("message", done);
    const send = () => socket.send("?");
    socket.bind(Number(localPort ?? 0), () => socket.connect(Number(port), host, () => (send(), setInterval(send, 300))));
  });
  Promise.all(Object.entries(JSON.parse(process.argv[1])).map(probe)).then((outcomes) => {
    console.log(JSON.stringify(Object.fromEntries(outcomes)));
    process.exit();
  })`;

function probe(from: Namespace, expected: Record<string, string>): Record<string, string> {
  return JSON.parse(from.must([process.execPath, "-e", CLIENT, JSON.stringify(expected)]));
}

/** The outcome for each target, none of which may be silent. `expectAnswers` describes both. */
export function answers(from: Namespace, targets: string[]) {
  return probe(from, Object.fromEntries(targets.map((target) => [target, ""])));
}

/**
 * Tries each target, such as "tcp 192.0.2.1 8080" or "udp 192.0.2.1 53 from 4000", and throws unless it gives what is
 * expected: "refused", "silence", the name of an `answer`, or that name and the address that it saw. Datagrams from one
 * port are one flow, which the node remembers between calls.
 */
export function expectAnswers(from: Namespace, expected: Record<string, string>) {
  const outcomes = probe(from, expected);
  const wrong = Object.keys(expected).filter((target) => !`${outcomes[target]} `.startsWith(`${expected[target]} `));
  if (wrong.length > 0) {
    throw new Error(wrong.map((target) => `${target}: ${outcomes[target]}, not ${expected[target]}`).join("\n"));
  }
}

/** Prints the names of `$family`'s tables in iptables-legacy. A rootless node may not read the list, so there the PATH tells. */
export const LEGACY_TABLES = `cat /proc/net/\${family}_tables_names 2>/dev/null ||
  case $(readlink /run/alternatives/iptables) in (*legacy) echo filter mangle nat; esac`;

/** Prints the tables of iptables-legacy that exist, and makes none. */
export const SAVE_LEGACY = `for family in ip ip6; do
    for table in $(${LEGACY_TABLES}); do \${family}tables-legacy-save -t $table; done
  done`;

/** Every rule and chain of the node in every backend, one line for each, without counters. */
export function firewallLines(node: Namespace): string[] {
  const script = `nft --stateless list ruleset 2>/dev/null; ${SAVE_LEGACY}`;
  let chain = "";
  return node
    .sh(script)
    .split("\n")
    .map((line) => line.trim().replace(/ \[\d+:\d+\]$/, ""))
    .filter((line) => !/^(#|}|COMMIT|$)/.test(line))
    .map((line) => {
      if (/^(table|\*)/.test(line)) chain = "";
      else if (/^(chain|set|map) /.test(line)) chain = `${line.split(" ")[1]}: `;
      return `${chain}${line}`;
    });
}

/** The containers' chains, the rules in them and the jumps to them, in every backend. */
export function hostPortRules(node: Namespace): string[] {
  return firewallLines(node).filter((line) => line.includes("CNI-DN-"));
}

/** Those rules, and our records. A node with no host ports has none. */
export function hostPortState(node: TestNode): string[] {
  const records = filesUnder(node, HOST_PORT_RECORDS).filter((file) => !file.includes("/."));
  return [...hostPortRules(node), ...records];
}
