// The pauses between the daemon's attempts, on a clock that the test turns.
import { afterEach, expect, test, vi } from "vitest";
import { Retry } from "../../src/daemon/retry.ts";
import { EventLoop, Timer } from "../../src/sys/event-loop.ts";

afterEach(() => void vi.restoreAllMocks());

/** Returns a function that fails an attempt after it has held for a while, and gives the pause that follows. */
function attempts(chance: number) {
  let now = 1_000_000;
  vi.spyOn(performance, "now").mockImplementation(() => now);
  vi.spyOn(Math, "random").mockReturnValue(chance);
  vi.spyOn(Timer.prototype, "start").mockImplementation((delayMs) => void (now += delayMs));
  const retry = new Retry(new EventLoop(), 1000, () => {});
  return (heldMs = 0, serverPauseMs = 0) => {
    const failedAt = (now += heldMs);
    retry.schedule(serverPauseMs);
    return now - failedAt;
  };
}

test.for([
  [0, [50, 100, 200, 400, 500, 500]],
  [1, [100, 200, 400, 800, 1000, 1000]],
] as const)("pauses double up to the longest, and chance takes up to half off: %d", ([chance, pauses]) => {
  const fail = attempts(chance);
  expect(pauses.map(() => fail())).toEqual(pauses);
});

test("only an attempt that has held starts the pauses anew, and the server's pause is added", () => {
  const fail = attempts(1);
  expect([fail(), fail(900), fail(0, 5000), fail(), fail(1001)]).toEqual([100, 200, 5400, 800, 100]);
});
