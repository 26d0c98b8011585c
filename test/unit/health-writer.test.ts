// When the daemons of a large cluster would write, read from their timers. No time passes.
import { expect, test } from "vitest";
import { NodeFormat } from "../../src/cluster/node-object.ts";
import { HealthWriter } from "../../src/daemon/stores/kubernetes/health-writer.ts";
import { parseJson } from "../../src/json/parse.ts";

const NODES = 5000;
const SOUND = { isPaused: false, troubles: [], mended: [], unreachable: [], unreachableCount: 0 };
const format = new NodeFormat("flannel.alpha.coreos.com");
const asJson = (node: object) => parseJson(Buffer.from(JSON.stringify(node)));

/** Returns the seconds that a daemon, which has reported a sound node, waits before it reports the change. */
function secondsBeforeWriting(change: object) {
  let timer;
  const loop: any = { list: (listed) => (timer = listed) };
  const api: any = {
    call({ patch }, _reader, onEnd) {
      const { metadata, status } = JSON.parse(patch);
      onEnd({ failure: "", retryAfterMs: 0, document: asJson({ metadata: { name: "node", ...metadata }, status }) });
    },
  };
  const writer = new HealthWriter(loop, 10_000, api, format, { size: NODES } as any);
  writer.setNode(asJson({ metadata: { name: "node" } }));
  writer.setHealth(SOUND);
  timer.stop();
  timer.action();
  writer.setHealth({ ...SOUND, ...change });
  return (timer.dueAt - performance.now()) / 1000;
}

test.for([
  ["a dead peer", { unreachable: [{ peer: "dead", loss: "all" }], unreachableCount: 1 }, 1000, 15],
  ["a fault on every node", { troubles: [{ id: "contested", summary: "a rule keeps being removed" }] }, 300, 35],
] as const)("the reports of %s are spread out", ([, change, seconds, mostPerSecond]) => {
  const waits = Array.from({ length: NODES }, () => secondsBeforeWriting(change));
  const windows = Object.values(Object.groupBy(waits, (wait) => Math.floor(wait / 10)));
  expect(Math.max(...waits)).toBeLessThan(seconds + 1);
  // That is at least twice the mean, which chance does not reach.
  expect(Math.max(...windows.map((writes) => writes!.length))).toBeLessThan(mostPerSecond * 10);
});

test("a report that is the same again is not written", () => {
  expect(secondsBeforeWriting({})).toBe(Infinity);
});
