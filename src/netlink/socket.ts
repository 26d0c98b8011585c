// Requests and their replies, synchronously.
import { ENOBUFS, ENOENT, errnoOf, ETIMEDOUT, SystemError, UNKNOWN_ERRNO } from "../sys/errno.ts";
import { align, decodeMessages, type Message, NLMSG_HDRLEN, Payload, type Request, requireSize } from "./codec.ts";
import { KernelTransport, type Transport } from "./transport.ts";

// linux/netlink.h
export const NETLINK_ROUTE = 0;
export const NETLINK_NETFILTER = 12;
const NETLINK_EXT_ACK = 11;
export const NETLINK_GET_STRICT_CHK = 12;
export const NLMSG_ERROR = 2;
export const NLMSG_DONE = 3;
export const NLM_F_DUMP_INTR = 0x10;
const NLM_F_ACK_TLVS = 0x200;
const NLMSGERR_ATTR_MSG = 1;

const REPLY_TIMEOUT_MS = 10000;
/** The acknowledgements of this many requests fit in the socket's buffer. */
export const CHANGES_PER_DATAGRAM = 32;
const DUMP_ATTEMPTS = 10;

/** The kernel's refusal of a request, as opposed to a failure to reach it. */
export class KernelError extends SystemError {}

/** One of several requests that are sent together. */
export interface BatchedChange {
  readonly operation: string;
  readonly request: Request;
  /** An errno that counts as success, or 0. */
  readonly ignoredErrno: number;
}

export interface Dump {
  readonly bodies: readonly Buffer[];
  /** Whether the list stood still while it was read. If not, entries may be missing. */
  readonly isConsistent: boolean;
}

/** Returns the errno in an NLMSG_ERROR or NLMSG_DONE. Zero is an acknowledgement. */
function errnoIn(message: Message): number {
  return Math.min(-requireSize(message.body, 4).readInt32LE(0), UNKNOWN_ERRNO);
}

/** Throws the error in an NLMSG_ERROR or NLMSG_DONE. */
export function checkStatus(operation: string, message: Message): void {
  const errno = errnoIn(message);
  if (errno <= 0) return;
  let explanation = "";
  if ((message.flags & NLM_F_ACK_TLVS) !== 0) {
    // An error repeats the whole request before it explains itself.
    const echoed = message.type === NLMSG_ERROR ? requireSize(message.body, 4 + NLMSG_HDRLEN).readUInt16LE(4) : 0;
    explanation = new Payload(message.body, 4 + align(echoed)).string(NLMSGERR_ATTR_MSG);
  }
  throw new KernelError(operation, errno, explanation);
}

/** A netlink socket that matches replies to requests. Each `operation` is the text that an error begins with. */
export class Netlink {
  readonly #transport: Transport;
  #sequence = 0;
  #isStrict: boolean | undefined;

  constructor(transport: Transport) {
    this.#transport = transport;
  }

  [Symbol.dispose](): void {
    this.close();
  }

  close(): void {
    this.#transport.close();
  }

  /** Asks the kernel to honour the filters in a dump request. Before Linux 4.20 it silently ignores them. */
  enableStrictDumps(): boolean {
    const isStrict = this.#isStrict ?? this.#transport.enable(NETLINK_GET_STRICT_CHK);
    this.#isStrict = isStrict;
    return isStrict;
  }

  /** Sends the requests in one datagram, and returns the sequence number of the first. */
  send(requests: readonly Request[]): number {
    const first = this.#sequence + 1;
    this.#sequence += requests.length;
    this.#transport.send(Buffer.concat(requests.map((request, position) => request.encode(first + position))));
    return first;
  }

