// Serves /metrics. This process runs for months, so it only speaks HTTP. A child process, `flannelette metrics`, reads
// the node, and its memory and descriptors are freed when it exits.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { runProgram } from "../../sys/outside-text.ts";
import { writeStderr } from "../../sys/process.ts";
import type { Endpoint } from "../options.ts";
import { EXIT_FINE, EXIT_PROBLEM, printable } from "../report.ts";

/** This path names the running program even after an upgrade has replaced its file. */
const OWN_PROGRAM = "/proc/self/exe";

/** Each connection may hold 64 KiB of headers, and all together must fit in 30 MB. */
const MAX_CONNECTIONS = 128;
/** A connection is closed after this time, however slowly its request arrives. Prometheus waits as long. */
const REQUEST_TIMEOUT_MS = 10000;
const CHILD_TIMEOUT_MS = 30000;
/** A reply is cached for this many times as long as it took, so that clients cannot use over a tenth of a core. */
const CACHE_FACTOR = 10;
const MAX_CACHE_MS = 30000;

interface HttpReply {
  readonly status: number;
  readonly body: string;
}

/** Runs the child process, and caches its output. */
class Collector {
  readonly #args: string[];
  #latest: HttpReply = { status: 500, body: "" };
  #freshUntil = 0;

  constructor(args: string[]) {
    this.#args = args;
  }

  reply(): HttpReply {
    const start = performance.now();
    if (start < this.#freshUntil) return this.#latest;
    const { status, stdout, stderr, failure } = runProgram(OWN_PROGRAM, this.#args, CHILD_TIMEOUT_MS);
    this.#latest =
      status === 0 ? { status: 200, body: stdout } : { status: 500, body: `${`${failure} ${stderr}`.trim()}\n` };
    if (status !== 0) writeStderr(this.#latest.body);
    const end = performance.now();
    this.#freshUntil = end + Math.min((end - start) * CACHE_FACTOR, MAX_CACHE_MS);
    return this.#latest;
  }
}

function replyTo(request: IncomingMessage, collector: Collector): HttpReply {
  // The request's bytes need not be valid UTF-8, so they are never handled as text.
  const target = Buffer.from(request.url ?? "");
  const queryAt = target.indexOf(0x3f);
  const path = queryAt < 0 ? target : target.subarray(0, queryAt);
  if (!path.equals(Buffer.from("/metrics"))) return { status: 404, body: "the metrics are at /metrics\n" };
  if (request.method !== "GET" && request.method !== "HEAD") return { status: 405, body: "use GET\n" };
  return collector.reply();
}

function respond(response: ServerResponse, { status, body }: HttpReply): void {
  response.writeHead(status, {
    "Content-Type": "text/plain; version=0.0.4; charset=utf-8",
    "Content-Length": `${Buffer.byteLength(body)}`,
    Allow: "GET, HEAD",
    Connection: "close",
  });
  response.end(body);
}

/** Wraps a socket, which scriptc's maps cannot hold. */
interface OpenSocket {
  readonly close: () => void;
}

/** Limits the open connections. The oldest is closed first, so that idle clients cannot lock Prometheus out. */
class Connections {
  readonly #open = new Map<number, OpenSocket>();
  #admitted = 0;

  admit(socket: Socket): void {
    const number = this.#admitted++;
    const close = (): void => {
      socket.destroy();
    };
    const timer = setTimeout(close, REQUEST_TIMEOUT_MS);
    socket.on("close", () => {
      clearTimeout(timer);
      this.#open.delete(number);
    });
    this.#open.set(number, { close });
    for (const [oldest, connection] of this.#open) {
      if (this.#open.size <= MAX_CONNECTIONS) break;
      this.#open.delete(oldest);
      connection.close();
    }
  }
}

/** Starts the server, which runs until a signal ends it, and returns at once. `args` are the child's arguments. */
export function serveMetrics(endpoint: Endpoint, args: string[]): void {
  const collector = new Collector(args);
  const connections = new Connections();
  const server = createServer((request, response) => {
    // scriptc sends our `Connection: close`, but goes on reading requests, and a flood of them would fill memory.
    const socket = request.socket;
    if (socket.writable) {
      respond(response, replyTo(request, collector));
      socket.end();
    } else socket.destroy();
  });
  server.on("connection", (socket: Socket) => connections.admit(socket));
  server.on("error", (error: Error) => {
    writeStderr(`error: ${printable(error.message)}; give --listen a free port on an address of this host\n`);
    process.exit(EXIT_PROBLEM);
  });
  // The kernel delivers no signal to a container's first process unless it has a handler.
  process.on("SIGTERM", () => process.exit(EXIT_FINE));
  process.on("SIGINT", () => process.exit(EXIT_FINE));
  server.listen(endpoint.port, endpoint.address.text, () => {
    writeStderr(`serving /metrics on ${endpoint.address.text}, port ${endpoint.port}\n`);
  });
}
