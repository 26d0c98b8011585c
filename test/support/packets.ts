// Probes that send real packets between a node's namespaces.
import { once } from "node:events";
import type { Namespace } from "../../testbed/namespace.ts";
import type { ThrowawayNode } from "../../testbed/throwaway-node.ts";

/** How long silence has to last to count as "blocked". An answer that is expected gets far longer. */
const SILENCE_SECONDS = 1;
const PATIENCE_SECONDS = 20;

export const UPLINK = { ifname: "uplink", v4: "192.0.2.1", v6: "2001:db8::1" };
export const OUTSIDE = { v4: "192.0.2.2", v6: "2001:db8::2" };

/** Joins the node to a namespace that plays the rest of the world. It routes back, so it answers pods with or without NAT. */
export function outside(node: ThrowawayNode) {
  const world = node.pod("outside");
  node.ip(
    `link add ${UPLINK.ifname} type veth peer name eth0 netns outside`,
    `address add ${UPLINK.v4}/24 dev ${UPLINK.ifname}`,
    `address add ${UPLINK.v6}/64 dev ${UPLINK.ifname} nodad`,
    // A router solicits neighbours from its link-local address, which would otherwise be tentative for two seconds.
    `address add fe80::1/64 dev ${UPLINK.ifname} nodad`,
    `link set ${UPLINK.ifname} up`,
  );
  world.ip(
    `address add ${OUTSIDE.v4}/24 dev eth0`,
    `address add ${OUTSIDE.v6}/64 dev eth0 nodad`,
    "link set eth0 up",
    `route add default via ${UPLINK.v4}`,
    `route add ::/0 via ${UPLINK.v6}`,
  );
  return world;
}

function ping(from: Namespace, address: string, seconds: number, options: string[]) {
  return from.run(["ping", "-n", "-c1", "-i0.2", `-w${seconds}`, ...options, address]);
}

/**
 * The senders of pings that went unanswered. Such a ping may leave the kernel asking for a neighbour for three seconds.
 * When that ends, the packets that have queued behind it get an error, even if the path has been mended meanwhile.
 */
const unanswered = new WeakSet<Namespace>();

/** Throws unless a ping is answered. `options` go to ping. */
export function expectReachable(from: Namespace, address: string, ...options: string[]) {
  const attempt = () => ping(from, address, PATIENCE_SECONDS, options);
  const first = attempt();
  const metOldSearch = first.status !== 0 && unanswered.has(from) && /(Host|Address) unreachable/i.test(first.stdout);
  const { status, stdout, stderr } = metOldSearch ? attempt() : first;
  if (status !== 0) throw new Error(`no answer from ${address}:\n${stdout}${stderr}`);
}

/** Throws if a ping is answered. Pair it with a probe that succeeds, since silence alone proves little. */
export function expectUnreachable(from: Namespace, address: string, ...options: string[]) {
  const { status, stdout, stderr } = ping(from, address, SILENCE_SECONDS, options);
  if (status === 0) throw new Error(`${address} answered`);
  unanswered.add(from);
  if (!/ 0 received|unreachable/.test(stdout + stderr)) throw new Error(`ping did not run: ${stdout}${stderr}`);
}

const SERVER = `net
  .createServer((socket) => socket.on("error", () => {}).end(socket.remoteAddress.replace("::ffff:", "")))
  .listen(Number(process.argv[1]), "::", () => console.log("listening"))`;

const CLIENT = `const [, host, port, seconds] = process.argv;
  const socket = net.connect({ host, port, timeout: seconds * 1000 });
  socket.on("timeout", () => socket.destroy()).on("error", () => {}).pipe(process.stdout)`;

/** Listens on a TCP port, in both families, and tells each client its address. `stop` lets the namespace vanish. */
export async function serve(ns: Namespace, port = 80) {
  const server = ns.start([process.execPath, "-e", SERVER, String(port)]);
  const exited = once(server, "exit");
  const listening = await Promise.race([once(server.stdout, "data").then(() => true), exited.then(() => false)]);
  if (!listening) throw new Error(`cannot listen on port ${port}: ${server.stderr.read()}`);
  return {
    async stop() {
      server.kill("SIGKILL");
      await exited;
    },
  };
}

function connect(from: Namespace, address: string, port: number, seconds: number) {
  return from.must([process.execPath, "-e", CLIENT, address, String(port), String(seconds)]);
}

/** Connects to a `serve` and returns the source address that it saw. */
export function sourceSeen(from: Namespace, address: string, port = 80): string {
  const seen = connect(from, address, port, PATIENCE_SECONDS);
  if (seen === "") throw new Error(`no TCP answer from ${address} port ${port}`);
  return seen;
}

export function expectNoConnection(from: Namespace, address: string, port = 80) {
  if (connect(from, address, port, SILENCE_SECONDS) !== "") throw new Error(`${address} port ${port} answered`);
}