  #sendOne(request: Request): number {
    this.#sequence++;
    this.#transport.send(request.encode(this.#sequence));
    return this.#sequence;
  }

  /**
   * Passes replies to `isLast` until it returns true, or until the kernel refuses with `expected`. Late replies to
   * earlier requests are dropped.
   */
  #receive(operation: string, first: number, expected: number, isLast: (message: Message) => boolean): void {
    const deadline = performance.now() + REPLY_TIMEOUT_MS;
    for (;;) {
      const datagram = this.#transport.receive(deadline);
      if (datagram === undefined) throw new SystemError(operation, ETIMEDOUT, "the kernel did not answer");
      for (const message of decodeMessages(datagram)) {
        if (message.sequence < first) continue;
        if (message.type === NLMSG_ERROR && expected !== 0 && errnoIn(message) === expected) return;
        if (message.type === NLMSG_ERROR || message.type === NLMSG_DONE) checkStatus(operation, message);
        if (isLast(message)) return;
      }
    }
  }

  /**
   * Sends a batch, and waits until the request at position `acknowledged` is acknowledged. Throws the first refusal.
   */
  execute(operation: string, requests: readonly Request[], acknowledged: number): void {
    const first = this.send(requests);
    this.#receive(operation, first, 0, (message) => message.sequence === first + acknowledged);
  }

  /** Sends a request, which must have NLM_F_ACK, and waits for the acknowledgement. */
  change(operation: string, request: Request): void {
    this.changeWithEcho(operation, request);
  }

  /** Works like `change`, and returns the echo of a request with NLM_F_ECHO. A refusal can still follow an echo. */
  changeWithEcho(operation: string, request: Request): Buffer | undefined {
    const echoes: Buffer[] = [];
    this.#receive(operation, this.#sendOne(request), 0, (message) => {
      if (message.type !== NLMSG_ERROR) echoes.push(message.body);
      return message.type === NLMSG_ERROR;
    });
    return echoes.pop();
  }

  /** Works like `change`, but returns false instead of throwing `errno`. */
  changeUnless(errno: number, operation: string, request: Request): boolean {
    try {
      this.change(operation, request);
      return true;
    } catch (error) {
      if (error instanceof KernelError && error.errno === errno) return false;
      throw error;
    }
  }

  /** Sends changes back to back, and throws the first refusal. The kernel goes on with the rest all the same. */
  changeAll(changes: readonly BatchedChange[]): void {
    for (let start = 0; start < changes.length; start += CHANGES_PER_DATAGRAM) {
      const batch = changes.slice(start, start + CHANGES_PER_DATAGRAM);
      const first = this.send(batch.map((change) => change.request));
      batch.forEach((change, position) => {
        this.#receive(change.operation, first + position, change.ignoredErrno, (_acknowledgement) => true);
      });
    }
  }

  /** Waits for the acknowledgement of a request that `send` has sent, and throws a refusal. */
  awaitAcknowledgement(change: BatchedChange, sequence: number): void {
    this.#receive(change.operation, sequence, change.ignoredErrno, (_acknowledgement) => true);
  }

  /** Returns the one reply to a request, or undefined if the kernel answers with the errno `absent`. */
  get(operation: string, request: Request, absent: number): Buffer | undefined {
    const bodies: Buffer[] = [];
    this.#receive(operation, this.#sendOne(request), absent, (message) => bodies.push(message.body) > 0);
    return bodies.pop();
  }

  /** Returns the one reply to a request, or undefined if the kernel refuses for any reason. */
  tryGet(operation: string, request: Request): Buffer | undefined {
    try {
      return this.get(operation, request, ENOENT);
    } catch (error) {
      if (error instanceof KernelError) return undefined;
      throw error;
    }
  }

  /** Passes each entry of a dump to `visit`, which must not use this socket, and keeps none. Returns whether the dump was consistent. */
  scan(operation: string, request: Request, visit: (body: Buffer) => void): boolean {
    let flags = 0;
    this.#receive(operation, this.#sendOne(request), 0, (message) => {
      flags |= message.flags;
      const isEnd = message.type === NLMSG_DONE || message.type === NLMSG_ERROR;
      if (!isEnd) visit(message.body);
      return isEnd;
    });
    return (flags & NLM_F_DUMP_INTR) === 0;
  }

  /** Reads a whole dump, and starts again a few times if it is inconsistent. */
  dump(operation: string, request: Request): Dump {
    for (let attempt = 1; ; attempt++) {
      const bodies: Buffer[] = [];
      const isConsistent = this.scan(operation, request, (body) => void bodies.push(body));
      if (isConsistent || attempt === DUMP_ATTEMPTS) return { bodies, isConsistent };
    }
  }

  /** Returns the next events on a subscribed socket: none if some were lost, and undefined at the deadline. */
  nextEvents(deadline: number): Message[] | undefined {
    try {
      const datagram = performance.now() < deadline ? this.#transport.receive(deadline) : undefined;
      return datagram === undefined ? undefined : decodeMessages(datagram);
    } catch (error) {
      if (errnoOf(error) === ENOBUFS) return [];
      throw error;
    }
  }

  /** Tests `condition` now and after each event on a subscribed socket, until it holds or the time is up. */
  waitUntil(timeoutMs: number, condition: () => boolean): boolean {
    const deadline = performance.now() + timeoutMs;
    while (!condition()) {
      if (this.nextEvents(deadline) === undefined) return condition();
    }
    return true;
  }
}

export function openNetlink(protocol: number): Netlink {
  const transport = new KernelTransport(protocol);
  transport.enable(NETLINK_EXT_ACK);
  return new Netlink(transport);
}

/** Opens a separate socket for rtnetlink events, so that they cannot crowd out replies. */
export function watchRouting(groups: number): Netlink {
  const transport = new KernelTransport(NETLINK_ROUTE);
  try {
    transport.subscribe(groups);
  } catch (error) {
    transport.close();
    throw error;
  }
  return new Netlink(transport);
}
