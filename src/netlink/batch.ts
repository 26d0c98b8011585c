// Any number of independent changes, sent a few dozen at a time. One that the kernel refuses holds up no other.
import type { Request } from "./codec.ts";
import { type BatchedChange, CHANGES_PER_DATAGRAM, KernelError, type Netlink } from "./socket.ts";

export class ChangeBatch {
  readonly #socket: Netlink;
  #waiting: BatchedChange[] = [];
  #firstRefusal = "";
  #refusals = 0;

  constructor(socket: Netlink) {
    this.#socket = socket;
  }

  /** The request must have NLM_F_ACK. `ignoredErrno` counts as success, unless it is 0. */
  add(operation: string, request: Request, ignoredErrno: number): void {
    this.#waiting.push({ operation, request, ignoredErrno });
    if (this.#waiting.length === CHANGES_PER_DATAGRAM) this.#flush();
  }

  #flush(): void {
    const changes = this.#waiting;
    if (changes.length === 0) return;
    this.#waiting = [];
    let sequence = this.#socket.send(changes.map((change) => change.request));
    for (const change of changes) {
      try {
        this.#socket.awaitAcknowledgement(change, sequence);
      } catch (error) {
        if (!(error instanceof KernelError)) throw error;
        if (this.#refusals === 0) this.#firstRefusal = error.message;
        this.#refusals++;
      }
      sequence++;
    }
  }

  /** Sends the rest. Throws if the kernel has refused any change, with the first refusal and the number of others. */
  finish(): void {
    this.#flush();
    if (this.#refusals === 0) return;
    throw new Error(
      this.#refusals === 1 ? this.#firstRefusal : `${this.#firstRefusal}, and ${this.#refusals - 1} more`,
    );
  }
}
