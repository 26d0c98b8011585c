// The Kubernetes API, at the address and with the credentials that upstream would use, or else at a fallback address.
// All requests go to one address at a time, so an answer always comes from the one that `url` names.
import { existsSync } from "node:fs";
import {
  anonymousAccess,
  type ApiAccess,
  inClusterAccess,
  parseApiUrl,
  serverUrlOf,
  SERVICE_ACCOUNT_AUTHORITY,
} from "../../../cluster/api-access.ts";
import { ApiClient, type ApiRequest, GONE, remedyFor } from "../../../cluster/api-client.ts";
import { type CallResult, failedCall, type JsonReader } from "../../../cluster/json-call.ts";
import { accessOf, contextNamed, readKubeconfig, refuseUserKey } from "../../../cluster/kubeconfig.ts";
import { isGiven, pemFile, type PemSource, readPem } from "../../../http/tls-settings.ts";
import type { ServerUrl } from "../../../http/url.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { decodeText, environment } from "../../../sys/outside-text.ts";
import { logInfo } from "../../log.ts";
import type { KubernetesOptions, Timing } from "../../options.ts";
import { NO_WINNER, type RaceEnd, ServerRace } from "./server-race.ts";

const FALLBACK_VARIABLE = "FLANNELETTE_API_FALLBACK";

/** The failure of a request that was under way when another address was taken. */
export const SWITCHED = "another address of the API is used now";

/** An address has this part of the timeout to itself, before the next is tried too. */
const HEAD_START_PER_TIMEOUT = 1 / 30;
/** While a fallback is in use, the addresses before it are tried after about this many of the longest pauses. */
const PAUSES_PER_RETURN = 3;

const RIGHTS = "flannel needs the rights pods get, nodes get, list and watch, and nodes/status patch";
const WAY = "check that the server runs and that this node has a way to it, which for a Service address is kube-proxy";

function fallbackUrls(): ServerUrl[] {
  const urls: ServerUrl[] = [];
  const words = environment(FALLBACK_VARIABLE).split("\n").join(",").split(" ").join(",").split(",");
  for (const word of words) {
    if (word.trim() !== "")
      urls.push(parseApiUrl(word.trim(), "https", `URL ${urls.length + 1} of ${FALLBACK_VARIABLE}`));
  }
  return urls;
}

function kubeconfigAccess(path: string): ApiAccess {
  try {
    const context = contextNamed([readKubeconfig(path)], "");
    refuseUserKey(context, "exec");
    return accessOf(context);
  } catch (error) {
    if (error instanceof Error) throw new Error(`--kubeconfig-file ${path}: ${error.message}`);
    throw error;
  }
}

function accessFor({ kubeconfigPath, apiUrl }: KubernetesOptions): ApiAccess {
  if (kubeconfigPath === "") return apiUrl === "" ? inClusterAccess() : anonymousAccess(apiUrl);
  const access = kubeconfigAccess(kubeconfigPath);
  return apiUrl === "" ? access : { server: apiUrl, credentials: access.credentials };
}

interface WaitingCall {
  readonly request: ApiRequest;
  readonly reader: JsonReader;
  readonly onEnd: (result: CallResult) => void;
}

export class KubernetesApi {
  /** The path of this node's Node or pod. An address works if it has that object. */
  ownPath = "";
  readonly #loop: EventLoop;
  readonly #timing: Timing;
  readonly #authority: PemSource;
  /** In the order of preference. */
  readonly #servers: ApiClient[] = [];
  readonly #return: Timer;
  #current: ApiClient;
  #position = 0;
  /** Whether the next request has to wait until the addresses have been tried. */
  #isInDoubt: boolean;
  #isChoosing = false;
  #waiting: WaitingCall[] = [];

  /** Throws if the options name no usable server. */
  constructor(loop: EventLoop, options: KubernetesOptions, timing: Timing) {
    const access = accessFor(options);
    const urls = fallbackUrls();
    if (access.server !== "" || options.kubeconfigPath !== "") urls.unshift(serverUrlOf(access));
    for (const url of urls) this.#servers.push(new ApiClient(loop, url, access.credentials, timing.timeoutMs));
    const first = this.#servers[0];
    if (first === undefined) {
      const problem = "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set, as they are in a pod";
      throw new Error(`${problem}; give --kubeconfig-file or --kube-api-url`);
    }
    this.#loop = loop;
    this.#timing = timing;
    this.#authority = access.credentials.tls.authority;
    this.#current = first;
    this.#isInDoubt = urls.length > 1;
    this.#return = new Timer(loop, () => this.#tryToReturn());
  }

