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
  readonly unit: "ms" | "µs" | "Gbit/s" | "/s";
  readonly ours: Summary;
  readonly peer?: Summary | undefined;
  readonly newer?: Summary | undefined;
  readonly earlier?: Summary | undefined;
  /** The empty program and the kernel's time together, in the row's unit. */
  readonly floor?: number | undefined;
}

export interface Report {
  readonly setting: Readonly<Record<string, string>>;
  /** Of our binary, in bytes. */
  readonly size: number;
  readonly rows: readonly Row[];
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

/** The same, from the first call's start to the last one's end. */
export function span(samples: readonly Sample[]): Cost {
  const first = Math.min(...samples.map(({ start }) => start));
  return together(samples, Math.max(...samples.map(({ start, wall }) => start + wall)) - first);
}

/** What each side has measured of one piece of work. */
export class Series<T> {
  readonly ours: T[] = [];
  readonly peer: T[] = [];
  readonly newer: T[] = [];
  readonly earlier: T[] = [];

  add(side: Side, values: readonly T[]): void {
    this[side].push(...values);
  }

  summaries(summary: (values: readonly T[]) => Summary): Pick<Row, Side> {
    const ifAny = (values: readonly T[]): Summary | undefined => (values.length > 0 ? summary(values) : undefined);
    return { ours: summary(this.ours), peer: ifAny(this.peer), newer: ifAny(this.newer), earlier: ifAny(this.earlier) };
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
export function advantage(row: Row, against: Side = "peer"): number | undefined {
  const other = row[against];
  if (other === undefined) return undefined;
  return row.unit.endsWith("/s") ? row.ours.median / other.median : other.median / row.ours.median;
}
