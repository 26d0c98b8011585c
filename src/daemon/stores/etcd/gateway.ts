// Calls to etcd v3 through its JSON gateway, which serves the gRPC API over plain HTTP/1.1. Keys and values travel in
// base64, and 64-bit numbers as strings. After a failure the next call goes to the next endpoint.
import {
  callForJson,
  type CallResult,
  failedCall,
  isHeaderSafe,
  type JsonReader,
  readerOf,
} from "../../../cluster/json-call.ts";
import { HttpClient } from "../../../http/client.ts";
import { pemFile, readPem, type TlsSettings } from "../../../http/tls-settings.ts";
import { parseServerUrl, type ServerUrl } from "../../../http/url.ts";
import { at, textAt } from "../../../json/members.ts";
import type { Selection } from "../../../json/sieve.ts";
import type { Json } from "../../../json/value.ts";
import type { EventLoop } from "../../../sys/event-loop.ts";
import { decodeText } from "../../../sys/outside-text.ts";
import type { EtcdOptions } from "../../options.ts";

const PAGE_SIZE = 500;
/** A server that never stops offering another page is broken. */
const MAX_PAGES = 1000;
const UNAUTHORIZED = 401;
const NOT_FOUND = 404;

/** The members of all the answers that are read. */
const ANSWER_KEYS =
  "header revision kvs more key value create_revision mod_revision lease ID TTL succeeded token " +
  "result created canceled compact_revision cancel_reason events type kv error message";

/** A key of etcd, decoded. */
export interface KeyValue {
  readonly key: string;
  readonly value: Buffer;
  readonly createRevision: number;
  readonly modRevision: number;
  /** The lease's id, which is too large for a number. It is empty for a key without a lease. */
  readonly lease: string;
}

/** Reads a revision or a time. The gateway leaves a member out if it is 0. */
export function numberAt(object: Json, key: string): number {
  const value = Number(textAt(object, key));
  return Number.isSafeInteger(value) ? value : 0;
}

export function keyValueOf(kv: Json): KeyValue {
  const lease = textAt(kv, "lease");
  return {
    key: decodeText(Buffer.from(textAt(kv, "key"), "base64")),
    value: Buffer.from(textAt(kv, "value"), "base64"),
    createRevision: numberAt(kv, "create_revision"),
    modRevision: numberAt(kv, "mod_revision"),
    lease: lease === "0" ? "" : lease,
  };
}

export function base64(text: string): string {
  return Buffer.from(text).toString("base64");
}

/** Returns the first key after all that are in a directory, whose name ends in a slash. "0" follows "/" in ASCII. */
export function endOfDirectory(directory: string): string {
  return `${directory.slice(0, -1)}0`;
}

function endpointUrl(text: string, position: number, hasTlsFiles: boolean): ServerUrl {
  try {
    return parseServerUrl(text, hasTlsFiles ? "https" : "http");
  } catch (error) {
    if (error instanceof Error) throw new Error(`URL ${position} of --etcd-endpoints cannot be used: ${error.message}`);
    throw error;
  }
}

function remedyFor({ status, failure }: CallResult): string {
  if (status === NOT_FOUND) {
    return "flannelette needs etcd's JSON gateway: run etcd 3.4 or later with --enable-grpc-gateway=true";
  }
  if (failure.includes("CommonName")) {
    return "the JSON gateway takes no user from a certificate: use one without a common name, and --etcd-username";
  }
  if (status >= 500) return "check that etcd has a leader";
  if (status >= 400 || failure.includes("permission denied"))
    return "check --etcd-username and --etcd-password, and that user's rights under --etcd-prefix";
  if (failure.includes("certificate") || failure.includes("TLS")) {
    return "check --etcd-cafile, --etcd-certfile and --etcd-keyfile, and this node's clock";
  }
  return "check --etcd-endpoints, and that etcd runs";
}

export class EtcdGateway {
  readonly #clients: HttpClient[] = [];
  readonly #options: EtcdOptions;
  readonly #keys = new Set<string>(ANSWER_KEYS.split(" "));
  #current = 0;
  /** Undefined until the user has logged in. It is empty if etcd wants no login. */
  #token: string | undefined;

