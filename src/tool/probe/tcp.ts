// Opens a TCP connection to each --target address, and sends no data.
import { libc } from "#libc";
import { endpoint } from "../../ip/protocol.ts";
import { EALREADY, ECONNREFUSED, EINPROGRESS, ETIMEDOUT, lastErrno, SystemError } from "../../sys/errno.ts";
import type { File } from "../../sys/file.ts";
import type { Namespace } from "../../sys/namespace.ts";
import type { Endpoint } from "../options.ts";
import { counted } from "../../node/wording.ts";
import type { ProbeOutcome } from "./outcome.ts";
import type { Progress } from "./progress.ts";
import { awaitAny, openTcpSocket, POLLOUT, socketAddress } from "./sockets.ts";

/** The kernel repeats an unanswered SYN after one second, and again two seconds later at the latest. */
const TIMEOUT_MS = 3500;

class TcpAttempt {
  readonly socket: File;
  readonly #target: Endpoint;
  #startedAt: number | undefined = undefined;
  #elapsedMs = 0;
  /** The result of the last connect(2), which is 0 once the connection is established. */
  #errno = EINPROGRESS;

  constructor(namespace: Namespace, target: Endpoint) {
    this.socket = openTcpSocket(namespace, target.address.family);
    this.#target = target;
  }

  isPending(): boolean {
    return this.#errno === EINPROGRESS || this.#errno === EALREADY;
  }

  /** The first connect() starts the handshake, and each further one reports its state. */
  advance(): void {
    const startedAt = this.#startedAt ?? performance.now();
    const address = socketAddress(this.#target.address, this.#target.port);
    this.#errno = libc.connect(this.socket.fd, address) === 0 ? 0 : lastErrno();
    this.#startedAt = startedAt;
    this.#elapsedMs = performance.now() - startedAt;
  }

  outcome(): ProbeOutcome {
    const { address, port } = this.#target;
    const errno = this.isPending() ? ETIMEDOUT : this.#errno;
    const name = endpoint(address, port);
    const failure = errno === ECONNREFUSED ? "refused" : "unreachable";
    return {
      target: { kind: "tcp", name, address, node: undefined, mayNotExist: false },
      result: errno === 0 ? "ok" : failure,
      sent: 1,
      received: errno === 0 ? 1 : 0,
      roundTripMs: errno === 0 ? this.#elapsedMs : undefined,
      largestPacket: undefined,
      note: errno === 0 || errno === ECONNREFUSED ? undefined : new SystemError("connect", errno, "").message,
    };
  }
}

export function tryConnections(namespace: Namespace, targets: readonly Endpoint[], progress: Progress): ProbeOutcome[] {
  const connections: TcpAttempt[] = [];
  try {
    for (const target of targets) connections.push(new TcpAttempt(namespace, target));
    const deadline = performance.now() + TIMEOUT_MS;
    let pending = connections;
    while (pending.length > 0 && performance.now() < deadline) {
      progress.show(`connecting to ${counted(pending.length, "target")}`);
      const sockets = pending.map((connection) => connection.socket);
      // A socket that has not begun to connect counts as ready.
      awaitAny(sockets, POLLOUT, deadline);
      for (const connection of pending) connection.advance();
      pending = pending.filter((connection) => connection.isPending());
    }
    return connections.map((connection) => connection.outcome());
  } finally {
    for (const connection of connections) connection.socket.close();
  }
}
