// The pod's sysctls: the administrator's allowlist, and writing and reading them inside the pod's namespace.
import type { SysctlValue } from "../../attachments/tuning/records.ts";
import { CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import { excerpt, quoted } from "../../cni/messages.ts";
import { matchesGoPattern } from "../../config/go-pattern.ts";
import type { SysctlSetting } from "../../config/tuning.ts";
import { EACCES, EINVAL, EISDIR, EPERM, SystemError } from "../../sys/errno.ts";
import { meansAbsence, openFile } from "../../sys/file.ts";
import { readText, readTextIfPresent } from "../../sys/files.ts";
import { trimmedLines } from "../../sys/hand-edited-text.ts";

const ALLOWLIST = "/etc/cni/tuning/allowlist.conf";
const MAX_TEXT_BYTES = 1024 * 1024;

/** Throws unless each name, as it is written, matches a line of the allowlist. Without that file, all are allowed. */
export function requireAllowed(settings: readonly SysctlSetting[]): void {
  const text = settings.length === 0 ? undefined : readTextIfPresent(ALLOWLIST, MAX_TEXT_BYTES);
  if (text === undefined) return;
  const patterns = trimmedLines(text).filter((line) => line !== "");
  for (const { key, field } of settings) {
    const isAllowed = patterns.some((pattern) => {
      const matches = matchesGoPattern(pattern, key);
      if (matches !== undefined) return matches;
      throw new CniError(
        INVALID_CONFIG,
        `error parsing regexp ${quoted(pattern)}`,
        `correct that line of ${ALLOWLIST}`,
      );
    });
    if (isAllowed) continue;
    const problem = `Sysctl ${excerpt(key)} is not allowed. Only the following sysctls are allowed: [${patterns.join(" ")}]`;
    throw field.invalid(problem, `remove it, or add a line for it to ${ALLOWLIST}`);
  }
}

export function sysctlFile(path: string): string {
  return `/proc/sys/net/${path}`;
}

/** Puts one space between the values. The kernel prints tabs. */
export function normalised(value: string): string {
  const spaced = value.split("\t").join(" ").split("\n").join(" ");
  return spaced
    .split(" ")
    .filter((word) => word !== "")
    .join(" ");
}

/** Returns undefined for a sysctl that cannot be read, such as one that only triggers an action. */
export function currentValue(path: string): string | undefined {
  try {
    return normalised(readText(sysctlFile(path), MAX_TEXT_BYTES));
  } catch (error) {
    if (error instanceof SystemError) return undefined;
    throw error;
  }
}

function write(path: string, value: string): void {
  using file = openFile(sysctlFile(path), "write");
  file.writeAt(Buffer.from(value), 0);
}

/** Runs a step on a sysctl, and names the option if the kernel refuses it. */
function naming(setting: SysctlSetting, step: () => void): void {
  try {
    step();
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    const { errno, message } = error;
    if (errno === EINVAL)
      throw setting.field.invalid(message, `the kernel refuses ${quoted(setting.value)}: give another value`);
    if (!meansAbsence(errno) && ![EACCES, EPERM, EISDIR].includes(errno)) throw error;
    throw setting.field.invalid(message, "a pod has no such sysctl to set: check its name, or set it on the host");
  }
}

/** Throws unless each sysctl can be written, and returns the values that can be read. Call it inside the pod. */
export function readWritable(settings: readonly SysctlSetting[]): SysctlValue[] {
  for (const setting of settings) naming(setting, () => openFile(sysctlFile(setting.path), "write").close());
  return readValues(settings);
}

export function readValues(settings: readonly SysctlSetting[]): SysctlValue[] {
  const values: SysctlValue[] = [];
  for (const { path } of settings) {
    const value = currentValue(path);
    if (value !== undefined) values.push({ path, value });
  }
  return values;
}

export function writeSysctls(settings: readonly SysctlSetting[]): void {
  for (const setting of settings) naming(setting, () => write(setting.path, setting.value));
}

/** Writes back the values that have changed. A line break alone empties a list. */
export function restoreSysctls(values: readonly SysctlValue[]): void {
  for (const { path, value } of values) {
    if (currentValue(path) !== value) write(path, `${value}\n`);
  }
}
