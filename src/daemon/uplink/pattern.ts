// The patterns of --iface-regex. They are written for Go, and run by JavaScript's engine for regular expressions, which
// reads the same syntax apart from the few spellings that are translated here.
import { quoted } from "../../cni/messages.ts";

const IGNORE_CASE = "(?i)";

const TRANSLATIONS: readonly (readonly string[])[] = [
  ["[:digit:]", "0-9"],
  ["[:xdigit:]", "0-9A-Fa-f"],
  ["[:alpha:]", "A-Za-z"],
  ["[:alnum:]", "0-9A-Za-z"],
  ["[:lower:]", "a-z"],
  ["[:upper:]", "A-Z"],
  ["[:word:]", "0-9A-Za-z_"],
  ["(?P<", "(?<"],
  ["\\A", "^"],
  ["\\z", "$"],
];

/** Whether the pattern matches anywhere in the text. Throws if it is no pattern. */
export function matchesPattern(pattern: string, text: string): boolean {
  const ignoresCase = pattern.startsWith(IGNORE_CASE);
  let source = ignoresCase ? pattern.slice(IGNORE_CASE.length) : pattern;
  for (const pair of TRANSLATIONS) source = source.split(pair[0] ?? "").join(pair[1] ?? "");
  try {
    // eslint-disable-next-line no-restricted-syntax -- The operator gives the pattern, and no group is read.
    return new RegExp(source, ignoresCase ? "i" : "").test(text);
  } catch {
    throw new Error(`--iface-regex is ${quoted(pattern)}: give a regular expression, such as ^eth[0-9]+$`);
  }
}
