// What a command has to say, and the one place that prints it. Names come from pods, files and the kernel, so nothing
// reaches the terminal without passing through `printable`.
import { type Json, JSON_NULL, jsonBoolean, jsonObject, jsonString } from "../json/value.ts";
import { indentedJson } from "../json/write.ts";
import { environment } from "../sys/outside-text.ts";
import { writeStderr, writeStdout } from "../sys/process.ts";

export const EXIT_FINE = 0;
export const EXIT_PROBLEM = 1;
export const EXIT_USAGE = 2;

export type Tone = "plain" | "good" | "warning" | "bad";

interface Line {
  readonly text: string;
  readonly tone: Tone;
}

/** Control characters, and those that break a line or turn its direction. */
function isUnsafe(code: number): boolean {
  if (code < 0x20 || (code >= 0x7f && code < 0xa0) || code === 0x200e || code === 0x200f) return true;
  return (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/** The escapes are JSON's, so a line of JSON keeps its meaning. */
export function printable(text: string): string {
  const pieces: string[] = [];
  let start = 0;
  for (let i = 0; i < text.length; i++) {
    const code = text.charCodeAt(i);
    if (!isUnsafe(code)) continue;
    pieces.push(text.slice(start, i), `\\u${Buffer.from([code >> 8, code & 0xff]).toString("hex")}`);
    start = i + 1;
  }
  return pieces.join("") + text.slice(start);
}

function printableLines(text: string): string {
  const lines = text.split("\n").map((line) => printable(line));
  return lines.join("\n");
}

function coloured(text: string, tone: Tone): string {
  if (tone === "plain") return text;
  return `\u001b[${tone === "good" ? 32 : tone === "warning" ? 33 : 31}m${text}\u001b[0m`;
}

function wantsColour(): boolean {
  return process.stdout.isTTY === true && environment("NO_COLOR") === "" && environment("TERM") !== "dumb";
}

/** The same outcome twice: as lines for a person, and as the members of one JSON object. */
export class Report {
  isFine = true;
  readonly #members = jsonObject();
  #lines: Line[] = [];

  say(text: string, tone: Tone = "plain"): void {
    this.#lines.push({ text, tone });
  }

  /** A blank line, unless it would be the first. */
  gap(): void {
    if (this.#lines.length > 0) this.say("");
  }

  /** Turns what has been said so far into comments, for an output that programs read. */
  commentOut(): void {
    this.#lines = this.#lines.map((line): Line => ({ text: `# ${line.text}`, tone: "plain" }));
  }

  set(key: string, value: Json): void {
    this.#members.add(key, value);
  }

  /** `failure` is what cut the command short, or "". Returns false if the report could not be delivered. */
  print(asJson: boolean, failure: string): boolean {
    if (!asJson) {
      const colour = wantsColour();
      const lines = this.#lines.map((line) => `${coloured(printable(line.text), colour ? line.tone : "plain")}\n`);
      const delivered = writeStdout(lines.join(""));
      if (failure !== "") writeStderr(`error: ${printable(failure)}\n`);
      return delivered;
    }
    const json = jsonObject().add("ok", jsonBoolean(this.isFine && failure === ""));
    if (failure !== "") json.add("error", jsonString(failure));
    this.#members.forEachMember((key, value) => void json.add(key, value));
    return writeStdout(`${printableLines(indentedJson(json))}\n`);
  }
}

export function stringOrNull(text: string): Json {
  return text === "" ? JSON_NULL : jsonString(text);
}

function alignedRow(cells: readonly string[], widths: readonly number[]): string {
  const padded = cells.map((cell, column) => cell.padEnd(widths[column] ?? 0));
  return padded.join("  ").trimEnd();
}

/** Rows of cells as lines, with the columns aligned. */
export function tabulate(rows: readonly string[][]): string[] {
  const cells = rows.map((row) => row.map((cell) => printable(cell)));
  const widths: number[] = [];
  for (const row of cells) {
    row.forEach((cell, column) => {
      if (column === widths.length) widths.push(0);
      widths[column] = Math.max(widths[column] ?? 0, cell.length);
    });
  }
  return cells.map((row) => alignedRow(row, widths));
}
