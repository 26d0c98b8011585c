// One run of a plugin, from the environment to the exit status. Nothing else writes to stdout.
import { type Json, jsonNumber, jsonObject, jsonString } from "../json/value.ts";
import { indentedJson } from "../json/write.ts";
import { NAME_MAX } from "../sys/files.ts";
import { environment } from "../sys/outside-text.ts";
import { writeStderr, writeStdout } from "../sys/process.ts";
import { logCall } from "./call-log.ts";
import { type Call, readCall, refuseOwnNamespace } from "./call.ts";
import { CniError, DelegateError, INVALID_ENVIRONMENT, toCniError } from "./errors.ts";
import { printable } from "./messages.ts";
import { resultText } from "./result-print.ts";
import type { Result } from "./result.ts";
import { NEWEST_VERSION, requireVersionFor, SUPPORTED_VERSIONS } from "./versions.ts";

export interface Plugin {
  /** The plugin prints this line when it is run by hand. */
  readonly about: string;
  readonly add: (call: Call) => Result;
  /** Returns the freed addresses, for the log. */
  readonly del: (call: Call) => string[];
  readonly check: (call: Call) => void;
  readonly gc: (call: Call) => void;
  readonly status: (call: Call) => void;
}

interface Reply {
  readonly output: string;
  readonly addresses: readonly string[];
}

const VERBS: readonly string[] = ["ADD", "DEL", "CHECK", "GC", "STATUS"];

function dispatch(plugin: Plugin, verb: string, call: Call): Reply {
  if (!VERBS.includes(verb)) {
    const remedy = `use ${VERBS.join(", ")} or VERSION`;
    throw new CniError(INVALID_ENVIRONMENT, `unknown CNI_COMMAND: ${verb}`, remedy);
  }
  requireVersionFor(verb, call.conf.version);
  if (call.conf.name.length > NAME_MAX) {
    // No ADD has got past this point, so DEL has nothing to do.
    if (verb === "DEL") return { output: "", addresses: [] };
    throw call.conf.root.get("name").invalid("network name is too long", `use at most ${NAME_MAX} characters`);
  }
  if (verb === "ADD" || verb === "DEL") refuseOwnNamespace(call.netns);
  if (verb === "ADD") {
    call.conf.root.get("logFile").string();
    const result = plugin.add(call);
    return { output: resultText(result), addresses: result.ips.map((ip) => ip.address.address.text) };
  }
  if (verb === "DEL") return { output: "", addresses: plugin.del(call) };
  if (verb === "CHECK") plugin.check(call);
  else if (verb === "GC") plugin.gc(call);
  else plugin.status(call);
  return { output: "", addresses: [] };
}

/** Rewords two phrases that make containerd count a failed DEL as done, and never try again. */
function retryable(text: string): string {
  return text.split("no such file or directory").join("ENOENT").split("not found").join("missing");
}

function errorJson(verb: string, version: string, failure: CniError): Json {
  const isFromDelegate = failure instanceof DelegateError;
  const worded = (text: string): string => {
    if (isFromDelegate) return text;
    return printable(verb === "DEL" ? retryable(text) : text);
  };
  const json = jsonObject();
  if (SUPPORTED_VERSIONS.includes(version)) json.add("cniVersion", jsonString(version));
  json.add("code", jsonNumber(failure.cniCode));
  json.add("msg", jsonString(worded(failure.message)));
  if (failure.details !== "") json.add("details", jsonString(worded(failure.details)));
  return json;
}

/** Returns the exit status. */
export function serve(plugin: Plugin): number {
  const startedAt = performance.now();
  const verb = environment("CNI_COMMAND");
  if (verb === "") {
    writeStderr(`${plugin.about}\nCNI protocol versions supported: ${SUPPORTED_VERSIONS.join(", ")}\n`);
    return 0;
  }
  if (verb === "VERSION") {
    const reply = JSON.stringify({ cniVersion: NEWEST_VERSION, supportedVersions: SUPPORTED_VERSIONS });
    return writeStdout(`${reply}\n`) ? 0 : 1;
  }

  let call: Call | undefined;
  try {
    const received = readCall(verb);
    call = received;
    const reply = dispatch(plugin, verb, received);
    logCall(verb, received, reply.addresses, startedAt, undefined);
    return writeStdout(reply.output) ? 0 : 1;
  } catch (error) {
    const failure = toCniError(error);
    if (call !== undefined) logCall(verb, call, [], startedAt, failure);
    writeStdout(indentedJson(errorJson(verb, call?.conf.version ?? "", failure)));
    return 1;
  }
}
