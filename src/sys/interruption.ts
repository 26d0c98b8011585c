// Deferring Ctrl-C and similar signals, for a command that must clean up before it exits.
import { libc } from "#libc";
import { checked } from "./errno.ts";

// signal.h
const SIGHUP = 1;
const SIGINT = 2;
const SIGQUIT = 3;
const SIGTERM = 15;
const SET_SIZE = 128;

const END_SIGNALS: readonly number[] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM];

/**
 * Blocks the signals, so that they take effect only in `throwIfInterrupted`. Child processes inherit the mask, so a
 * terminal's Ctrl-C does not cut a plugin short either.
 */
export function deferInterruptions(): void {
  for (const signal of END_SIGNALS) checked(libc.sighold(signal), "block a signal");
}

export function throwIfInterrupted(): void {
  const set = Buffer.alloc(SET_SIZE);
  checked(libc.sigpending(set), "look for signals");
  const pending = set.readUInt32LE(0);
  if (pending !== 0 && END_SIGNALS.some((signal) => (pending & (1 << (signal - 1))) !== 0)) {
    throw new Error("interrupted");
  }
}
