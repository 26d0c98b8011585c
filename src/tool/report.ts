// Collects a command's output and prints it. Names from pods, files and the kernel may hold terminal escapes, so all
// output passes through `printable`.
import { parseOwn } from "../json/parse.ts";
import { type Json, jsonBoolean, jsonObject, jsonString } from "../json/value.ts";
import { indentedJson } from "../json/write.ts";
import { environment } from "../sys/outside-text.ts";
import { writeStderr, writeStdout } from "../sys/process.ts";
import type { ReportJson } from "./report-json.ts";

export const EXIT_FINE = 0;
export const EXIT_PROBLEM = 1;
export const EXIT_USAGE = 2;

export type Tone = "plain" | "good" | "warning" | "bad";

interface ReportLine {
  readonly text: string;
  readonly tone: Tone;
}

/** Whether the character is a control character, breaks a line, or changes the direction of text. */
function isUnsafe(code: number): boolean {
  if (code < 0x20 || (code >= 0x7f && code < 0xa0) || code === 0x200e || code === 0x200f) return true;
  return (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

/** Replaces unsafe characters by JSON escapes, so that a line of JSON keeps its meaning. */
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

function coloured(text: string, tone: Tone): string {
  if (tone === "plain") return text;
  return `\u001b[${tone === "good" ? 32 : tone === "warning" ? 33 : 31}m${text}\u001b[0m`;
}

function wantsColour(): boolean {
  return process.stdout.isTTY === true && environment("NO_COLOR") === "" && environment("TERM") !== "dumb";
}

/** Holds a command's output in both forms: as lines of text, and as the members of one JSON object. */
export class Report {
  isFine = true;
  readonly #members = new Map<string, Json>();
  #lines: ReportLine[] = [];

  say(text: string, tone: Tone = "plain"): void {
    this.#lines.push({ text, tone });
  }

  /** Adds a blank line, unless it would be the first line. */
  gap(): void {
    if (this.#lines.length > 0) this.say("");
  }

  /** Turns the lines so far into comments, for output that a program parses. */
  commentOut(): void {
    this.#lines = this.#lines.map((line): ReportLine => ({ text: `# ${line.text}`, tone: "plain" }));
  }

  /** Adds the rows with their columns aligned. `tones` has one entry for each row, or none. */
  sayTable(rows: readonly string[][], tones: readonly Tone[]): void {
    const cells = rows.map((row) => row.map((cell) => printable(cell)));
    const widths: number[] = [];
    for (const row of cells) {
      row.forEach((cell, column) => {
        if (column === widths.length) widths.push(0);
        widths[column] = Math.max(widths[column] ?? 0, cell.length);
      });
    }
    cells.forEach((row, position) => {
      const padded = row.map((cell, column) => cell.padEnd(widths[column] ?? 0));
      this.say(padded.join("  ").trimEnd(), tones[position] ?? "plain");
    });
  }

  /** Sets a JSON member to a copy of the value. Set a list again after it has grown. */
  set<Key extends keyof ReportJson>(key: Key, value: ReportJson[Key]): void {
    this.#members.set(key, parseOwn(Buffer.from(JSON.stringify(value))));
  }

  /** Prints the report, and returns whether stdout took it. `failure` is the error that ended the command, or "". */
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
    for (const [key, value] of this.#members) json.add(key, value);
    const jsonLines = indentedJson(json).split("\n");
    return writeStdout(jsonLines.map((line) => `${printable(line)}\n`).join(""));
  }
}
