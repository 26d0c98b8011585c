// Outside text on its way into a message, and warnings.
import { writeStderr } from "../sys/process.ts";

const EXCERPT_LIMIT = 200;
const LINE_LIMIT = 2000;

/** Outside text, short enough to stand in a message. */
export function excerpt(text: string): string {
  return text.length > EXCERPT_LIMIT ? `${text.slice(0, EXCERPT_LIMIT).toWellFormed()}...` : text;
}

export function quoted(text: string): string {
  return JSON.stringify(excerpt(text));
}

/** A message on its way to the pod's events or a log: one line, of bounded length. The remedy is at the end, and stays. */
export function printable(text: string): string {
  const half = LINE_LIMIT / 2;
  const short = text.length > LINE_LIMIT ? `${text.slice(0, half)} ... ${text.slice(-half)}`.toWellFormed() : text;
  let line = "";
  for (const character of short) {
    const code = character.charCodeAt(0);
    const isControl = code < 0x20 || (code >= 0x7f && code < 0xa0);
    line += isControl ? `\\x${Buffer.from([code]).toString("hex")}` : character;
  }
  return line;
}

export function warn(message: string): void {
  writeStderr(`flannelette: warning: ${printable(message)}\n`);
}
