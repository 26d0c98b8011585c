// The shape of the JSON report, and the statistics in it.
import type { Side } from "./contender.ts";
import type { Sample } from "./driver.ts";

export interface Summary {
  readonly samples: number;
  readonly median: number;
  readonly p99: number;
  /** The mean, since the kernel may account CPU time in ticks. */
  readonly cpuMs?: number;
  readonly peakBytes?: number;
}

export interface Row {
  readonly id: string;
  readonly work: string;
  readonly unit: "ms" | "µs" | "Gbit/s";
  readonly ours: Summary;
  readonly peer?: Summary | undefined;
  /** The empty program and the kernel's time together, in the row's unit. */
  readonly floor?: number | undefined;
}

export interface Target {
  readonly work: string;
  readonly goal: string;
  readonly measured: string;
  /** Null if it takes a peer to tell, and there was none. */
  readonly met: boolean | null;
}

export interface Findings {
  readonly rows: readonly Row[];
  readonly targets: readonly Target[];
}

export interface Report extends Findings {
  readonly setting: Readonly<Record<string, string>>;
}

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** The p99 is by nearest rank, so with fewer than 100 values it is the largest. */
export function summarise(values: readonly number[]): Summary {
  const sorted = values.toSorted((a, b) => a - b);
  const at = (position: number): number => sorted[position] ?? NaN;
  const middle = (sorted.length - 1) / 2;
  const median = (at(Math.floor(middle)) + at(Math.ceil(middle))) / 2;
  return { samples: sorted.length, median, p99: at(Math.ceil(sorted.length * 0.99) - 1) };
}

export type Cost = Pick<Sample, "wall" | "cpu" | "peakBytes">;

export function summariseCosts(costs: readonly Cost[]): Summary {
  return {
    ...summarise(costs.map(({ wall }) => wall)),
    cpuMs: sum(costs.map(({ cpu }) => cpu)) / costs.length,
    peakBytes: Math.max(...costs.map(({ peakBytes }) => peakBytes)),
  };
}

/** Several calls as one piece of work. */
export function together(costs: readonly Cost[], wall = sum(costs.map((cost) => cost.wall))): Cost {
  return { wall, cpu: sum(costs.map(({ cpu }) => cpu)), peakBytes: Math.max(...costs.map((cost) => cost.peakBytes)) };
}

/** What each side has measured of one piece of work. */
export class Series<T> {
  readonly ours: T[] = [];
  readonly peer: T[] = [];

  add(side: Side, values: readonly T[]): void {
    this[side].push(...values);
  }

  summaries(summary: (values: readonly T[]) => Summary): Pick<Row, "ours" | "peer"> {
    return { ours: summary(this.ours), peer: this.peer.length > 0 ? summary(this.peer) : undefined };
  }
}

export class Timings extends Series<Cost> {
  row(id: string, work: string, floor?: number): Row {
    return { id, work, unit: "ms", ...this.summaries(summariseCosts), floor };
  }
}

/** Three significant digits, or a whole number. */
export function figure(value: number): string {
  return Math.abs(value) >= 99.95 ? Math.round(value).toLocaleString("en-US") : value.toPrecision(3);
}

/** How many times better than the peer. */
export function advantage({ unit, ours, peer }: Row): number | undefined {
  if (peer === undefined) return undefined;
  return unit === "Gbit/s" ? ours.median / peer.median : peer.median / ours.median;
}

export function beatsPeer(row: Row, factor: number, goal = `${factor}× faster`): Target {
  const ratio = advantage(row);
  if (ratio === undefined) return { work: row.work, goal, measured: "no peer", met: null };
  return { work: row.work, goal, measured: `${figure(ratio)}×`, met: ratio >= factor };
}

const GROWTH_LIMIT = 1.5;

export function staysFlat(work: string, large: number, small: number, baseline: string): Target {
  const met = large > 0 && large <= GROWTH_LIMIT * small;
  const measured = `${figure(large / small)}× (${figure(large)} ms against ${figure(small)})`;
  return { work, goal: `at most ${GROWTH_LIMIT}× ${baseline}`, measured, met };
}
