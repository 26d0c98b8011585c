// Taking back the steps of an ADD that fails.
import { describeError } from "./errors.ts";
import { warn } from "./messages.ts";
import type { Result } from "./result.ts";

/**
 * Steps are undone in this order, which is DEL's and not the reverse of ADD's. An address must not be free while a link
 * still answers for it, and the saved config must outlast everything that a DEL would need it for.
 */
type UndoPhase = "pod" | "addresses" | "saved config";

interface UndoStep {
  readonly phase: UndoPhase;
  readonly run: () => void;
}

export class Undo {
  #steps: UndoStep[] = [];

  add(phase: UndoPhase, run: () => void): void {
    this.#steps.push({ phase, run });
  }

  /** Drops the steps so far, for an ADD that cannot safely undo itself. The runtime's DEL then has the work to do. */
  leaveToDel(): void {
    this.#steps = [];
  }

  /** Undoes the steps, and stops at the first failure, so that the runtime's DEL still finds the later state. */
  run(): void {
    const phases: UndoPhase[] = ["pod", "addresses", "saved config"];
    try {
      for (const phase of phases) {
        for (const step of this.#steps) {
          if (step.phase === phase) step.run();
        }
      }
    } catch (error) {
      warn(`could not undo the failed ADD, so it needs a DEL: ${describeError(error)}`);
    }
  }
}

/** Runs `work`, which notes how to undo each of its steps. If it throws, those steps are undone first. */
export function allOrNothing(work: (undo: Undo) => Result): Result {
  const undo = new Undo();
  try {
    return work(undo);
  } catch (error) {
    undo.run();
    throw error;
  }
}
