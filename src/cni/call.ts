// What a runtime asks of a plugin: the environment and the config on stdin.
import { parseOwn } from "../json/parse.ts";
import type { Json } from "../json/value.ts";
import { compactJsonBytes } from "../json/write.ts";
import { isOwnNamespace } from "../sys/namespace.ts";
import { environment, hasInvalidCharacters } from "../sys/outside-text.ts";
import { type Attachment, interfaceNameProblem, isIdentifier } from "./attachment.ts";
import { equalsIgnoringCase, Field } from "./config-field.ts";
import { CniError, DECODING_FAILURE, INVALID_CONFIG, INVALID_ENVIRONMENT, INVALID_NETNS } from "./errors.ts";
import { readInput, undecodable } from "./input.ts";
import { quoted } from "./messages.ts";
import { OLDEST_VERSION } from "./versions.ts";

const IDENTIFIER_RULE = "use letters, digits, '_', '.' and '-', starting with a letter or digit";

export interface NetConf {
  readonly name: string;
  readonly version: string;
  readonly root: Field;
  /** The config is also kept as received, for another plugin's stdin. */
  readonly bytes: Buffer;
}

export interface Call {
  /** The verb is the runtime's, so it stays GC in the DELs that a GC is broken into. */
  readonly verb: string;
  readonly conf: NetConf;
  /** GC and STATUS know only the network. */
  readonly attachment: Attachment;
  /** The path may be empty on DEL. */
  readonly netns: string;
  readonly args: string;
  readonly pluginPath: readonly string[];
}

export function withConf(call: Call, conf: NetConf): Call {
  const { verb, attachment, netns, args, pluginPath } = call;
  return { verb, conf, attachment, netns, args, pluginPath };
}

function requiredVariables(verb: string): string[] {
  if (verb === "ADD" || verb === "CHECK") return ["CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME", "CNI_PATH"];
  if (verb === "DEL") return ["CNI_CONTAINERID", "CNI_IFNAME", "CNI_PATH"];
  return verb === "GC" || verb === "STATUS" ? ["CNI_PATH"] : [];
}

function validateVariable(name: string, value: string): void {
  if (name === "CNI_CONTAINERID" && !isIdentifier(value)) {
    const details = `CNI_CONTAINERID is ${quoted(value)}: ${IDENTIFIER_RULE}`;
    throw new CniError(INVALID_ENVIRONMENT, "invalid characters in containerID", details);
  }
  if (hasInvalidCharacters(value))
    throw new CniError(INVALID_ENVIRONMENT, `${name} is not valid UTF-8`, `it is ${quoted(value)}`);
  const problem = name === "CNI_IFNAME" ? interfaceNameProblem(value) : "";
  if (problem === "") return;
  const rule = "interface name should be less than 16 characters, without /, :, % or whitespace";
  throw new CniError(INVALID_ENVIRONMENT, problem, `CNI_IFNAME is ${quoted(value)}: ${rule}`);
}

function validateEnvironment(verb: string): void {
  const missing: string[] = [];
  for (const name of requiredVariables(verb)) {
    const value = environment(name);
    if (value === "") missing.push(name);
    else validateVariable(name, value);
  }
  if (missing.length === 0) return;
  throw new CniError(INVALID_ENVIRONMENT, `required env variables [${missing.join(",")}] missing`, "");
}

function networkName(root: Field): string {
  const field = root.get("name");
  if (field.isPresent() && field.value.kind !== "string") throw undecodable("name is not a string", "put it in quotes");
  const name = field.isPresent() ? field.value.text : "";
  if (name === "") throw field.invalid("missing network name", 'give the network one, such as "cbr0"');
  if (!isIdentifier(name)) {
    throw field.invalid("invalid characters found in network name", `it is ${quoted(name)}: ${IDENTIFIER_RULE}`);
  }
  return name;
}

function configVersion(root: Field): string {
  const field = root.get("cniVersion");
  if (!field.isPresent()) return OLDEST_VERSION;
  if (field.value.kind === "string") return field.value.text === "" ? OLDEST_VERSION : field.value.text;
  const problem = "decoding version from network config: cniVersion is not a string";
  throw new CniError(DECODING_FAILURE, problem, 'write it in quotes, such as "1.0.0"');
}

export function netConfOf(json: Json, bytes: Buffer): NetConf {
  if (json.kind !== "object" && json.kind !== "null") throw undecodable(`it is a ${json.kind}`, "send a JSON object");
  const root = new Field("", json);
  if (root.get("plugins").value.kind === "list" && !root.get("type").isPresent()) {
    const remedy = 'it has "plugins" and no "type": give the file the ending .conflist, or pass one entry of the list';
    throw new CniError(INVALID_CONFIG, "the config is a plugin list (conflist), not one plugin's config", remedy);
  }
  return { name: networkName(root), version: configVersion(root), root, bytes };
}

export function readCall(verb: string): Call {
  validateEnvironment(verb);
  const input = readInput(verb);
  const conf = netConfOf(input.json, input.bytes);
  return {
    verb,
    conf,
    attachment: { network: conf.name, containerId: environment("CNI_CONTAINERID"), ifName: environment("CNI_IFNAME") },
    netns: environment("CNI_NETNS"),
    args: environment("CNI_ARGS"),
    pluginPath: environment("CNI_PATH").split(":"),
  };
}

/** Throws if CNI_NETNS is our own namespace, where ADD and DEL would rewire the host. */
export function refuseOwnNamespace(netns: string): void {
  const override = environment("CNI_NETNS_OVERRIDE");
  if (netns === "" || override === "1" || equalsIgnoringCase(override, "true") || !isOwnNamespace(netns)) return;
  const details = `CNI_NETNS is ${quoted(netns)}: pass the pod's namespace, or set CNI_NETNS_OVERRIDE=1`;
  throw new CniError(INVALID_NETNS, "plugin's netns and netns from CNI_NETNS should not be the same", details);
}

/** Writes a config that our code has built, and reads it back as the plugin that gets it would. */
export function asNetConf(json: Json): NetConf {
  const bytes = compactJsonBytes(json);
  return netConfOf(parseOwn(bytes), bytes);
}
