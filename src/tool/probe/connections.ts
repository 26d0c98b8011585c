// Opens TCP connections, over which it sends no data, and asks DNS servers a question over UDP.
import { libc } from "#libc";
import { socketAddress } from "../../ip/socket-address.ts";
import { counted } from "../../node/wording.ts";
import { EAGAIN, EALREADY, ECONNREFUSED, EINPROGRESS, ETIMEDOUT, lastErrno, SystemError } from "../../sys/errno.ts";
import type { File } from "../../sys/file.ts";
import type { Namespace } from "../../sys/namespace.ts";
import type { PortCall, ProbeOutcome } from "./outcome.ts";
import type { Progress } from "./progress.ts";
import { awaitAny, openTcpSocket, openUdpSocket, POLLIN, POLLOUT } from "./sockets.ts";

/** The kernel repeats an unanswered SYN after one second, and again two seconds later at the latest. */
const TIMEOUT_MS = 3500;
const REPEAT_MS = 1000;

/** Asks for the SOA record of the root without recursion, so that the server contacts no other. Any answer will do. */
const DNS_QUESTION = "f1a0" + "0000" + "0001000000000000" + "00" + "0006" + "0001";

class Attempt {
  readonly socket: File;
  readonly isUdp: boolean;
  readonly #address: Buffer;
  #startedAt: number | undefined = undefined;
  #questions = 0;
  elapsedMs = 0;
  /** The result of the last call, which is 0 once the target has answered. */
  errno = EINPROGRESS;

  constructor(namespace: Namespace, { target, port, isUdp }: PortCall) {
    const family = target.address.family;
    this.socket = isUdp ? openUdpSocket(namespace, family) : openTcpSocket(namespace, family);
    this.isUdp = isUdp;
    this.#address = socketAddress(target.address, port);
  }

  isPending(): boolean {
    return this.errno === EINPROGRESS || this.errno === EALREADY || this.errno === EAGAIN;
  }

  #connect(): number {
    return libc.connect(this.socket.fd, this.#address) === 0 ? 0 : lastErrno();
  }

  #ask(): number {
    const failure = this.#questions === 0 ? this.#connect() : 0;
    if (failure !== 0) return failure;
    if (this.elapsedMs >= this.#questions * REPEAT_MS) {
      this.#questions++;
      if (libc.sendto(this.socket.fd, Buffer.from(DNS_QUESTION, "hex"), 0, this.#address) < 0) return lastErrno();
    }
    return libc.recv(this.socket.fd, Buffer.alloc(1), 0) < 0 ? lastErrno() : 0;
  }

  /** The first connect() starts the handshake, and each further one reports its state. */
  advance(): void {
    const startedAt = this.#startedAt ?? performance.now();
    this.#startedAt = startedAt;
    this.errno = this.isUdp ? this.#ask() : this.#connect();
    this.elapsedMs = performance.now() - startedAt;
  }
}

function outcomeOf({ target, mayBeClosed }: PortCall, attempts: readonly Attempt[]): ProbeOutcome {
  const answered = attempts.filter((attempt) => attempt.errno === 0);
  const failed = attempts.find((attempt) => attempt.errno !== 0);
  const errno = failed === undefined ? 0 : failed.isPending() ? ETIMEDOUT : failed.errno;
  const failure = mayBeClosed ? "silent" : errno === ECONNREFUSED ? "refused" : "unreachable";
  const reason = errno === 0 || errno === ECONNREFUSED ? undefined : new SystemError("connect", errno, "").message;
  const total = answered.reduce((sum, attempt) => sum + attempt.elapsedMs, 0);
  return {
    target,
    result: errno === 0 ? "ok" : failure,
    sent: attempts.length,
    received: answered.length,
    roundTripMs: answered.length === 0 ? undefined : total / answered.length,
    largestPacket: undefined,
    note: errno !== 0 && answered.length > 0 ? "only some of its endpoints answer" : reason,
  };
}

export function tryCalls(namespace: Namespace, calls: readonly PortCall[], progress: Progress): ProbeOutcome[] {
  const attempts: Attempt[] = [];
  try {
    for (const call of calls) for (let i = 0; i < call.tries; i++) attempts.push(new Attempt(namespace, call));
    const deadline = performance.now() + TIMEOUT_MS;
    for (const attempt of attempts) attempt.advance();
    let pending = attempts.filter((attempt) => attempt.isPending());
    while (pending.length > 0 && performance.now() < deadline) {
      progress.show(`waiting for ${counted(pending.length, "connection")}`);
      const sockets = pending.map((attempt) => attempt.socket);
      awaitAny(
        sockets,
        pending.map((attempt): number => (attempt.isUdp ? POLLIN : POLLOUT)),
        deadline,
      );
      for (const attempt of pending) attempt.advance();
      pending = pending.filter((attempt) => attempt.isPending());
    }
    const outcomes: ProbeOutcome[] = [];
    let start = 0;
    for (const call of calls) {
      outcomes.push(outcomeOf(call, attempts.slice(start, start + call.tries)));
      start += call.tries;
    }
    return outcomes;
  } finally {
    for (const attempt of attempts) attempt.socket.close();
  }
}
