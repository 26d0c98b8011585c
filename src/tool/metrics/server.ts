// Serving /metrics. This process runs for months, so it only speaks HTTP: each look at the node is a run of
// `flannelette metrics`, whose memory and descriptors end with it.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { Socket } from "node:net";
import { runProgram } from "../../sys/outside-text.ts";
import { writeStderr } from "../../sys/process.ts";
import type { Endpoint } from "../options.ts";
import { EXIT_FINE, EXIT_PROBLEM, printable } from "../report.ts";

/** It leads to this program even after an upgrade has replaced the file. */
const OWN_PROGRAM = "/proc/self/exe";

/** Each may hold 64 KiB of headers, and all together must fit in 30 MB. */
const CONNECTION_LIMIT = 128;
/** For all of a request, however slowly it comes. Prometheus gives up after the same time. */
const REQUEST_TIME_MS = 10000;
const LOOK_TIME_MS = 30000;
/** An answer is reused for this many times as long as it took, so that no client can take over a tenth of a core. */
const REST_FACTOR = 10;
const LONGEST_REST_MS = 30000;

interface Answer {
  readonly status: number;
  readonly body: string;
}

class Looks {
  readonly #args: string[];
  #latest: Answer = { status: 500, body: "" };
  #freshUntil = 0;

  constructor(args: string[]) {
    this.#args = args;
  }

  answer(): Answer {
    const start = performance.now();
    if (start < this.#freshUntil) return this.#latest;
    const { status, stdout, stderr, failure } = runProgram(OWN_PROGRAM, this.#args, LOOK_TIME_MS);
    this.#latest =
      status === 0 ? { status: 200, body: stdout } : { status: 500, body: `${`${failure} ${stderr}`.trim()}\n` };
    if (status !== 0) writeStderr(this.#latest.body);
    const end = performance.now();
    this.#freshUntil = end + Math.min((end - start) * REST_FACTOR, LONGEST_REST_MS);
    return this.#latest;
  }
}

function answerTo(request: IncomingMessage, looks: Looks): Answer {
  // The request's bytes need not be valid UTF-8, so they are never handled as text.
  const target = Buffer.from(request.url ?? "");
  const queryAt = target.indexOf(0x3f);
  const path = queryAt < 0 ? target : target.subarray(0, queryAt);
  if (!path.equals(Buffer.from("/metrics"))) return { status: 404, body: "the metrics are at /metrics\n" };
  if (request.method !== "GET" && request.method !== "HEAD") return { status: 405, body: "use GET\n" };
  return looks.answer();
}

function respond(response: ServerResponse, { status, body }: Answer): void {
  response.writeHead(status, {
    "Content-Type": "text/plain; version=0.0.4; charset=utf-8",
    "Content-Length": `${Buffer.byteLength(body)}`,
    Allow: "GET, HEAD",
    Connection: "close",
  });
  response.end(body);
}

/** scriptc's maps cannot hold a socket itself. */
interface Connection {
  readonly close: () => void;
}

/** The oldest connection makes room for a new one, so that clients who send nothing cannot lock Prometheus out. */
class Connections {
  readonly #open = new Map<number, Connection>();
  #admitted = 0;

  admit(socket: Socket): void {
    const number = this.#admitted++;
    const close = (): void => {
      socket.destroy();
    };
    const timer = setTimeout(close, REQUEST_TIME_MS);
    socket.on("close", () => {
      clearTimeout(timer);
      this.#open.delete(number);
    });
    this.#open.set(number, { close });
    for (const [oldest, connection] of this.#open) {
      if (this.#open.size <= CONNECTION_LIMIT) break;
      this.#open.delete(oldest);
      connection.close();
    }
  }
}

/** Returns at once. The server then runs until a signal ends it. `args` are those of one look. */
export function serveMetrics(endpoint: Endpoint, args: string[]): void {
  const looks = new Looks(args);
  const connections = new Connections();
  const server = createServer((request, response) => {
    // scriptc sends our `Connection: close`, but goes on reading requests, and a flood of them would fill memory.
    const socket = request.socket;
    if (socket.writable) {
      respond(response, answerTo(request, looks));
      socket.end();
    } else socket.destroy();
  });
  server.on("connection", (socket: Socket) => {
    connections.admit(socket);
  });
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
