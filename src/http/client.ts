// An HTTP/1.1 client of one server. It streams each body to its caller, and follows no redirects.
import { type EventLoop, Timer } from "../sys/event-loop.ts";
import { decodeText } from "../sys/outside-text.ts";
import { VERSION } from "../version.ts";
import { Connection, type ConnectionListener } from "./connection.ts";
import { ResponseReader } from "./response-reader.ts";
import type { TlsSettings } from "./tls-settings.ts";
import type { ServerUrl } from "./url.ts";

/** A list of 5,000 large Nodes has a tenth of this. No body is ever held whole. */
const MAX_BODY_BYTES = 1024 * 1024 * 1024;
const MAX_ERROR_BODY_BYTES = 8192;
const MAX_RETRY_AFTER_SECONDS = 300;
/** A response that keeps coming may take this many times the timeout. */
const TIMEOUTS_PER_RESPONSE = 10;
/** A connection waits this long for another request. That spares a run of requests all but one TLS handshake. */
const IDLE_MS = 5000;

export interface HttpRequest {
  readonly method: string;
  readonly path: string;
  /** Whole lines, such as "Accept: application/json". */
  readonly headers: readonly string[];
  readonly body: string;
  /** How long a watch may last, silent or not. It is 0 for an ordinary request, whose answer may not pause. */
  readonly streamMs: number;
}

export interface HttpReply {
  /** The status code, or 0 if no response came. */
  readonly status: number;
  /** Why the response is missing or cut short. It is empty for a whole response of any status. */
  readonly failure: string;
  /** Whether the failure is the connection's, as opposed to a fault in what the server sent. */
  readonly wasCut: boolean;
  /** Whether the failure is only that a stream has reached its `streamMs`. */
  readonly hasExpired: boolean;
  readonly retryAfterMs: number;
  /** The start of the body, if the status is not one of success. */
  readonly errorBody: string;
}

export interface ResponseListener {
  /** The server has answered with a status of success. */
  readonly onAccepted: () => void;
  /** A piece of such a response's body, valid only during the call. Throwing ends the request with that message. */
  readonly onBody: (bytes: Buffer) => void;
  /** Called once, and never from within `send`. */
  readonly onEnd: (reply: HttpReply) => void;
}

export function isSuccess(status: number): boolean {
  return status >= 200 && status < 300;
}

/** One request and its response. */
class Exchange {
  readonly #client: HttpClient;
  readonly #request: HttpRequest;
  readonly #listener: ResponseListener;
  readonly #reader: ResponseReader;
  readonly #silence: Timer;
  readonly #deadline: Timer;
  #connection: Connection | undefined;
  /** True while a kept connection has not answered. The server may have closed it just as the request left. */
  #mayResend = false;
  /** It stays true if reading has thrown. */
  #isReading = false;
  #bodyBytes = 0;
  #errorBody: Buffer = Buffer.alloc(0);

