// Warnings, and the quoting of outside text in messages.
import { writeStderr } from "../sys/process.ts";

const MAX_EXCERPT_LENGTH = 200;
const MAX_LINE_LENGTH = 2000;

export function excerpt(text: string): string {
  return text.length > MAX_EXCERPT_LENGTH ? `${text.slice(0, MAX_EXCERPT_LENGTH).toWellFormed()}...` : text;
}

export function quoted(text: string): string {
  return JSON.stringify(excerpt(text));
}

/** Makes a message one line of bounded length. The middle is cut, because the remedy is at the end. */
export function printable(text: string): string {
  const half = MAX_LINE_LENGTH / 2;
  const short = text.length > MAX_LINE_LENGTH ? `${text.slice(0, half)} ... ${text.slice(-half)}`.toWellFormed() : text;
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