  get url(): ServerUrl {
    return this.#current.url;
  }

  /** Whether requests go out in plain HTTP, which no API server speaks, and so to a proxy. */
  isPlain(): boolean {
    return !this.#current.url.usesTls;
  }

  describe(): string {
    return this.#servers.map((server) => server.url.text).join(", or else ");
  }

  /** A Service's address and a proxy's are the same in most clusters, so the authority is used wherever there is one. */
  clusterIdentity(): string {
    const authority = isGiven(this.#authority) ? this.#authority : pemFile(SERVICE_ACCOUNT_AUTHORITY);
    if (authority.text !== "" || existsSync(authority.path)) return decodeText(readPem(authority));
    return this.#servers[0]?.url.text ?? "";
  }

  /** Is an `ApiCall`. */
  call(request: ApiRequest, reader: JsonReader, onEnd: (result: CallResult) => void): void {
    if (this.#isInDoubt) {
      this.#waiting.push({ request, reader, onEnd });
      return this.#choose();
    }
    this.#current.call(request, reader, (result) => {
      // A proxy that only refuses writes is still of use.
      const isFault = request.patch === "" ? result.failure !== "" && result.status !== GONE : result.status === 0;
      if (isFault && this.#servers.length > 1) this.#isInDoubt = true;
      onEnd(result);
    });
  }

  /** Words a failed call for the log, with its remedy. */
  explain(result: CallResult): string {
    return `waiting for the Kubernetes API at ${this.url.text}: ${result.failure}; ${remedyFor(result, RIGHTS, WAY)}`;
  }

  /** Asks the addresses for `ownPath`, apart from all other requests, until one has it. */
  tryEveryServer(onEnd: (results: readonly CallResult[]) => void): void {
    this.#race(this.#servers.length, (_winner, results) => onEnd(results));
  }

  /** Races the first `count` addresses. The end comes in a turn of its own, since it may abort other requests. */
  #race(count: number, onEnd: RaceEnd): void {
    const headStartMs = this.#timing.timeoutMs * HEAD_START_PER_TIMEOUT;
    const endLater: RaceEnd = (winner, results) => new Timer(this.#loop, () => onEnd(winner, results)).start(0);
    new ServerRace(this.#loop, this.#servers.slice(0, count), this.ownPath, headStartMs, endLater).askNext();
  }

  #choose(): void {
    if (this.#isChoosing) return;
    this.#isChoosing = true;
    this.#race(this.#servers.length, (winner, results) => {
      // An address that gives any answer may still have the list.
      const position = winner === NO_WINNER ? results.findIndex((result) => result.status !== 0) : winner;
      if (position >= 0) this.#use(position);
      else this.#failWaitingCalls(results);
    });
  }

  #takeWaitingCalls(): WaitingCall[] {
    const waiting = this.#waiting;
    this.#waiting = [];
    this.#isChoosing = false;
    return waiting;
  }

  #failWaitingCalls(results: readonly CallResult[]): void {
    const failures = [results[this.#position]?.failure ?? ""];
    for (let position = 0; position < results.length; position++) {
      const url = this.#servers[position]?.url.text ?? "";
      if (position !== this.#position) failures.push(`at ${url}: ${results[position]?.failure ?? ""}`);
    }
    for (const call of this.#takeWaitingCalls()) call.onEnd(failedCall(failures.join("; and ")));
  }

  #use(position: number): void {
    const server = this.#servers[position];
    const isSwitch = position !== this.#position;
    if (server !== undefined && isSwitch) {
      // Whatever the aborted requests' owners ask for next has to wait.
      this.#isInDoubt = true;
      this.#isChoosing = true;
      this.#current.abortAll(SWITCHED);
      this.#current = server;
      this.#position = position;
      logInfo(`using the Kubernetes API at ${server.url.text}${position === 0 ? " again" : ", a fallback"}`);
    }
    this.#isInDoubt = false;
    this.#scheduleReturn();
    for (const call of this.#takeWaitingCalls()) {
      // A watch names a version that the other address gave.
      if (isSwitch && call.request.streamMs > 0) call.onEnd(failedCall(SWITCHED));
      else this.call(call.request, call.reader, call.onEnd);
    }
  }

  #scheduleReturn(): void {
    if (this.#position === 0) this.#return.stop();
    else this.#return.start(this.#timing.longestPauseMs * PAUSES_PER_RETURN * (0.5 + Math.random()));
  }

  #tryToReturn(): void {
    this.#race(this.#position, (winner, _results) => {
      if (winner !== NO_WINNER && winner < this.#position && !this.#isChoosing) this.#use(winner);
      else this.#scheduleReturn();
    });
  }
}
