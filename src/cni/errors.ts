import { asError, SystemError } from "../sys/errno.ts";
import { writeStderr } from "../sys/process.ts";

// The codes of the CNI specification.
export const INCOMPATIBLE_VERSION = 1;
export const INVALID_ENVIRONMENT = 4;
export const IO_FAILURE = 5;
export const DECODING_FAILURE = 6;
export const INVALID_CONFIG = 7;
export const INVALID_NETNS = 8;
export const TRY_AGAIN_LATER = 11;
export const NOT_AVAILABLE = 50;

// From 100 up, codes are the plugin's own.
export const ALREADY_ATTACHED = 100;
export const CHECK_FAILED = 101;
export const INTERNAL = 999;

/** A failure as the runtime sees it. `message` keeps upstream's phrase; `details` gives the cause and the remedy. */
export class CniError extends Error {
  readonly cniCode: number;
  readonly details: string;

  constructor(cniCode: number, message: string, details: string) {
    super(message);
    this.cniCode = cniCode;
    this.details = details;
  }

  /** Message and details on one line, as runtimes show them. */
  text(): string {
    return this.details === "" ? this.message : `${this.message}; ${this.details}`;
  }
}

/** The error object of another plugin, which is passed up unchanged. */
export class DelegateError extends CniError {}

export function isFromDelegate(error: Error): boolean {
  return error instanceof DelegateError;
}

export function toCniError(thrown: unknown): CniError {
  const error = asError(thrown);
  if (error instanceof CniError) return error;
  if (error instanceof SystemError) return new CniError(IO_FAILURE, error.message, "");
  return new CniError(INTERNAL, error.message, "this is a bug in flannelette: please report it");
}

export function describeError(error: unknown): string {
  return toCniError(error).text();
}

/** Runs a step, and puts `context` in front of the message of its failure. */
export function explained<T>(context: string, step: () => T): T {
  try {
    return step();
  } catch (error) {
    if (error instanceof DelegateError) throw error;
    const failure = toCniError(error);
    throw new CniError(failure.cniCode, `${context}: ${failure.message}`, failure.details);
  }
}

/** For STATUS: runs a step whose failure means that no pod can be added. */
export function unavailableUnless<T>(step: () => T): T {
  try {
    return step();
  } catch (error) {
    const failure = toCniError(error);
    throw new CniError(NOT_AVAILABLE, failure.message, failure.details);
  }
}

/** Runs a step whose failure is worth a warning, and no more. */
export function bestEffort(what: string, step: () => void): void {
  try {
    step();
  } catch (error) {
    warn(`could not ${what}: ${describeError(error)}`);
  }
}

/** Runs every step although some fail, then throws the first failure. */
export function runAll(steps: readonly (() => void)[]): void {
  let first: CniError | undefined;
  for (const step of steps) {
    try {
      step();
    } catch (error) {
      first ??= toCniError(error);
    }
  }
  if (first !== undefined) throw first;
}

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
