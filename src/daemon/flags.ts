// The command line, read as Go's flag package reads it, with FLANNELD_* variables for the flags that are absent.
import { quoted } from "../cni/messages.ts";
import { parseDecimal } from "../ip/digits.ts";
import { environment } from "../sys/outside-text.ts";
import { logWarning } from "./log.ts";

/** A "list" flag may be given several times. Of any other, the last counts. */
export type FlagKind = "boolean" | "integer" | "string" | "list";

export interface Flag {
  readonly name: string;
  readonly kind: FlagKind;
  readonly fallback: string;
  readonly help: string;
}

const TRUE_WORDS: readonly string[] = ["1", "t", "T", "true", "TRUE", "True"];
const FALSE_WORDS: readonly string[] = ["0", "f", "F", "false", "FALSE", "False"];

/** Go takes a sign and the prefixes 0x, 0o and 0b, and reads a leading zero as octal. */
function parseGoInteger(text: string): number | undefined {
  const digits = text.startsWith("-") || text.startsWith("+") ? text.slice(1) : text;
  const hasPrefix = ["0x", "0o", "0b"].includes(digits.slice(0, 2).toLowerCase());
  const isPlain = parseDecimal(digits) >= 0;
  if (!hasPrefix && !isPlain) return undefined;
  const value = Number(isPlain && digits.startsWith("0") ? `0o${digits}` : digits);
  if (!Number.isSafeInteger(value)) return undefined;
  return text.startsWith("-") ? 0 - value : value;
}

/** Returns what a flag of this kind takes, if the value is not that. */
function unmetExpectation(kind: FlagKind, value: string): string {
  if (kind === "boolean" && !TRUE_WORDS.includes(value) && !FALSE_WORDS.includes(value)) return "true or false";
  return kind === "integer" && parseGoInteger(value) === undefined ? "a whole number" : "";
}

function variableOf(flag: Flag): string {
  return `FLANNELD_${flag.name.toUpperCase().split("-").join("_")}`;
}

interface Setting {
  readonly name: string;
  readonly value: string;
}

export class FlagValues {
  readonly #flags: readonly Flag[];
  readonly #settings: Setting[] = [];

  /** Throws for a flag that is unknown or has a wrong value. */
  constructor(flags: readonly Flag[], args: readonly string[]) {
    this.#flags = flags;
    const rest = args.slice();
    while (rest.length > 0 && this.#takeFlag(rest));
    // The words are not repeated, since one of them may be a password.
    if (rest.length > 0) {
      const place = `from word ${args.length - rest.length + 1} on`;
      logWarning(`the command line is ignored ${place}, which is no flag; a switch takes its value as --flag=false`);
    }
    for (const flag of flags) if (this.list(flag.name).length === 0) this.#takeVariable(flag);
  }

  /** Takes one flag, with its value, off the front of `rest`. Returns false at the end of the flags. */
  #takeFlag(rest: string[]): boolean {
    const word = rest[0] ?? "";
    if (!word.startsWith("-") || word === "-") return false;
    rest.shift();
    if (word === "--") return false;
    const spelling = word.slice(word.startsWith("--") ? 2 : 1);
    const equalsAt = spelling.indexOf("=");
    const name = equalsAt < 0 ? spelling : spelling.slice(0, equalsAt);
    const flag = this.#flags.find((known) => known.name === name);
    if (flag === undefined) throw new Error(`flag provided but not defined: -${name}; --help lists the flags`);

    const value = equalsAt >= 0 ? spelling.slice(equalsAt + 1) : flag.kind === "boolean" ? "true" : rest.shift();
    if (value === undefined) throw new Error(`flag needs an argument: -${name}`);
    const expected = unmetExpectation(flag.kind, value);
    if (expected !== "") throw new Error(`invalid value ${quoted(value)} for flag -${name}: give ${expected}`);
    this.#settings.push({ name, value });
    return true;
  }

  /** Upstream runs on with false or 0 for a wrong value, so a node that works under it must start here too. */
  #takeVariable(flag: Flag): void {
    const value = environment(variableOf(flag));
    if (value === "") return;
    const expected = unmetExpectation(flag.kind, value);
    const zero = flag.kind === "boolean" ? "false" : "0";
    if (expected !== "") logWarning(`${variableOf(flag)} is ${quoted(value)}, and counts as ${zero}: give ${expected}`);
    this.#settings.push({ name: flag.name, value: expected === "" ? value : zero });
  }

  list(name: string): string[] {
    return this.#settings.filter((setting) => setting.name === name).map((setting) => setting.value);
  }

  string(name: string): string {
    return this.list(name).pop() ?? this.#flags.find((flag) => flag.name === name)?.fallback ?? "";
  }

  boolean(name: string): boolean {
    return TRUE_WORDS.includes(this.string(name));
  }

  integer(name: string): number {
    return parseGoInteger(this.string(name)) ?? 0;
  }
}

export function describeFlags(flags: readonly Flag[]): string {
  const entries = flags.map((flag) => {
    const argument = flag.kind === "boolean" ? "" : flag.kind === "integer" ? " NUMBER" : " TEXT";
    return `  --${flag.name}${argument}\n      ${flag.help}${flag.fallback === "" ? "" : ` (default ${flag.fallback})`}\n`;
  });
  return entries.join("");
}
