// The errors that a plugin reports to the runtime.
import { asError, SystemError } from "../sys/errno.ts";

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
const INTERNAL = 999;

/** `message` keeps upstream's phrase; `details` gives the cause and the remedy. */
export class CniError extends Error {
  readonly cniCode: number;
  readonly details: string;

  constructor(cniCode: number, message: string, details: string) {
    super(message);
    this.cniCode = cniCode;
    this.details = details;
  }

  /** Joins message and details as runtimes do. */
  text(): string {
    return this.details === "" ? this.message : `${this.message}; ${this.details}`;
  }
}

/** A DelegateError is another plugin's error, and is passed up unchanged. */
export class DelegateError extends CniError {}

export function toCniError(thrown: unknown): CniError {
  const error = asError(thrown);
  if (error instanceof CniError) return error;
  if (error instanceof SystemError) return new CniError(IO_FAILURE, error.message, "");
  return new CniError(INTERNAL, error.message, "this is a bug in flannelette: please report it");
}

export function describeError(error: unknown): string {
  return toCniError(error).text();
}
