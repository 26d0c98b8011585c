// What `#spawn` offers: spawn.native.ts in the scriptc build, spawn.node.ts in the Node build.

export interface ProgramResult {
  /** The exit status, or -1 if the program did not exit by itself. */
  readonly status: number;
  /** Why the program did not exit by itself: it could not be started, timed out or was killed. Otherwise "". */
  readonly failure: string;
  readonly started: boolean;
  readonly timedOut: boolean;
  readonly stdout: string;
  readonly stderr: string;
}

export const MAX_OUTPUT_BYTES = 256 * 1024 * 1024;

export function timeoutResult(timeoutMs: number): ProgramResult {
  const failure = `timed out after ${timeoutMs / 1000} s`;
  return { status: -1, failure, started: true, timedOut: true, stdout: "", stderr: "" };
}
