// What the plugin aims for against Debian's plugins.

/** The gain that each of these rows should reach. */
export const TARGETS: ReadonlyMap<string, number> = new Map([
  ["pod.add", 4.5],
  ["pod.del", 10],
  ["port.add", 11],
  ["port.del", 22],
  ["nomad.add", 12],
  ["nomad.del", 20],
  ["stock.add", 4.5],
  ["masq.add", 9],
]);

/** A row's id begins with the name of its scenario. */
export const TARGET_SCENARIOS = [...new Set([...TARGETS.keys()].map((id) => id.replace(/\..*/, "")))];

/** In bytes. */
export const SIZE_TARGET = 4_000_000;
export const PEAK_TARGET = 3_000_000;
