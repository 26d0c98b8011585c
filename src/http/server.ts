// A small HTTP server for probes and scrapes: one GET for each connection, and no request bodies.
import type { Address } from "../ip/address.ts";
import { readSome, WOULD_BLOCK, writeSome } from "../sys/descriptor.ts";
import { type EventLoop, POLLIN, POLLOUT, Timer, type Watch } from "../sys/event-loop.ts";
import { acceptConnection, listenOn } from "./tcp.ts";

const MAX_CONNECTIONS = 64;
const MAX_REQUEST_BYTES = 8192;
/** The time that a client has for its request and for taking the answer, however slowly it goes. */
const CONNECTION_TIME_MS = 10000;
/** With no descriptor to spare, poll() would report the same waiting client without end. */
const ACCEPT_PAUSE_MS = 100;

export interface Answer {
  /** The code and its phrase, such as "200 OK". */
  readonly status: string;
  readonly body: string;
}

/** Gives the answer for a path, which comes without its query. */
export type Handler = (path: string) => Answer;

function encodeAnswer({ status, body }: Answer, withBody: boolean): Buffer {
  const headers = [
    `HTTP/1.1 ${status}`,
    "Content-Type: text/plain; charset=utf-8",
    `Content-Length: ${Buffer.byteLength(body)}`,
    "Allow: GET, HEAD",
    "Connection: close",
  ];
  return Buffer.from(`${headers.join("\r\n")}\r\n\r\n${withBody ? body : ""}`);
}

function answerTo(head: string, handler: Handler): Buffer {
  const words = head.slice(0, head.indexOf("\n")).trim().split(" ");
  const method = words[0] ?? "";
  const isHttp1 = words.length === 3 && (words[2] ?? "").startsWith("HTTP/1.");
  if (!isHttp1) return encodeAnswer({ status: "400 Bad Request", body: "this is an HTTP/1.1 server\n" }, true);
  if (method !== "GET" && method !== "HEAD") {
    return encodeAnswer({ status: "405 Method Not Allowed", body: "use GET\n" }, true);
  }
  return encodeAnswer(handler((words[1] ?? "").split("?")[0] ?? ""), method === "GET");
}

/** One client's connection, from its request to the end of the answer. */
class ClientConnection {
  readonly #socket: Watch;
  readonly #deadline: Timer;
  readonly #handler: Handler;
  #request = "";
  #unsent: Buffer = Buffer.alloc(0);

  constructor(loop: EventLoop, fd: number, handler: Handler) {
    this.#handler = handler;
    this.#socket = loop.watch(fd, POLLIN, () => this.#advance());
    this.#deadline = new Timer(loop, () => this.close());
    this.#deadline.start(CONNECTION_TIME_MS);
  }

  isOpen(): boolean {
    return this.#socket.isOpen;
  }

  close(): void {
    this.#socket.close();
    this.#deadline.stop();
  }

  #advance(): void {
    try {
      if (this.#unsent.length === 0) this.#read();
      if (this.#unsent.length > 0) this.#write();
    } catch {
      this.close(); // the client has gone
    }
  }

  #read(): void {
    const bytes = Buffer.alloc(MAX_REQUEST_BYTES - this.#request.length);
    const count = readSome(this.#socket.fd, bytes);
    if (count === WOULD_BLOCK) return;
    const request = this.#request + bytes.toString("latin1", 0, count);
    this.#request = request;
    if (request.includes("\n\r\n") || request.includes("\n\n")) this.#unsent = answerTo(request, this.#handler);
    else if (count === 0 || request.length >= MAX_REQUEST_BYTES) this.close();
  }

  #write(): void {
    this.#socket.events = POLLOUT;
    this.#unsent = this.#unsent.subarray(Math.max(writeSome(this.#socket.fd, this.#unsent), 0));
    if (this.#unsent.length === 0) this.close();
  }
}

export class HttpServer {
  readonly #loop: EventLoop;
  readonly #handler: Handler;
  readonly #listener: Watch;
  readonly #resume: Timer;
  #connections: ClientConnection[] = [];

  /** Starts to listen, or throws. */
  constructor(loop: EventLoop, address: Address, port: number, handler: Handler) {
    this.#loop = loop;
    this.#handler = handler;
    this.#listener = loop.watch(listenOn(address, port), POLLIN, () => this.#accept());
    this.#resume = new Timer(loop, () => {
      this.#listener.events = POLLIN;
    });
  }

  /** The oldest connection makes room for a new one, so that clients who send nothing cannot lock the kubelet out. */
  #accept(): void {
    const fd = acceptConnection(this.#listener.fd);
    if (fd < 0) {
      this.#listener.events = 0;
      this.#resume.start(ACCEPT_PAUSE_MS);
      return;
    }
    this.#connections = this.#connections.filter((connection) => connection.isOpen());
    if (this.#connections.length >= MAX_CONNECTIONS) this.#connections.shift()?.close();
    this.#connections.push(new ClientConnection(this.#loop, fd, this.#handler));
  }
}
