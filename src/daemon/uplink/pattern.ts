// The patterns of --iface-regex.
import { quoted } from "../../cni/messages.ts";
import { matchesGoPattern } from "../../config/go-pattern.ts";

/** Whether the pattern matches anywhere in the text. Throws if it is no pattern. */
export function matchesPattern(pattern: string, text: string): boolean {
  const matches = matchesGoPattern(pattern, text);
  if (matches !== undefined) return matches;
  throw new Error(`--iface-regex is ${quoted(pattern)}: give a regular expression, such as ^eth[0-9]+$`);
}
