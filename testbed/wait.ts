const POLL_MS = 5;
const sleeper = new Int32Array(new SharedArrayBuffer(4));

/** Blocks until `ready` holds. The bound is generous because it only ever ends a run that has already failed. */
export function waitUntil(what: string, ready: () => boolean, timeoutMs = 30_000): void {
  const deadline = performance.now() + timeoutMs;
  while (!ready()) {
    if (performance.now() > deadline) throw new Error(`timed out waiting until ${what}`);
    Atomics.wait(sleeper, 0, 0, POLL_MS);
  }
}
