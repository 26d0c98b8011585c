// Requests to the Kubernetes API server, with the credentials that upstream would use.
import { HttpClient } from "../../../http/client.ts";
import { isGiven, pemFile, type TlsSettings } from "../../../http/tls-settings.ts";
import { parseServerUrl, type ServerUrl } from "../../../http/url.ts";
import { type EventLoop, Timer } from "../../../sys/event-loop.ts";
import { readText } from "../../../sys/files.ts";
import { environment } from "../../../sys/outside-text.ts";
import type { KubernetesOptions } from "../../options.ts";
import { callForJson, type CallResult, failedCall, isHeaderSafe, type JsonReader } from "../json-call.ts";
import { type ApiAccess, readKubeconfig } from "./kubeconfig.ts";

const SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount";
const MAX_TOKEN_BYTES = 65536;

function trusting(authorityFile: string): TlsSettings {
  return { authority: pemFile(authorityFile), certificate: pemFile(""), key: pemFile(""), serverName: "" };
}

function inClusterAccess(): ApiAccess {
  const host = environment("KUBERNETES_SERVICE_HOST");
  const port = environment("KUBERNETES_SERVICE_PORT");
  if (host === "" || port === "") {
    const problem = "KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT are not set, as they are in a pod";
    throw new Error(`${problem}; give --kubeconfig-file or --kube-api-url`);
  }
  const server = `https://${host.includes(":") ? `[${host}]` : host}:${port}`;
  return { server, tls: trusting(`${SERVICE_ACCOUNT}/ca.crt`), token: "", tokenFile: `${SERVICE_ACCOUNT}/token` };
}

function accessFor({ kubeconfigPath, apiUrl }: KubernetesOptions): ApiAccess {
  if (kubeconfigPath !== "") return readKubeconfig(kubeconfigPath);
  return apiUrl === "" ? inClusterAccess() : { server: apiUrl, tls: trusting(""), token: "", tokenFile: "" };
}

function serverUrl(text: string, tls: TlsSettings): ServerUrl {
  try {
    return parseServerUrl(text, isGiven(tls.authority) || isGiven(tls.certificate) ? "https" : "http");
  } catch (error) {
    if (error instanceof Error) throw new Error(`the API server's URL cannot be used: ${error.message}`);
    throw error;
  }
}

function remedyFor({ status, failure, wasCut }: CallResult): string {
  if (status === 401) return "check the token or the client certificate, and the clocks";
  if (status === 403) return "flannel needs the rights pods get, nodes get, list and watch, and nodes/status patch";
  if (status === 429 || status >= 500) return "the server is overloaded or not ready";
  if (failure.includes("certificate"))
    return "check the certificate authority, the server's name and this node's clock";
  if (status !== 0 && !wasCut) return "check that the URL leads to an API server";
  return "check that the server runs and that this node has a way to it, which for a Service address is kube-proxy";
}

export interface ApiRequest {
  /** The part after /api/v1. */
  readonly path: string;
  /** A strategic merge patch, or empty for a GET. */
  readonly patch: string;
  /** The longest that a watch may last, or 0 for any other request. */
  readonly streamMs: number;
}

export class KubernetesApi {
  readonly url: ServerUrl;
  readonly #loop: EventLoop;
  readonly #client: HttpClient;
  readonly #tokenFile: string;
  #token: string;

  /** Throws if the options name no usable server. */
  constructor(loop: EventLoop, options: KubernetesOptions, timeoutMs: number) {
    const access = accessFor(options);
    const url = serverUrl(options.apiUrl === "" ? access.server : options.apiUrl, access.tls);
    this.url = url;
    this.#loop = loop;
    this.#client = new HttpClient(loop, url, access.tls, timeoutMs);
    // A token never travels in the clear.
    this.#tokenFile = url.usesTls ? access.tokenFile : "";
    this.#token = url.usesTls ? access.token : "";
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

  /** `onEnd` is called once, and never from within this call. */
  call({ path, patch, streamMs }: ApiRequest, reader: JsonReader, onEnd: (result: CallResult) => void): void {
    const failure = this.#refreshToken();
    if (failure !== "") return new Timer(this.#loop, () => onEnd(failedCall(failure))).start(0);
    const headers = ["Accept: application/json"];
    if (this.#token !== "") headers.push(`Authorization: Bearer ${this.#token}`);
    if (patch !== "") headers.push("Content-Type: application/strategic-merge-patch+json");
    const request = { method: patch === "" ? "GET" : "PATCH", path: `/api/v1${path}`, headers, body: patch, streamMs };
    callForJson(this.#client, request, [this.#token], reader, onEnd);
  }

  /** Words a failed call for the log, with its remedy. */
  explain(result: CallResult): string {
    return `waiting for the Kubernetes API at ${this.url.text}: ${result.failure}; ${remedyFor(result)}`;
  }
}
