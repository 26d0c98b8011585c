// Small pieces of the tool's sentences.
import { isIdentifier } from "../cni/attachment.ts";
import { CniError } from "../cni/errors.ts";
import { asError } from "../sys/errno.ts";

const MAX_LISTED_ITEMS = 5;

/** Returns an error's text. Unlike the plugin, the tool throws plain errors on purpose, so none is called a bug. */
export function reasonOf(thrown: unknown): string {
  const error = asError(thrown);
  return error instanceof CniError && error.details !== "" ? `${error.message}; ${error.details}` : error.message;
}

export function counted(count: number, noun: string): string {
  return `${count} ${noun}${count === 1 ? "" : "s"}`;
}

/** Lists the first few items, so that a busy node's evidence fits on a screen. */
export function someOf(items: readonly string[]): string {
  const shown = items.slice(0, MAX_LISTED_ITEMS).join(", ");
  return items.length > MAX_LISTED_ITEMS ? `${shown} and ${items.length - MAX_LISTED_ITEMS} more` : shown;
}

/** Quotes a word for a command that the operator will paste into a shell. */
export function shellWord(text: string): string {
  const isPlain = text !== "" && isIdentifier(`x${text.split("/").join("")}`);
  return isPlain ? text : `'${text.split("'").join("'\\''")}'`;
}

export function distinct(items: readonly string[]): string[] {
  return [...new Set<string>(items)];
}

export function distinctNonEmpty(items: readonly string[]): string[] {
  return distinct(items).filter((item) => item !== "");
}
