// CNI_ARGS: KEY=VALUE pairs between semicolons, with no trimming or quoting.
import { equalsIgnoringCase } from "./config-field.ts";
import { CniError, INVALID_ENVIRONMENT } from "./errors.ts";
import { quoted } from "./messages.ts";

/** Returns the key's last value, or "". */
export function argument(args: string, key: string): string {
  const pairs = `;${args};`;
  const marker = `;${key}=`;
  let start = -1;
  for (let found = pairs.indexOf(marker); found >= 0; found = pairs.indexOf(marker, start))
    start = found + marker.length;
  return start < 0 ? "" : pairs.slice(start, pairs.indexOf(";", start));
}

export function argumentError(problem: string, remedy: string): CniError {
  return new CniError(INVALID_ENVIRONMENT, `ARGS: ${problem}`, `CNI_ARGS: ${remedy}`);
}

function parseIgnoreUnknown(pair: string, value: string): boolean {
  if (value === "1" || equalsIgnoringCase(value, "true")) return true;
  if (value === "0" || equalsIgnoringCase(value, "false")) return false;
  throw argumentError(`error parsing value of pair ${quoted(pair)}: not a boolean`, "use 1, true, 0 or false");
}

export function validateArguments(args: string, knownKeys: readonly string[]): void {
  if (args === "") return;
  const unknown: string[] = [];
  let ignoreUnknown = false;
  for (const pair of args.split(";")) {
    const parts = pair.split("=");
    if (parts.length !== 2) throw argumentError(`invalid pair ${quoted(pair)}`, "write KEY=VALUE;KEY=VALUE");
    const key = parts[0] ?? "";
    if (key === "IgnoreUnknown") ignoreUnknown = parseIgnoreUnknown(pair, parts[1] ?? "");
    else if (!knownKeys.includes(key)) unknown.push(pair);
  }
  if (unknown.length === 0 || ignoreUnknown) return;
  const pairs = unknown.map((pair) => quoted(pair)).join(" ");
  throw argumentError(`unknown args [${pairs}]`, "remove them, or add IgnoreUnknown=1");
}

/** Names end up in files, so they are cut to the length that Kubernetes allows. */
const MAX_NAME_LENGTH = 253;

/** Returns "namespace/name" under Kubernetes, "name" under podman, and otherwise "". */
export function podName(args: string): string {
  const namespace = argument(args, "K8S_POD_NAMESPACE").slice(0, MAX_NAME_LENGTH).toWellFormed();
  const name = argument(args, "K8S_POD_NAME").slice(0, MAX_NAME_LENGTH).toWellFormed();
  return namespace === "" || name === "" ? `${namespace}${name}` : `${namespace}/${name}`;
}
