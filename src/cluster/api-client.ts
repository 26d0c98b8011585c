// Requests to the Kubernetes API at one address.
import { HttpClient } from "../http/client.ts";
import type { ServerUrl } from "../http/url.ts";
import { type EventLoop, Timer } from "../sys/event-loop.ts";
import { readText } from "../sys/files.ts";
import type { Credentials } from "./api-access.ts";
import { callForJson, type CallResult, failedCall, isHeaderSafe, type JsonReader } from "./json-call.ts";

export const UNAUTHORIZED = 401;
export const FORBIDDEN = 403;
export const NOT_FOUND = 404;
export const GONE = 410;
export const TOO_MANY_REQUESTS = 429;

const MAX_TOKEN_BYTES = 65536;

export interface ApiRequest {
  /** The part after /api/v1. */
  readonly path: string;
  /** A strategic merge patch, or empty for a GET. */
  readonly patch: string;
  /** The longest that a watch may last, or 0 for any other request. */
  readonly streamMs: number;
}

/** Makes one request. `onEnd` is called once, and never from within the call. */
export type ApiCall = (request: ApiRequest, reader: JsonReader, onEnd: (result: CallResult) => void) => void;

export function getRequest(path: string): ApiRequest {
  return { path, patch: "", streamMs: 0 };
}

/** Whether the server is at work, and has turned this client away. */
export function isTurnedAway({ status }: CallResult): boolean {
  return status === UNAUTHORIZED || status === FORBIDDEN || status === TOO_MANY_REQUESTS;
}

/** `rights` says what the caller has to be allowed, and `way` what to check if no answer comes. */
export function remedyFor({ status, failure, wasCut }: CallResult, rights: string, way: string): string {
  if (status === UNAUTHORIZED) return "check the token or the client certificate, and the clocks";
  if (status === FORBIDDEN) return rights;
  if (status === TOO_MANY_REQUESTS || status >= 500) return "the server is overloaded or not ready";
  if (failure.includes("certificate"))
    return "check the certificate authority, the server's name and this machine's clock";
  return status !== 0 && !wasCut ? "check that the URL leads to an API server" : way;
}

export class ApiClient {
  readonly url: ServerUrl;
  readonly #loop: EventLoop;
  readonly #client: HttpClient;
  readonly #tokenFile: string;
  #token: string;

  constructor(loop: EventLoop, url: ServerUrl, credentials: Credentials, timeoutMs: number) {
    this.url = url;
    this.#loop = loop;
    this.#client = new HttpClient(loop, url, credentials.tls, timeoutMs);
    // A token never travels in the clear.
    this.#tokenFile = url.usesTls ? credentials.tokenFile : "";
    this.#token = url.usesTls ? credentials.token : "";
  }

  /** Takes up a rotated token. The last one serves while its file cannot be read. Returns why there is none to use. */
  #refreshToken(): string {
    try {
      const token = this.#tokenFile === "" ? "" : readText(this.#tokenFile, MAX_TOKEN_BYTES).trim();
      if (token !== "") this.#token = token;
    } catch (error) {
      if (error instanceof Error && this.#token === "") return error.message;
    }
    return isHeaderSafe(this.#token) ? "" : "the token has spaces or characters that no token has";
  }

  /** Is an `ApiCall`. */
  call({ path, patch, streamMs }: ApiRequest, reader: JsonReader, onEnd: (result: CallResult) => void): void {
    const failure = this.#refreshToken();
    if (failure !== "") return new Timer(this.#loop, () => onEnd(failedCall(failure))).start(0);
    const headers = ["Accept: application/json"];
    if (this.#token !== "") headers.push(`Authorization: Bearer ${this.#token}`);
    if (patch !== "") headers.push("Content-Type: application/strategic-merge-patch+json");
    const request = { method: patch === "" ? "GET" : "PATCH", path: `/api/v1${path}`, headers, body: patch, streamMs };
    callForJson(this.#client, request, [this.#token], reader, onEnd);
  }

  /** Ends every request that is under way, with this failure. */
  abortAll(failure: string): void {
    this.#client.abortAll(failure);
  }
}
