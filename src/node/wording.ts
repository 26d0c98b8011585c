// Small pieces of the tool's sentences.
import { isIdentifier } from "../cni/attachment.ts";
import { CniError } from "../cni/errors.ts";
import { asError } from "../sys/errno.ts";

const LIST_LIMIT = 5;

/** Unlike the plugin, the tool throws plain errors on purpose, so they are not called bugs. */
export function reasonOf(thrown: unknown): string {
  const error = asError(thrown);
  return error instanceof CniError && error.details !== "" ? `${error.message}; ${error.details}` : error.message;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** The first few, so that a busy node's evidence fits on a screen. */
export function someOf(items: readonly string[]): string {
  const shown = items.slice(0, LIST_LIMIT).join(", ");
  return items.length > LIST_LIMIT ? `${shown} and ${items.length - LIST_LIMIT} more` : shown;
}

/** For a command that the operator will paste into a shell. */
export function shellWord(text: string): string {
  const isPlain = text !== "" && isIdentifier(`x${text.split("/").join("")}`);
  return isPlain ? text : `'${text.split("'").join("'\\''")}'`;
}

/** Without repeats, in their first order. */
export function distinct(items: readonly string[]): string[] {
  return [...new Set<string>(items)];
}
