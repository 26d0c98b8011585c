// The program that sends and answers all of one node's packets. It stays inside the node, and enters a namespace only to
// open sockets there, since starting a process for each would take longer than all of the probing.
// Each line of stdin is a JSON list of a request's name and its arguments. Each line of stdout is an answer.
import { createSocket } from "node:dgram";
import { once } from "node:events";
import { dlopen } from "node:ffi";
import { closeSync, openSync } from "node:fs";
import { connect, createServer, type Socket } from "node:net";
import { createInterface } from "node:readline";
import { setImmediate, setTimeout } from "node:timers/promises";

export type Protocol = "tcp" | "udp";

export interface Endpoint {
  readonly protocol: Protocol;
  readonly address: string;
  readonly port: number;
}

export interface Packet extends Endpoint {
  /** The name of the sender's namespace. */
  readonly from: string;
  /** Datagrams from one port are one flow, which the node remembers between steps. */
  readonly sourcePort?: number;
}

/** What became of a packet. A datagram can arrive although its answer does not. */
export interface Fate {
  receiver?: string;
  /** The address that the receiver saw. */
  source?: string;
  isAnswered: boolean;
}

const CLONE_NEWNET = 0x40000000;
const RESEND_MS = 200;

const { functions: libc } = dlopen(null, { setns: { arguments: ["i32", "i32"], return: "i32" } });

function enter(path: string) {
  const namespace = openSync(path, "r");
  if (libc.setns(namespace, CLONE_NEWNET) !== 0) throw new Error(`cannot enter ${path}`);
  closeSync(namespace);
}

/** Node opens a socket a tick after it is asked to. The way back lets a namespace vanish. */
async function inside<T>(namespace: string, open: () => T) {
  enter(`/run/netns/${namespace}`);
  const opened = open();
  await setImmediate();
  enter(`/proc/${process.argv[2]}/ns/net`);
  return opened;
}

/** The packets under way, by the number that each carries. */
const fates = new Map<string, Fate>();
let packetsSent = 0;
let lastEvent = 0;
const connections = new Set<Socket>();
const servers = new Map<string, { close(): void }[]>();

function noteArrival(payload: Buffer, receiver: string, source?: string) {
  const fate = fates.get(String(payload));
  if (fate === undefined || fate.receiver !== undefined) return;
  Object.assign(fate, { receiver, source });
  lastEvent = performance.now();
}

function openServer(name: string, { protocol, address, port }: Endpoint) {
  if (protocol === "tcp") {
    return createServer((socket) => {
      const source = socket.remoteAddress;
      connections.add(socket.on("error", () => {}));
      socket.once("data", (payload: Buffer) => {
        noteArrival(payload, name, source);
        socket.write(payload);
      });
    }).listen(port, address);
  }
  const socket = createSocket("udp4", (payload, sender) => {
    noteArrival(payload, name, sender.address);
    socket.send(payload, sender.port, sender.address, () => {});
  });
  return socket.bind(port, address);
}

async function listen(namespace: string, name: string, endpoints: Endpoint[]) {
  const opened = await inside(namespace, () => endpoints.map((endpoint) => openServer(name, endpoint)));
  servers.set(name, opened);
}

function stop(name: string) {
  for (const server of servers.get(name) ?? []) server.close();
  servers.delete(name);
}

/** Each client takes a port that none has had, or the node might take it for an earlier flow. */
const freshPort = () => 10_000 + (packetsSent % 50_000);

function openClient({ protocol, address, port, sourcePort }: Packet) {
  const payload = String(++packetsSent);
  const fate: Fate = { isAnswered: false };
  fates.set(payload, fate);
  const client = { fate, isOver: false, close() {} };
  const end = (answer?: Buffer) => {
    if (answer && String(answer) !== payload) return;
    fate.isAnswered ||= answer !== undefined;
    client.isOver = true;
    lastEvent = performance.now();
  };
  if (protocol === "tcp") {
    const socket = connect({ host: address, port, localPort: freshPort() });
    connections.add(socket.on("error", () => end()).on("data", end));
    socket.write(payload);
    return client;
  }
  const socket = createSocket("udp4", end).on("error", () => end());
  const send = () => client.isOver || socket.send(payload, (error) => error && end());
  let timer: NodeJS.Timeout | undefined;
  socket.once("connect", () => (send(), (timer = setInterval(send, RESEND_MS))));
  socket.bind(sourcePort ?? freshPort(), () => socket.connect(port, address));
  client.close = () => (clearInterval(timer), socket.close());
  return client;
}

/** Sends the packets at once, and returns their fates when all are known or nothing has happened for `quietMs`. */
async function send(packets: Packet[], quietMs: number) {
  const clients = new Map<Packet, ReturnType<typeof openClient>>();
  for (const [from, own] of Map.groupBy(packets, (packet) => packet.from)) {
    await inside(from, () => own.forEach((packet) => clients.set(packet, openClient(packet))));
  }
  lastEvent = performance.now();
  const isWaiting = () => performance.now() - lastEvent < quietMs && clients.values().some(({ isOver }) => !isOver);
  do await setTimeout(2);
  while (isWaiting());

  for (const client of clients.values()) client.close();
  // A connection that is closed in the orderly way lingers if its packets are dropped, and keeps its namespace in being.
  const open = [...connections].filter((socket) => !socket.destroyed);
  for (const socket of open) {
    if (socket.connecting) socket.destroy();
    else socket.resetAndDestroy();
  }
  await Promise.allSettled(open.map((socket) => once(socket, "close")));
  connections.clear();
  fates.clear();
  return packets.map((packet) => clients.get(packet)!.fate);
}

for await (const line of createInterface({ input: process.stdin })) {
  const [request, ...args] = JSON.parse(line);
  console.log(JSON.stringify({ answer: await { listen, stop, send }[request](...args) }));
}
