// A stand-in for the API server, for misbehaviour that the real one will not show. Left alone, it behaves.
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { createServer as createTlsServer, type ServerOptions } from "node:https";
import { text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import type { Launch } from "./flanneld.ts";
import { eventually, type LanNode, SERVER } from "./lan.ts";
import { nodeObject } from "./nodes.ts";

export interface Call {
  /** A patch of the node's health is a kind of its own, since it may come at any time. */
  kind: "get" | "list" | "watch" | "patch" | "health";
  query: Record<string, string>;
  body: string;
  request: IncomingMessage;
  response: ServerResponse;
}

export class ScriptedApi {
  readonly calls: Call[] = [];
  /** The daemon's own Node comes first. */
  readonly nodes: any[];
  version = 10;
  port = 0;
  /** Each takes every call of its kind that no script takes, until it is deleted. */
  readonly always: Partial<Record<Call["kind"], (call: Call) => void>> = {};
  readonly #node: LanNode;
  readonly #scripts: { kind: Call["kind"]; answer: (call: Call) => void }[] = [];

  constructor(node: LanNode) {
    this.#node = node;
    this.nodes = [nodeObject(node.name, [node.subnet])];
  }

  /** Starts a daemon against the plain URL. */
  get store(): Launch {
    return {
      args: ["--kube-subnet-mgr", `--kube-api-url=http://${SERVER}:${this.port}`],
      env: { NODE_NAME: this.#node.name },
    };
  }

  /** Has `answer` take the next call of this kind that no earlier script takes. */
  next(kind: Call["kind"], answer: (call: Call) => void) {
    this.#scripts.push({ kind, answer });
  }

  /** Waits for the call of this kind with this number, counting from 1. */
  call(kind: Call["kind"], number = 1) {
    return eventually(() => this.callsOf(kind)[number - 1] ?? expect.fail(`no ${kind} number ${number}`));
  }

  callsOf(kind: Call["kind"]) {
    return this.calls.filter((call) => call.kind === kind);
  }

  list(items = this.nodes, metadata = {}) {
    return JSON.stringify({ kind: "NodeList", metadata: { resourceVersion: `${this.version}`, ...metadata }, items });
  }

  /** One line of a watch, at the next version. */
  event(type: string, object: any) {
    const metadata = { ...object.metadata, resourceVersion: `${++this.version}` };
    return `${JSON.stringify({ type, object: { ...object, metadata } })}\n`;
  }

  async answer(request: IncomingMessage, response: ServerResponse) {
    const url = new URL(request.url!, "http://api.test");
    const query = Object.fromEntries(url.searchParams);
    const body = await text(request).catch(() => "{}");
    const read = query.watch ? "watch" : url.pathname.endsWith("/nodes") ? "list" : "get";
    const kind = request.method !== "PATCH" ? read : body.includes("flannelette/health") ? "health" : "patch";
    const call: Call = { kind, query, body, request, response };
    this.calls.push(call);
    const position = this.#scripts.findIndex((script) => script.kind === kind);
    const script = position >= 0 ? this.#scripts.splice(position, 1)[0].answer : this.always[kind];
    if (script) return script(call);
    if (kind === "watch") return response.flushHeaders();
    if (request.method === "PATCH") this.#patchOwnNode(JSON.parse(body));
    response.end(kind === "list" ? this.list() : JSON.stringify(this.nodes[0]));
  }

  #patchOwnNode({ metadata, status }: any) {
    const node = this.nodes[0];
    Object.assign(node.metadata.annotations, metadata?.annotations);
    for (const condition of status?.conditions ?? []) {
      const conditions = ((node.status ??= {}).conditions ??= []);
      const held = conditions.find(({ type }) => type === condition.type);
      if (held) Object.assign(held, condition);
      else conditions.push(condition);
    }
  }
}

/** An answer that is a Status with this code. */
export const refusing =
  (code: number, headers = {}) =>
  (call: Call) =>
    call.response.writeHead(code, headers).end(JSON.stringify({ kind: "Status", code, message: `scripted ${code}` }));

/** With `tls`, it serves HTTPS. */
export async function startScriptedApi(node: LanNode, tls?: ServerOptions) {
  const api = new ScriptedApi(node);
  const server = (tls ? createTlsServer(tls) : createServer()).on("request", (request, response) =>
    api.answer(request, response),
  );
  api.port = await node.lan.expose(server);
  onTestFinished(() => server.closeAllConnections());
  return api;
}