  constructor(loop: EventLoop, client: HttpClient, request: HttpRequest, listener: ResponseListener) {
    const timeoutMs = client.timeoutMs;
    const isStream = request.streamMs > 0;
    const limitMs = isStream ? request.streamMs : timeoutMs * TIMEOUTS_PER_RESPONSE;
    this.#client = client;
    this.#request = request;
    this.#listener = listener;
    this.#reader = new ResponseReader(
      () => this.#onHead(),
      (bytes) => this.#onBody(bytes),
    );
    this.#silence = new Timer(loop, () => this.#finish(`the server was silent for ${timeoutMs / 1000} s`, false));
    this.#deadline = new Timer(loop, () => this.#finish("the answer did not end in time", isStream));
    this.#deadline.start(limitMs);
  }

  start(): void {
    const connection = this.#client.connect({
      onSent: () => {
        if (this.#request.streamMs > 0) this.#silence.stop();
      },
      onData: (bytes) => this.#onData(bytes),
      onClose: (failure) => this.#onClose(failure),
    });
    this.#connection = connection;
    this.#mayResend = connection.isOpen();
    this.#silence.start(this.#client.timeoutMs);
    connection.write(this.#encodeRequest());
  }

  #encodeRequest(): Buffer {
    const { method, path, headers, body } = this.#request;
    const url = this.#client.url;
    const lines = [
      `${method} ${url.basePath}${path} HTTP/1.1`,
      `Host: ${url.authority}`,
      // Kubernetes records the first word as the manager of the fields that a request sets, as it does for upstream.
      // OpenYurt caches answers only for agents that it knows, such as this one.
      `User-Agent: flanneld/v${VERSION} (flannelette)`,
      ...headers,
    ];
    if (body !== "") lines.push(`Content-Length: ${Buffer.byteLength(body)}`);
    return Buffer.from(`${lines.join("\r\n")}\r\n\r\n${body}`);
  }

  #onData(bytes: Buffer): void {
    this.#mayResend = false;
    if (this.#request.streamMs === 0) this.#silence.start(this.#client.timeoutMs);
    this.#isReading = true;
    this.#reader.feed(bytes);
    this.#isReading = false;
    if (this.#reader.isComplete() || this.#errorBody.length >= MAX_ERROR_BODY_BYTES) this.#finish("", false);
  }

  #onHead(): void {
    if (isSuccess(this.#reader.status)) this.#listener.onAccepted();
  }

  #onBody(bytes: Buffer): void {
    this.#bodyBytes += bytes.length;
    if (this.#bodyBytes > MAX_BODY_BYTES) throw new Error(`the answer is over ${MAX_BODY_BYTES} bytes`);
    if (isSuccess(this.#reader.status)) this.#listener.onBody(bytes);
    else this.#errorBody = Buffer.concat([this.#errorBody, bytes]).subarray(0, MAX_ERROR_BODY_BYTES);
  }

  abort(failure: string): void {
    this.#finish(failure, false);
  }

  #onClose(failure: string): void {
    if (this.#mayResend) this.start();
    else if (failure !== "" || this.#reader.endsWithConnection()) this.#finish(failure, false);
    else this.#finish("the server closed the connection before its answer was whole", false);
  }

  #finish(failure: string, hasExpired: boolean): void {
    const reader = this.#reader;
    const connection = this.#connection;
    this.#silence.stop();
    this.#deadline.stop();
    this.#client.forget(this);
    const isReusable = reader.isComplete() && reader.allowsReuse;
    if (connection !== undefined && connection.isOpen() && isReusable) this.#client.keep(connection);
    else connection?.close();
    this.#listener.onEnd({
      status: reader.status,
      failure,
      wasCut: failure !== "" && !this.#isReading,
      hasExpired,
      retryAfterMs: Math.min(reader.retryAfterSeconds, MAX_RETRY_AFTER_SECONDS) * 1000,
      errorBody: decodeText(this.#errorBody),
    });
  }
}

export class HttpClient {
  readonly url: ServerUrl;
  /** The longest that the server may keep a request waiting: to connect, and between two pieces of its answer. */
  readonly timeoutMs: number;
  readonly #loop: EventLoop;
  readonly #tls: TlsSettings;
  readonly #idleTimer: Timer;
  #idle: Connection | undefined;
  #underWay: Exchange[] = [];

  constructor(loop: EventLoop, url: ServerUrl, tls: TlsSettings, timeoutMs: number) {
    this.url = url;
    this.timeoutMs = timeoutMs;
    this.#loop = loop;
    this.#tls = tls;
    this.#idleTimer = new Timer(loop, () => this.#closeIdle());
  }

  /** The request must be safe to repeat: it is sent again if a kept connection turns out to be closed. */
  send(request: HttpRequest, listener: ResponseListener): void {
    const exchange = new Exchange(this.#loop, this, request, listener);
    this.#underWay.push(exchange);
    exchange.start();
  }

  /** Ends every request that is under way. It must not be called from a listener of one of them. */
  abortAll(failure: string): void {
    for (const exchange of this.#underWay.slice()) exchange.abort(failure);
  }

  /** An exchange calls this as it ends. */
  forget(ended: Exchange): void {
    const others: Exchange[] = [];
    for (const exchange of this.#underWay) if (exchange !== ended) others.push(exchange);
    this.#underWay = others;
  }

  /** Gives an exchange the idle connection, or else a new one. */
  connect(listener: ConnectionListener): Connection {
    const idle = this.#idle;
    if (idle === undefined) return new Connection(this.#loop, this.url, this.#tls, this.timeoutMs, listener);
    this.#idle = undefined;
    idle.listener = listener;
    return idle;
  }

  /** Takes a connection back from an exchange that has ended well. */
  keep(connection: Connection): void {
    this.#closeIdle();
    this.#idle = connection;
    this.#idleTimer.start(IDLE_MS);
    connection.listener = {
      onSent: () => {},
      onData: (_bytes) => this.#closeIdle(),
      onClose: (_failure) => this.#closeIdle(),
    };
  }

  #closeIdle(): void {
    this.#idle?.close();
    this.#idle = undefined;
  }
}
