// Sends echo requests from a pod, many at a time, and matches what comes back.
import { libc } from "#libc";
import type { Address, Family } from "../../ip/address.ts";
import { socketAddress } from "../../ip/socket-address.ts";
import type { File } from "../../sys/file.ts";
import type { Namespace } from "../../sys/namespace.ts";
import { type EchoAnswer, echoRequest, parseResponse } from "./icmp.ts";
import type { Progress } from "./progress.ts";
import { awaitAny, openIcmpSocket, setHopLimit } from "./sockets.ts";

/** This rate is 10,000 packets a second, or 120 Mbit/s at an MTU of 1500. */
const PACKETS_PER_MS = 10;

export const DEFAULT_HOP_LIMIT = 64;

/** This size holds the headers of a reply, or of an error and the request that it quotes. */
const READ_BYTES = 192;

export class Echo {
  readonly destination: Address;
  readonly size: number;
  readonly hopLimit: number;
  sentAt = 0;
  answer: EchoAnswer | undefined = undefined;
  /** The round trip is valid only once there is an answer. */
  roundTripMs = 0;

  constructor(destination: Address, size: number, hopLimit: number) {
    this.destination = destination;
    this.size = size;
    this.hopLimit = hopLimit;
  }

  hasReply(): boolean {
    return this.answer === "reply";
  }
}

interface IcmpSocket {
  readonly family: Family;
  readonly file: File;
}

export class Pinger {
  readonly #namespace: Namespace;
  readonly #progress: Progress;
  readonly #sockets: IcmpSocket[] = [];
  readonly #buffer = Buffer.alloc(READ_BYTES);
  /** Maps ids to echoes. An answer that comes after its exchange has ended still counts. */
  readonly #unanswered = new Map<number, Echo>();
  #nextId = 0;
  #firstIdOfExchange = 0;
  #answersInExchange = 0;

  constructor(namespace: Namespace, progress: Progress) {
    this.#namespace = namespace;
    this.#progress = progress;
  }

  [Symbol.dispose](): void {
    for (const socket of this.#sockets) socket.file.close();
  }

  #socketFor(family: Family): File {
    const known = this.#sockets.find((socket) => socket.family === family);
    if (known !== undefined) return known.file;
    const file = openIcmpSocket(this.#namespace, family);
    this.#sockets.push({ family, file });
    return file;
  }

  #recordAnswer(id: number, answer: EchoAnswer): void {
    const echo = this.#unanswered.get(id);
    if (echo === undefined) return;
    echo.answer = answer;
    echo.roundTripMs = performance.now() - echo.sentAt;
    this.#unanswered.delete(id);
    if (id >= this.#firstIdOfExchange) this.#answersInExchange++;
  }

  #send(echo: Echo): void {
    const family = echo.destination.family;
    const socket = this.#socketFor(family);
    const id = this.#nextId++;
    const request = echoRequest(family, id, echo.size);
    const address = socketAddress(echo.destination, 0);
    setHopLimit(socket, family, echo.hopLimit);
    this.#unanswered.set(id, echo);
    echo.sentAt = performance.now();
    // A packet that the pod's own kernel will not send is lost like any other.
    if (libc.sendto(socket.fd, request, 0, address) < 0) this.#recordAnswer(id, "not sent");
  }

  #receive(): void {
    for (const { family, file } of this.#sockets) {
      for (;;) {
        const length = libc.recv(file.fd, this.#buffer, 0);
        if (length < 0) break;
        const response = parseResponse(family, this.#buffer.subarray(0, length));
        if (response !== undefined) this.#recordAnswer(response.id, response.answer);
      }
    }
  }

  /** Sends the echoes, and waits until each has an answer or `timeoutMs` have passed since the last was sent. */
  exchange(activity: string, echoes: readonly Echo[], timeoutMs: number): void {
    this.#firstIdOfExchange = this.#nextId;
    this.#answersInExchange = 0;
    const listenUntil = (deadline: number): void => {
      while (this.#answersInExchange < echoes.length && performance.now() < deadline) {
        this.#progress.show(`${activity}: ${this.#answersInExchange} of ${echoes.length} answered`);
        const files = this.#sockets.map((socket) => socket.file);
        awaitAny(files, [], deadline);
        this.#receive();
      }
    };
    const start = performance.now();
    echoes.forEach((echo, position) => {
      if (position % PACKETS_PER_MS === 0) listenUntil(start + position / PACKETS_PER_MS);
      this.#send(echo);
      this.#receive();
    });
    listenUntil(performance.now() + timeoutMs);
  }
}
