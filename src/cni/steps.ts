// Ways to run the steps of a verb, and what becomes of their failures.
import { CniError, DelegateError, describeError, NOT_AVAILABLE, toCniError } from "./errors.ts";
import { warn } from "./messages.ts";

/** Runs a step, and puts `context` in front of the message of its failure. */
export function withContext<T>(context: string, step: () => T): T {
  try {
    return step();
  } catch (error) {
    if (error instanceof DelegateError) throw error;
    const failure = toCniError(error);
    throw new CniError(failure.cniCode, `${context}: ${failure.message}`, failure.details);
  }
}

/** Runs a step of STATUS whose failure means that no pod can be added. */
export function asNotAvailable<T>(step: () => T): T {
  try {
    return step();
  } catch (error) {
    const failure = toCniError(error);
    throw new CniError(NOT_AVAILABLE, failure.message, failure.details);
  }
}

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
