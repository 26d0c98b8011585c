// Ctrl-C and its kin, for a command that has to tidy up before it ends.
import { libc } from "#libc";
import { checked } from "./errno.ts";

// signal.h
const SIGHUP = 1;
const SIGINT = 2;
const SIGQUIT = 3;
const SIGTERM = 15;
const SET_SIZE = 128;

const REQUESTS_TO_END: readonly number[] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/**
 * From now on these signals wait for `throwIfInterrupted`. Programs that we start inherit that, so the Ctrl-C that a
 * terminal sends to all of us does not cut a plugin short either.
 */
export function deferInterruptions(): void {
  for (const signal of REQUESTS_TO_END) checked(libc.sighold(signal), "block a signal");
}

export function throwIfInterrupted(): void {
  const set = Buffer.alloc(SET_SIZE);
  checked(libc.sigpending(set), "look for signals");
  const pending = set.readUInt32LE(0);
  if (pending !== 0 && REQUESTS_TO_END.some((signal) => (pending & (1 << (signal - 1))) !== 0)) {
    throw new Error("interrupted");
  }
}
