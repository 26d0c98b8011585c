// The versions of the CNI specification, and what each allows.
import { parseDecimal } from "../ip/digits.ts";
import { CniError, DECODING_FAILURE, INCOMPATIBLE_VERSION } from "./errors.ts";
import { quoted } from "./messages.ts";

export const SUPPORTED_VERSIONS: readonly string[] = ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"];
export const OLDEST_VERSION = "0.1.0";
export const NEWEST_VERSION = "1.1.0";

/** "legacy" has `ip4` and `ip6`; "versioned" has a list of `ips` that name their family; "current" drops the name. */
type ResultShape = "legacy" | "versioned" | "current";

export function resultShape(version: string): ResultShape {
  if (version === "0.1.0" || version === "0.2.0") return "legacy";
  return version.startsWith("0.") ? "versioned" : "current";
}

function sortKey(version: string): number {
  const parts = version.split(".");
  let value = 0;
  ["major", "minor", "micro"].forEach((name, position) => {
    const part = parts.length > 3 ? -1 : parseDecimal(parts[position] ?? "0");
    if (part < 0) {
      const problem = `failed to convert ${name} version part of ${quoted(version)}`;
      throw new CniError(DECODING_FAILURE, problem, `cniVersion: write a version such as "1.0.0"`);
    }
    value = value * 1000 + Math.min(part, 999);
  });
  return value;
}

export function requireVersionFor(verb: string, version: string): void {
  if (verb !== "ADD" && verb !== "DEL") {
    const since = verb === "CHECK" ? "0.4.0" : "1.1.0";
    if (sortKey(version) < sortKey(since)) {
      const remedy = `cniVersion is ${quoted(version)}, and ${verb} needs ${since} or later`;
      throw new CniError(INCOMPATIBLE_VERSION, `config version does not allow ${verb}`, remedy);
    }
    if (sortKey(version) > sortKey(NEWEST_VERSION)) {
      const remedy = `cniVersion is ${quoted(version)}, and the newest known is ${NEWEST_VERSION}`;
      throw new CniError(INCOMPATIBLE_VERSION, `plugin version does not allow ${verb}`, remedy);
    }
  }
  if (SUPPORTED_VERSIONS.includes(version)) return;
  const supported = SUPPORTED_VERSIONS.map((known) => quoted(known)).join(" ");
  const details = `config is ${quoted(version)}, plugin supports [${supported}]`;
  throw new CniError(INCOMPATIBLE_VERSION, "incompatible CNI versions", details);
}
