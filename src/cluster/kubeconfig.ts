// Reads the server and the credentials of a kubeconfig's context. An error never quotes a credential.
import { dirname, resolve } from "node:path";
import { quoted } from "../cni/messages.ts";
import type { PemSource } from "../http/tls-settings.ts";
import { at, textAt } from "../json/members.ts";
import { parseObjectIfWhole } from "../json/parse.ts";
import { JSON_NULL, type Json } from "../json/value.ts";
import { readBytes } from "../sys/files.ts";
import { decodeText, runProgram } from "../sys/outside-text.ts";
import type { ApiAccess } from "./api-access.ts";

/** As the first argument, it has the daemon or the tool print the YAML file that the second names, as JSON. */
export const CONVERT_YAML = "--flannelette-convert-yaml";

export const MAX_YAML_BYTES = 4 * 1024 * 1024;

/** It leads to this program even after an upgrade has replaced the file. */
const OWN_PROGRAM = "/proc/self/exe";
const CONVERSION_TIME_MS = 60000;

const UNSUPPORTED_USER_KEYS: readonly string[] = ["auth-provider", "username", "as"];

/** A kubeconfig or a part of one. */
export interface Section {
  readonly json: Json;
  /** That of its file. Relative paths start there. */
  readonly directory: string;
}

export interface Context {
  readonly cluster: Section;
  readonly user: Section;
}

export function readKubeconfig(path: string): Section {
  const directory = dirname(path);
  const bytes = readBytes(path, MAX_YAML_BYTES);
  if (bytes.includes(0)) throw new Error("it has NUL bytes; save it as UTF-8, not UTF-16");
  const json = parseObjectIfWhole(bytes);
  if (json !== undefined) return { json, directory };
  const { status, stdout, stderr, failure } = runProgram(OWN_PROGRAM, [CONVERT_YAML, path], CONVERSION_TIME_MS);
  if (status < 0) throw new Error(`the reader of YAML has failed (${failure}); write the file as JSON`);
  if (status !== 0) throw new Error(`it is not YAML (${stderr}); mend it there`);
  return { json: parseObjectIfWhole(Buffer.from(stdout)) ?? JSON_NULL, directory };
}

/** Finds an entry of the lists "contexts", "clusters" or "users". As for kubectl, the first file that has it wins. */
function entryNamed(files: readonly Section[], kind: string, name: string): Section {
  for (const { json, directory } of files) {
    for (const entry of at(json, `${kind}s`).items) {
      if (textAt(entry, "name") === name) return { json: at(entry, kind), directory };
    }
  }
  throw new Error(`it has no ${kind} named ${quoted(name)}; add one under "${kind}s"`);
}

function currentContextName(files: readonly Section[]): string {
  for (const { json } of files) if (textAt(json, "current-context") !== "") return textAt(json, "current-context");
  throw new Error('it has no current-context; set one with "kubectl config use-context"');
}

/** An empty name stands for the current context. */
export function contextNamed(files: readonly Section[], name: string): Context {
  const context = entryNamed(files, "context", name === "" ? currentContextName(files) : name).json;
  const cluster = entryNamed(files, "cluster", textAt(context, "cluster"));
  const userName = textAt(context, "user");
  return { cluster, user: userName === "" ? { json: JSON_NULL, directory: "" } : entryNamed(files, "user", userName) };
}

function pathAt({ json, directory }: Section, key: string): string {
  const path = textAt(json, key);
  return path === "" ? "" : resolve(directory, path);
}

function pemAt(section: Section, key: string): PemSource {
  const data = textAt(section.json, `${key}-data`);
  const text = decodeText(Buffer.from(data, "base64"));
  if (data !== "" && !text.includes("-----BEGIN")) throw new Error(`${key}-data is not PEM in base64; copy it anew`);
  return { path: pathAt(section, key), text };
}

/** Throws if the context's user has this key. */
export function refuseUserKey({ user }: Context, key: string): void {
  if (at(user.json, key).kind !== "object" && textAt(user.json, key) === "") return;
  throw new Error(`the user's "${key}" is not supported; give a token, a tokenFile or a client certificate`);
}

/** Leaves the user's `exec` to the caller, who has to run or refuse it. */
export function accessOf(context: Context): ApiAccess {
  const { cluster, user } = context;
  if (textAt(cluster.json, "proxy-url") !== "") throw new Error("proxy-url is not supported; name the server itself");
  if (at(cluster.json, "insecure-skip-tls-verify").text === "true") {
    throw new Error("insecure-skip-tls-verify is not supported; give the cluster's certificate-authority instead");
  }
  for (const key of UNSUPPORTED_USER_KEYS) refuseUserKey(context, key);
  const tls = {
    authority: pemAt(cluster, "certificate-authority"),
    certificate: pemAt(user, "client-certificate"),
    key: pemAt(user, "client-key"),
    serverName: textAt(cluster.json, "tls-server-name"),
  };
  const credentials = { tls, token: textAt(user.json, "token"), tokenFile: pathAt(user, "tokenFile") };
  return { server: textAt(cluster.json, "server"), credentials };
}
