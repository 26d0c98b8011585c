// Finds the first of several addresses at which the API answers. Each gets a head start on the next, which ends early
// if it fails. So an address that swallows packets costs only that head start.
import { type ApiClient, getRequest, NOT_FOUND } from "../../../cluster/api-client.ts";
import { type CallResult, failedCall, readerOf } from "../../../cluster/json-call.ts";
import { nameOf } from "../../../cluster/node-object.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";

export const NO_WINNER = -1;

/** Receives the winner's position, and a result for each server. Without a winner, all of them have ended. */
export type RaceEnd = (winner: number, results: readonly CallResult[]) => void;

/** Whether the answer is an object of the API. KubeEdge answers with an empty one for what it does not have. */
export function hasObject(result: CallResult): boolean {
  return result.failure === "" && nameOf(result.document) !== "";
}

export class ServerRace {
  readonly #servers: readonly ApiClient[];
  readonly #path: string;
  readonly #headStartMs: number;
  readonly #onEnd: RaceEnd;
  readonly #next: Timer;
  /** One for each server that has been asked. */
  readonly #results: CallResult[] = [];
  #failures = 0;
  #hasWinner = false;

  /** Each server is asked for the object at `path`. */
  constructor(loop: EventLoop, servers: readonly ApiClient[], path: string, headStartMs: number, onEnd: RaceEnd) {
    this.#servers = servers;
    this.#path = path;
    this.#headStartMs = headStartMs;
    this.#onEnd = onEnd;
    this.#next = new Timer(loop, () => this.askNext());
  }

  /** Starts the race. */
  askNext(): void {
    const position = this.#results.length;
    const server = this.#servers[position];
    if (server === undefined) return;
    const usesTls = server.url.usesTls;
    const reader = readerOf({ keys: new Set<string>(["metadata", "name"]), itemDepth: 0 }, (_item) => {});
    this.#results.push(failedCall("it has not answered yet"));
    this.#next.start(this.#headStartMs);
    server.call(getRequest(this.#path), reader, (result) => {
      if (this.#hasWinner) return;
      this.#results[position] = result;
      // Any web server, and any empty cache, says "not found".
      this.#hasWinner = hasObject(result) || (usesTls && result.status === NOT_FOUND);
      if (this.#hasWinner) {
        this.#next.stop();
        return this.#onEnd(position, this.#results);
      }
      this.#failures++;
      if (this.#failures === this.#servers.length) this.#onEnd(NO_WINNER, this.#results);
      else this.askNext();
    });
  }
}
