// Checks that a runtime can load a config file. It is stricter than the plugin, which never sees what it refuses.
import { equalsIgnoringCase, type Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import { parseDns } from "../../cni/result-parse.ts";
import { SUPPORTED_VERSIONS } from "../../cni/versions.ts";
import { parseDecimal } from "../../ip/digits.ts";
import type { Json } from "../../json/value.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { shellWord } from "../../node/wording.ts";
import { type ConfigFile, LIST_ENDING, switchValue, typeOf } from "../../node/spec/conf-dir.ts";
import { isSymbolicLink } from "../../sys/files.ts";
import { hasInvalidCharacters } from "../../sys/outside-text.ts";

const BYTE_ORDER_MARK = "efbbbf";
const SWITCHES: readonly string[] = ["disableCheck", "disableGC", "loadOnlyInlinedPlugins"];

function unreadable(findings: Findings, file: ConfigFile, cause: string, fix: string): void {
  findings.problem("config-unreadable", `the runtime cannot load ${file.name}`, `${file.path}: ${cause}`, fix);
}

function renameCommand(file: ConfigFile, ending: string): string {
  const stem = file.path.split(".").slice(0, -1).join(".");
  return `mv ${shellWord(file.path)} ${shellWord(`${stem}${ending}`)}`;
}

/** Looks up a key as runtimes do: in exact letter case for a list, and in any for a single plugin. */
function topLevel(file: ConfigFile, key: string): Json | undefined {
  const field = file.root.peek(key);
  if (file.isList()) return file.root.value.member(key);
  return field.isPresent() ? field.value : undefined;
}

function howToAdd(file: ConfigFile, key: string, example: string): string {
  const typed = file.root.value.keys.find((name) => name !== key && equalsIgnoringCase(name, key));
  if (typed !== undefined) return `write ${quoted(typed)} as "${key}": here the letter case matters`;
  return `set "${key}": ${example} at the top level`;
}

function checkEnding(findings: Findings, file: ConfigFile): void {
  const endsAsList = file.name.endsWith(LIST_ENDING);
  if (file.isList() && !endsAsList) {
    findings.problem(
      "list-as-conf",
      `${file.name} is a plugin list, but its ending makes the runtime read it as one plugin`,
      `${file.path} ${isSymbolicLink(file.path) ? "links to a file that has" : "has"} "plugins" and no "type"`,
      renameCommand(file, LIST_ENDING),
    );
  } else if (!file.isList() && endsAsList) {
    const fix = typeOf(file.root) === "" ? howToAdd(file, "plugins", "[…]") : renameCommand(file, ".conf");
    unreadable(findings, file, 'it has no list of "plugins"', fix);
  }
}

/** Checks the keys that the runtime reads of every plugin, whatever its type. */
function checkEntry(findings: Findings, file: ConfigFile, entry: Field): void {
  if (typeOf(entry) === "") {
    unreadable(findings, file, `${entry.peek("type").path} is missing`, 'name the plugin, as in "type": "flannel"');
    return;
  }
  try {
    const capabilities = entry.get("capabilities");
    for (const name of capabilities.object().keys) capabilities.get(name).boolean();
    entry.get("ipam").get("type").string();
    parseDns(entry.get("dns"));
  } catch (error) {
    if (!(error instanceof CniError)) throw error;
    unreadable(findings, file, error.message, error.details);
  }
}

function checkRequiredKeys(findings: Findings, file: ConfigFile): void {
  const name = topLevel(file, "name");
  if (name === undefined || name.kind !== "string" || name.text === "") {
    unreadable(findings, file, 'the network has no "name"', howToAdd(file, "name", '"cbr0"'));
  } else if (hasInvalidCharacters(name.text)) {
    const fix = 'use letters, digits and _.-, as in "name": "cbr0"';
    unreadable(findings, file, '"name" has a NUL, or is not valid UTF-8', fix);
  }
  const inline = topLevel(file, "plugins");
  if (file.isList() && (inline === undefined ? file.continuations.length : inline.items.length) === 0) {
    unreadable(findings, file, 'it has no "plugins"', howToAdd(file, "plugins", '[{"type": "flannel"}]'));
  }
  if (!file.isList() && file.name.endsWith(LIST_ENDING) && !file.isDelegate()) return;
  const entries = file.entries();
  for (const entry of entries.slice(0, entries.length - file.continuations.length)) checkEntry(findings, file, entry);
}

function isVersion(item: Json): boolean {
  const numbers = (item.text.startsWith("v") ? item.text.slice(1) : item.text).split(".");
  return item.kind === "string" && numbers.length <= 3 && numbers.every((number) => parseDecimal(number) >= 0);
}

function checkListKeys(findings: Findings, list: ConfigFile): void {
  const versions = topLevel(list, "cniVersions");
  if (versions !== undefined && (versions.kind !== "list" || !versions.items.every((item) => isVersion(item)))) {
    const fix = 'write it as in "cniVersions": ["0.3.1", "1.0.0"]';
    unreadable(findings, list, "cniVersions is not a list of versions", fix);
  }
  for (const key of SWITCHES) {
    const value = topLevel(list, key);
    if (value === undefined || switchValue(value) !== undefined) continue;
    unreadable(findings, list, `${key} is neither true nor false`, `write "${key}": true, or leave it out`);
  }
}

function checkVersion(findings: Findings, file: ConfigFile): void {
  const version = topLevel(file, "cniVersion");
  if (version !== undefined && version.kind !== "string") {
    unreadable(findings, file, "cniVersion is not a string", 'write it in quotes, as in "cniVersion": "0.3.1"');
  } else if (topLevel(file, "cniVersions") !== undefined) {
    // The runtime picks one of several.
  } else if (version === undefined || version.text === "") {
    const evidence = `${file.path} is taken for version 0.1.0, which has no plugin chains, and which some runtimes refuse`;
    findings.warning(
      "no-cni-version",
      `${file.name} has no cniVersion`,
      evidence,
      howToAdd(file, "cniVersion", '"0.3.1"'),
    );
  } else if (!SUPPORTED_VERSIONS.includes(version.text)) {
    const evidence = `${file.path} has cniVersion ${quoted(version.text)}`;
    const fix = `use one of ${SUPPORTED_VERSIONS.join(", ")}`;
    findings.problem("config-invalid", "incompatible CNI versions", evidence, fix);
  }
}

/** Returns whether there is an object to look at. */
function checkSyntax(findings: Findings, file: ConfigFile): boolean {
  if (file.failure !== "" || file.root.value.kind !== "object") {
    const fix = `correct it, or take it away: ${disableCommand(file)}`;
    unreadable(findings, file, file.failure || "it is not a JSON object", fix);
    return false;
  }
  if (file.bytes.subarray(0, 3).toString("hex") === BYTE_ORDER_MARK) {
    const fix = `sed -i --follow-symlinks '1s/^\\xef\\xbb\\xbf//' ${shellWord(file.path)}`;
    unreadable(findings, file, "it starts with a byte-order mark, which runtimes take for invalid JSON", fix);
  }
  return true;
}

export function checkConfigFile(findings: Findings, file: ConfigFile): void {
  if (!checkSyntax(findings, file)) return;
  if (!file.isDelegate()) checkEnding(findings, file);
  checkRequiredKeys(findings, file);
  checkVersion(findings, file);
  if (file.isList()) checkListKeys(findings, file);
  for (const continuation of file.continuations) {
    if (checkSyntax(findings, continuation)) checkEntry(findings, continuation, continuation.root);
  }
}

/** Returns the command that hides a file from runtimes, and can be undone. */
export function disableCommand(file: ConfigFile): string {
  return `mv ${shellWord(file.path)} ${shellWord(`${file.path}.disabled`)}`;
}