  /** Throws if the options name no usable endpoint. */
  constructor(loop: EventLoop, options: EtcdOptions, timeoutMs: number) {
    const { endpoints, caFile, certFile, keyFile } = options;
    this.#options = options;
    if (endpoints.length === 0) throw new Error("--etcd-endpoints is empty: give etcd's URLs, with commas between");
    if ((certFile === "") !== (keyFile === "")) throw new Error("give both --etcd-certfile and --etcd-keyfile");
    const tls: TlsSettings = {
      authority: pemFile(caFile),
      certificate: pemFile(certFile),
      key: pemFile(keyFile),
      serverName: "",
    };
    for (const text of endpoints) {
      const url = endpointUrl(text, this.#clients.length + 1, caFile !== "" || certFile !== "");
      this.#clients.push(new HttpClient(loop, url, tls, timeoutMs));
    }
  }

  describe(): string {
    return this.#clients.map((client) => client.url.text).join(", ");
  }

  /** Returns the authority of etcd's certificate, which outlasts a change of members, or else the endpoints. */
  serverIdentity(): string {
    const { caFile } = this.#options;
    if (caFile !== "") return decodeText(readPem(pemFile(caFile)));
    const endpoints = this.#clients.map((client) => client.url.text);
    return endpoints.sort().join(",");
  }

  /** `itemDepth` is 2 for the keys of a range, 3 for the events of a watch, and otherwise 0. */
  selection(itemDepth: number): Selection {
    return { keys: this.#keys, itemDepth };
  }

  /** Makes a call with a small answer. A failure is worded for the log, with the endpoint and the remedy. */
  call(method: string, body: string, onEnd: (result: CallResult) => void): void {
    const reader = readerOf(this.selection(0), (_item) => {});
    this.#callAnywhere(method, body, 0, reader, this.#clients.length - 1, onEnd);
  }

  /** Makes a call whose answer is streamed to `reader`. `streamMs` is 0 unless it is a watch. */
  stream(
    method: string,
    body: string,
    streamMs: number,
    reader: JsonReader,
    onEnd: (result: CallResult) => void,
  ): void {
    this.#callAnywhere(method, body, streamMs, reader, this.#clients.length - 1, onEnd);
  }

  /** Has the next call log in again, at the next endpoint. */
  startAfresh(): void {
    this.#token = undefined;
    this.#current = (this.#current + 1) % this.#clients.length;
  }

  /** Tries up to `spare` more endpoints at once if one gives no response, as when nothing listens on its port. */
  #callAnywhere(
    method: string,
    body: string,
    streamMs: number,
    reader: JsonReader,
    spare: number,
    onEnd: (result: CallResult) => void,
  ): void {
    const position = this.#current;
    const client = this.#clients[position];
    if (client === undefined) return;
    const usesOldToken = (this.#token ?? "") !== "";
    const finish = (result: CallResult): void => {
      if (result.failure === "" || result.hasExpired) return onEnd(result);
      // Tokens last five minutes by default, so finding one expired is no fault.
      const hasTokenExpired = usesOldToken && result.status === UNAUTHORIZED;
      this.#token = undefined;
      if (hasTokenExpired) return this.#callAnywhere(method, body, streamMs, reader, spare, onEnd);
      if (position === this.#current) this.startAfresh();
      if (result.status === 0 && spare > 0) return this.#callAnywhere(method, body, streamMs, reader, spare - 1, onEnd);
      onEnd(failedCall(`waiting for etcd at ${client.url.text}: ${result.failure}; ${remedyFor(result)}`));
    };
    const send = (): void => this.#post(client, method, body, streamMs, reader, finish);
    if (this.#token !== undefined || this.#options.username === "") send();
    else this.#logIn(client, send, finish);
  }

  #logIn(client: HttpClient, onSuccess: () => void, onFailure: (result: CallResult) => void): void {
    const body = JSON.stringify({ name: this.#options.username, password: this.#options.password });
    const reader = readerOf(this.selection(0), (_item) => {});
    this.#post(client, "auth/authenticate", body, 0, reader, (result) => {
      const token = textAt(result.document, "token");
      // etcd's own client also carries on when the server has authentication turned off.
      if (result.failure !== "" && !result.failure.includes("authentication is not enabled")) return onFailure(result);
      if (!isHeaderSafe(token)) return onFailure(failedCall("its token has characters that no token has"));
      this.#token = token;
      onSuccess();
    });
  }

  #post(
    client: HttpClient,
    method: string,
    body: string,
    streamMs: number,
    reader: JsonReader,
    onEnd: (result: CallResult) => void,
  ): void {
    const token = this.#token ?? "";
    // A member that is cut off from its cluster would otherwise keep a watch open, and silent.
    const headers = ["Content-Type: application/json", "Grpc-Metadata-Hasleader: true"];
    if (token !== "") headers.push(`Authorization: ${token}`);
    const request = { method: "POST", path: `/v3/${method}`, headers, body, streamMs };
    callForJson(client, request, [token, this.#options.password], reader, onEnd);
  }

  /** Reads one key. `onEnd` receives it in a list, which is empty if the key is absent or the call has failed. */
  get(key: string, onEnd: (found: KeyValue[], failure: string) => void): void {
    this.call("kv/range", JSON.stringify({ key: base64(key) }), (result) => {
      const found: KeyValue[] = [];
      for (const kv of at(result.document, "kvs").items) found.push(keyValueOf(kv));
      onEnd(found, this.#rangeFailure(result));
    });
  }

  /** Anything else with a status of 200, such as a proxy's `{}`, must not pass for a store without keys. */
  #rangeFailure({ failure, document }: CallResult): string {
    if (failure !== "" || numberAt(at(document, "header"), "revision") > 0) return failure;
    this.startAfresh();
    return `waiting for etcd at ${this.describe()}: the answer is not etcd's; check --etcd-endpoints`;
  }

  /** Passes on every key in a directory, page by page, as they all were at one revision. `onEnd` receives that. */
  list(directory: string, onKey: (kv: KeyValue) => void, onEnd: (revision: number, failure: string) => void): void {
    this.#listFrom(directory, base64(directory), 0, 1, onKey, onEnd);
  }

  #listFrom(
    directory: string,
    firstKey: string,
    revision: number,
    page: number,
    onKey: (kv: KeyValue) => void,
    onEnd: (revision: number, failure: string) => void,
  ): void {
    let lastKey = "";
    const reader = readerOf(this.selection(2), (kv) => {
      if (textAt(kv, "key") !== "") lastKey = textAt(kv, "key");
      onKey(keyValueOf(kv));
    });
    const range = { key: firstKey, range_end: base64(endOfDirectory(directory)), limit: PAGE_SIZE, revision };
    this.stream("kv/range", JSON.stringify(range), 0, reader, (result) => {
      const failure = this.#rangeFailure(result);
      const listed = revision > 0 ? revision : numberAt(at(result.document, "header"), "revision");
      if (failure !== "" || at(result.document, "more").text !== "true") return onEnd(listed, failure);
      if (lastKey === "" || page === MAX_PAGES) return onEnd(0, `etcd's list of ${directory} does not end`);
      const nextKey = Buffer.concat([Buffer.from(lastKey, "base64"), Buffer.alloc(1)]).toString("base64");
      this.#listFrom(directory, nextKey, listed, page + 1, onKey, onEnd);
    });
  }
}
