// Reads the server and the credentials of a kubeconfig's current context. An error never quotes a credential.
import { dirname, resolve } from "node:path";
import { quoted } from "../../../cni/messages.ts";
import type { PemSource, TlsSettings } from "../../../http/tls-settings.ts";
import { parseObjectIfWhole } from "../../../json/parse.ts";
import { JSON_NULL, type Json } from "../../../json/value.ts";
import { readBytes } from "../../../sys/files.ts";
import { decodeText, runProgram } from "../../../sys/outside-text.ts";
import { at, textAt } from "../json-call.ts";
import { CONVERT_YAML, MAX_YAML_BYTES } from "./yaml-to-json.ts";

/** It leads to this program even after an upgrade has replaced the file. */
const OWN_PROGRAM = "/proc/self/exe";
const CONVERSION_TIME_MS = 60000;

const UNSUPPORTED_USER_KEYS: readonly string[] = ["exec", "auth-provider", "username", "as"];

/** How to reach the API server, and who to be there. */
export interface ApiAccess {
  readonly server: string;
  readonly tls: TlsSettings;
  readonly token: string;
  /** A file whose token wins over `token`. It is read for each request, since tokens are rotated. */
  readonly tokenFile: string;
}

function readDocument(path: string): Json {
  const bytes = readBytes(path, MAX_YAML_BYTES);
  if (bytes.includes(0)) throw new Error("it has NUL bytes; save it as UTF-8, not UTF-16");
  const json = parseObjectIfWhole(bytes);
  if (json !== undefined) return json;
  const { status, stdout, stderr, failure } = runProgram(OWN_PROGRAM, [CONVERT_YAML, path], CONVERSION_TIME_MS);
  if (status < 0) throw new Error(`the reader of YAML has failed (${failure}); write the file as JSON`);
  if (status !== 0) throw new Error(`it is not YAML (${stderr}); mend it there`);
  return parseObjectIfWhole(Buffer.from(stdout)) ?? JSON_NULL;
}

/** Finds an entry of the lists "contexts", "clusters" or "users". */
function entryNamed(document: Json, kind: string, name: string): Json {
  for (const entry of at(document, `${kind}s`).items) if (textAt(entry, "name") === name) return at(entry, kind);
  throw new Error(`it has no ${kind} named ${quoted(name)}; add one under "${kind}s"`);
}

/** A relative path starts at the kubeconfig's directory. */
function pathAt(section: Json, key: string, directory: string): string {
  const path = textAt(section, key);
  return path === "" ? "" : resolve(directory, path);
}

function pemAt(section: Json, key: string, directory: string): PemSource {
  const data = textAt(section, `${key}-data`);
  const text = decodeText(Buffer.from(data, "base64"));
  if (data !== "" && !text.includes("-----BEGIN")) throw new Error(`${key}-data is not PEM in base64; copy it anew`);
  return { path: pathAt(section, key, directory), text };
}

function refuseUnsupported(cluster: Json, user: Json): void {
  if (textAt(cluster, "proxy-url") !== "") throw new Error("proxy-url is not supported; name the server itself");
  if (at(cluster, "insecure-skip-tls-verify").text === "true") {
    throw new Error("insecure-skip-tls-verify is not supported; give the cluster's certificate-authority instead");
  }
  for (const key of UNSUPPORTED_USER_KEYS) {
    if (at(user, key).kind !== "object" && textAt(user, key) === "") continue;
    throw new Error(`the user's "${key}" is not supported; give a token, a tokenFile or a client certificate`);
  }
}

function accessIn(document: Json, directory: string): ApiAccess {
  const current = textAt(document, "current-context");
  if (current === "") throw new Error('it has no current-context; set one with "kubectl config use-context"');
  const context = entryNamed(document, "context", current);
  const cluster = entryNamed(document, "cluster", textAt(context, "cluster"));
  const userName = textAt(context, "user");
  const user = userName === "" ? JSON_NULL : entryNamed(document, "user", userName);
  refuseUnsupported(cluster, user);
  return {
    server: textAt(cluster, "server"),
    tls: {
      authority: pemAt(cluster, "certificate-authority", directory),
      certificate: pemAt(user, "client-certificate", directory),
      key: pemAt(user, "client-key", directory),
      serverName: textAt(cluster, "tls-server-name"),
    },
    token: textAt(user, "token"),
    tokenFile: pathAt(user, "tokenFile", directory),
  };
}

export function readKubeconfig(path: string): ApiAccess {
  try {
    return accessIn(readDocument(path), dirname(path));
  } catch (error) {
    if (error instanceof Error) throw new Error(`--kubeconfig-file ${path}: ${error.message}`);
    throw error;
  }
}
