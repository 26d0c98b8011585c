// Running another plugin.
import { parseObjectIfWhole } from "../json/parse.ts";
import { exportVariable } from "../sys/outside-text.ts";
import { sleep } from "../sys/poll.ts";
import { findProgram, runWithInput, writeStderr } from "../sys/process.ts";
import type { ProgramResult } from "../sys/spawn-api.ts";
import type { Call } from "./call.ts";
import { Field } from "./config-field.ts";
import { CniError, DECODING_FAILURE, DelegateError, describeError, INVALID_CONFIG, IO_FAILURE } from "./errors.ts";
import { quoted } from "./messages.ts";
import { parseResult } from "./result-parse.ts";
import type { Result } from "./result.ts";
import { asNotAvailable } from "./steps.ts";
import { validAttachments } from "./valid-attachments.ts";

/** kubelet gives up on the runtime after two minutes. */
const DELEGATE_TIMEOUT_MS = 120000;

/** A plugin cannot be started while an installer is writing it, and no event tells when that ends. */
const START_ATTEMPTS = 6;
const START_PAUSE_MS = 1000;

/** `field` is the option that names the plugin, for errors. */
export function findPlugin(type: string, pluginPath: readonly string[], field: string = "type"): string {
  if (type === "") throw new CniError(INVALID_CONFIG, "no plugin name provided", `${field}: name the plugin to run`);
  const remedy = `${field}: give a file name in CNI_PATH, not a path`;
  if (type.includes("/")) throw new CniError(INVALID_CONFIG, `invalid plugin name: ${type}`, remedy);
  const path = findProgram(type, pluginPath);
  if (path !== undefined) return path;
  const problem = `failed to find plugin ${quoted(type)} in path [${pluginPath.join(" ")}]`;
  throw new CniError(INVALID_CONFIG, problem, `install it there, or correct ${field} in the config`);
}

/** scriptc reports ETXTBSY as EUNKNOWN. */
function isBeingWritten(outcome: ProgramResult): boolean {
  return !outcome.started && (outcome.failure.endsWith("ETXTBSY") || outcome.failure.endsWith("EUNKNOWN"));
}

function failureOf(type: string, outcome: ProgramResult): CniError {
  const reply = parseObjectIfWhole(Buffer.from(outcome.stdout));
  if (reply !== undefined) {
    const root = new Field("", reply);
    const code = root.peek("code").value;
    const number = code.kind === "number" ? Number(code.text) : 0;
    const message = root.peek("msg").value;
    const details = root.peek("details").value;
    if (Number.isInteger(number) && number > 0 && message.kind === "string") {
      return new DelegateError(number, message.text, details.kind === "string" ? details.text : "");
    }
  }
  const ending = outcome.failure === "" ? `exit status ${outcome.status}` : outcome.failure;
  const output = `${outcome.stdout}${outcome.stderr}`.trim();
  const printed = output === "" ? "it printed nothing" : `it printed ${quoted(output)}`;
  const details = outcome.timedOut ? "it, or a process that it left holding its output, did not end" : printed;
  return new CniError(IO_FAILURE, `netplugin failed: ${quoted(type)}: ${ending}`, details);
}

/** Runs the plugin `type` on the call's config, and returns what it printed. */
export function runPlugin(type: string, verb: string, call: Call): string {
  const path = findPlugin(type, call.pluginPath);
  exportVariable("CNI_COMMAND", verb);
  exportVariable("CNI_CONTAINERID", call.attachment.containerId);
  exportVariable("CNI_IFNAME", call.attachment.ifName);
  exportVariable("CNI_NETNS", call.netns);
  exportVariable("CNI_PATH", call.pluginPath.join(":"));
  let outcome = runWithInput(path, call.conf.bytes, DELEGATE_TIMEOUT_MS);
  for (let attempt = 1; attempt < START_ATTEMPTS && isBeingWritten(outcome); attempt++) {
    sleep(START_PAUSE_MS);
    outcome = runWithInput(path, call.conf.bytes, DELEGATE_TIMEOUT_MS);
  }
  writeStderr(outcome.stderr);
  if (outcome.status !== 0) throw failureOf(type, outcome);
  return outcome.stdout;
}

/** Passes STATUS on to a plugin. A missing plugin makes the network unavailable. */
export function forwardStatus(type: string, call: Call): void {
  asNotAvailable(() => findPlugin(type, call.pluginPath));
  runPlugin(type, "STATUS", call);
}

export function parsePluginResult(type: string, output: string, call: Call): Result {
  const problem = `netplugin failed: ${quoted(type)} printed no usable result`;
  const json = parseObjectIfWhole(Buffer.from(output));
  if (json === undefined) throw new CniError(DECODING_FAILURE, problem, `it printed ${quoted(output)}`);
  try {
    return parseResult(new Field("result", json), call.conf.version);
  } catch (error) {
    throw new CniError(DECODING_FAILURE, problem, describeError(error));
  }
}

/** Passes GC on only if it has a list. Another plugin may take no list for an empty one, and remove every pod. */
export function forwardGc(type: string, call: Call): void {
  if (validAttachments(call.conf) !== undefined) runPlugin(type, "GC", call);
}
