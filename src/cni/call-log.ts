// The optional `logFile` has a line of JSON for each call, with the keys that `logCall` writes.
import { type Json, jsonNumber, jsonObject, jsonString, jsonStrings } from "../json/value.ts";
import { compactJson } from "../json/write.ts";
import { messageOf } from "../sys/errno.ts";
import type { File } from "../sys/file.ts";
import { openWithDirectories, rename, statusIfPresent } from "../sys/files.ts";
import { podName } from "./args.ts";
import type { Call } from "./call.ts";
import type { CniError } from "./errors.ts";
import { warn } from "./messages.ts";

/** A log of this size moves to `<logFile>.1`, replacing the one before. */
const MAX_LOG_BYTES = 1024 * 1024;
const MAX_TEXT_LENGTH = 2000;

function text(value: string): Json {
  return jsonString(value.slice(0, MAX_TEXT_LENGTH).toWellFormed());
}

/** Renames the log, unless another call holds its lock or has renamed it already. Never waits. */
function rotate(file: File, inode: number): void {
  if (file.lock(0) && statusIfPresent(file.path)?.inode === inode) rename(file.path, `${file.path}.1`);
}

function append(path: string, line: Buffer, mayRotate: boolean): void {
  using file = openWithDirectories(path, "append", 0o600, 0o755);
  const status = file.status();
  if (!status.isRegular) throw new Error("it is not a regular file");
  if (mayRotate && status.size + line.length > MAX_LOG_BYTES) {
    rotate(file, status.inode);
    append(path, line, false);
  } else {
    file.writeAt(line, status.size);
  }
}

/** Appends the call to the log. A failed write is only a warning, since it must not fail a pod. */
export function logCall(
  verb: string,
  call: Call,
  addresses: readonly string[],
  startedAt: number,
  failure: CniError | undefined,
): void {
  const path = call.conf.root.peek("logFile").stringOr("");
  if (path === "") return;
  const entry = jsonObject()
    .add("time", text(new Date().toISOString()))
    .add("verb", text(verb))
    .add("network", text(call.conf.name))
    .add("container", text(call.attachment.containerId))
    .add("interface", text(call.attachment.ifName))
    .add("pod", text(podName(call.args)))
    .add("addresses", jsonStrings(addresses))
    .add("durationMs", jsonNumber(Math.round((performance.now() - startedAt) * 100) / 100));
  if (failure !== undefined) entry.add("error", text(failure.text())).add("code", jsonNumber(failure.cniCode));
  try {
    append(path, Buffer.from(`${compactJson(entry)}\n`), true);
  } catch (error) {
    warn(`cannot write logFile ${path}: ${messageOf(error)}`);
  }
}
