// A client's connection to a server, plain or TLS. Nothing here blocks. The owner sets the deadline for using it.
import type { Address } from "../ip/address.ts";
import { endpoint } from "../ip/protocol.ts";
import type { ChildJob } from "../sys/child-job.ts";
import { readSome, WOULD_BLOCK, writeSome } from "../sys/descriptor.ts";
import { ETIMEDOUT, SystemError } from "../sys/errno.ts";
import { type EventLoop, POLLIN, POLLOUT, Timer, type Watch } from "../sys/event-loop.ts";
import { resolveName } from "./resolver.ts";
import { connectErrno, startConnecting } from "./tcp.ts";
import { TlsSession } from "./tls.ts";
import type { TlsSettings } from "./tls-settings.ts";
import type { ServerUrl } from "./url.ts";

/** A server that sends without pause must leave turns of the loop to the others. */
const READS_PER_TURN = 16;

/** All connections read into this. It holds a whole TLS record. */
const readBuffer = Buffer.alloc(16384);

/** What happens on a connection. The loop calls these, never `write` or `close`. */
export interface ConnectionListener {
  /** Everything that was written has left. */
  readonly onSent: () => void;
  /** The bytes are valid only during the call. If it throws, the connection closes with that message. */
  readonly onData: (bytes: Buffer) => void;
  /** The failure is empty if the server closed the connection in good order. */
  readonly onClose: (failure: string) => void;
}

type Phase = "new" | "resolving" | "connecting" | "handshaking" | "open" | "closed";

export class Connection {
  listener: ConnectionListener;
  readonly #loop: EventLoop;
  readonly #url: ServerUrl;
  readonly #tlsSettings: TlsSettings;
  readonly #timeoutMs: number;
  /** Brings the loop back for work that no event of the socket will announce. */
  readonly #nextTurn: Timer;
  readonly #connectDeadline: Timer;
  #phase: Phase = "new";
  #untried: Address[] = [];
  #target = "";
  #lookUp: ChildJob | undefined;
  #socket: Watch | undefined;
  #tls: TlsSession | undefined;
  #unsent: Buffer = Buffer.alloc(0);

  /** The connection starts in the next turn of the loop. */
  constructor(loop: EventLoop, url: ServerUrl, tls: TlsSettings, timeoutMs: number, listener: ConnectionListener) {
    this.listener = listener;
    this.#loop = loop;
    this.#url = url;
    this.#tlsSettings = tls;
    this.#timeoutMs = timeoutMs;
    this.#nextTurn = new Timer(loop, () => this.#advance());
    this.#connectDeadline = new Timer(loop, () => this.#giveUpOnAddress(ETIMEDOUT));
    this.#nextTurn.start(0);
  }

  isOpen(): boolean {
    return this.#phase === "open";
  }

  /** Queues bytes, which leave once the connection is open. */
  write(bytes: Buffer): void {
    this.#unsent = Buffer.concat([this.#unsent, bytes]);
    if (this.isOpen()) this.#nextTurn.start(0);
  }

  /** The listener is not told. */
  close(): void {
    this.#phase = "closed";
    this.#nextTurn.stop();
    this.#connectDeadline.stop();
    this.#lookUp?.cancel();
    this.#socket?.close();
    this.#tls?.free();
    this.#tls = undefined;
  }

  #end(failure: string): void {
    if (this.#phase === "closed") return;
    this.close();
    this.listener.onClose(failure);
  }

  #advance(): void {
    try {
      if (this.#phase === "new") this.#findAddresses();
      else if (this.#phase === "connecting") this.#finishConnecting();
      if (this.#phase === "handshaking") this.#shakeHands();
      if (this.#phase === "open") this.#send();
      if (this.#phase === "open") this.#receive();
    } catch (error) {
      if (!(error instanceof Error) || this.#phase === "closed") throw error;
      this.#end(error.message);
    }
  }

  #findAddresses(): void {
    const onAddresses = (addresses: Address[], failure: string): void => {
      this.#untried = addresses;
      this.#tryNextAddress(failure);
    };
    const address = this.#url.address;
    if (address !== undefined) return onAddresses([address], "");
    this.#phase = "resolving";
    // Half of the time is left for connecting.
    this.#lookUp = resolveName(this.#loop, this.#url.host, this.#timeoutMs / 2, onAddresses);
  }

  /** Ends the connection with `lastFailure` if no address is left. */
  #tryNextAddress(lastFailure: string): void {
    const address = this.#untried.shift();
    if (address === undefined) return this.#end(lastFailure);
    try {
      const fd = startConnecting(address, this.#url.port, this.#timeoutMs);
      this.#socket = this.#loop.watch(fd, POLLOUT, () => this.#advance());
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      return this.#tryNextAddress(error.message);
    }
    this.#phase = "connecting";
    this.#target = endpoint(address, this.#url.port);
    this.#connectDeadline.start(this.#timeoutMs / Math.max(this.#untried.length + 2, 3));
  }

  #giveUpOnAddress(errno: number): void {
    this.#socket?.close();
    this.#tryNextAddress(new SystemError(`connect to ${this.#target}`, errno, "").message);
  }

  #fd(): number {
    return this.#socket?.fd ?? -1;
  }

  #finishConnecting(): void {
    const errno = connectErrno(this.#fd());
    if (errno !== 0) return this.#giveUpOnAddress(errno);
    this.#connectDeadline.stop();
    this.#phase = this.#url.usesTls ? "handshaking" : "open";
    if (!this.#url.usesTls) return;
    const tls = new TlsSession();
    this.#tls = tls;
    tls.prepare(this.#fd(), this.#url.host, this.#tlsSettings);
  }

  #shakeHands(): void {
    if (this.#tls?.handshake() === true) this.#phase = "open";
    else this.#waitForSocket();
  }

  #waitForSocket(): void {
    const socket = this.#socket;
    const wantsToWrite = this.#tls?.wantsToWrite === true || (this.isOpen() && this.#unsent.length > 0);
    if (socket !== undefined) socket.events = wantsToWrite ? POLLIN | POLLOUT : POLLIN;
  }

  #send(): void {
    const tls = this.#tls;
    while (this.#unsent.length > 0) {
      const count = tls === undefined ? writeSome(this.#fd(), this.#unsent) : tls.write(this.#unsent);
      if (count === WOULD_BLOCK) return;
      this.#unsent = this.#unsent.subarray(count);
      if (this.#unsent.length === 0) this.listener.onSent();
    }
  }

  #receive(): void {
    for (let reads = 0; reads < READS_PER_TURN; reads++) {
      const tls = this.#tls;
      const count = tls === undefined ? readSome(this.#fd(), readBuffer) : tls.read(readBuffer);
      if (count === WOULD_BLOCK) return this.#waitForSocket();
      if (count === 0) return this.#end("");
      this.listener.onData(readBuffer.subarray(0, count));
      if (!this.isOpen()) return;
    }
    // mbedTLS may hold bytes that poll() cannot see.
    this.#nextTurn.start(0);
  }
}
