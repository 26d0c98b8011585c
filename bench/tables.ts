// The report as Markdown, with its columns padded so that it reads as well in a terminal.
import type { Side } from "./contender.ts";
import { advantage, figure, type Report, type Row, type Summary } from "./results.ts";
import { PEAK_TARGET, SIZE_TARGET, TARGETS } from "./targets.ts";

/** The rows that README.md shows. */
const README_ROWS = ["pod.add", "pod.del", "port.add", "port.del", "ports.add"];

/** The rows that docs/performance.md shows besides those with a target. */
const MANUAL_ROWS = [
  "ports.add",
  "masqpod.add",
  "legacy.port.add",
  "services.port.add",
  "limits.add",
  "pidns.del",
  "burst",
  "leases.large.cycle",
];

/** The facts of the run that docs/performance.md names. */
const MANUAL_FACTS = ["Command", "Hardware", "System"];

/** All columns but the first are set to the right. */
export function table(head: readonly string[], body: readonly (readonly string[])[]): string {
  const widths = head.map((title, column) => Math.max(3, title.length, ...body.map((row) => row[column]?.length ?? 0)));
  const line = (cells: readonly string[]): string => {
    const padded = widths.map((width, column) => (cells[column] ?? "")[column === 0 ? "padEnd" : "padStart"](width));
    return `| ${padded.join(" | ")} |`;
  };
  const rule = widths.map((width, column) => (column === 0 ? "" : ":").padStart(width, "-"));
  return [head, rule, ...body].map(line).join("\n");
}

function quantity(value: number | undefined, unit = ""): string {
  return value === undefined ? "" : `${figure(value)}${unit}`;
}

function megabytes(bytes: number | undefined): string {
  return quantity(bytes === undefined ? undefined : bytes / 1e6, " MB");
}

function median(row: Row, summary: Summary | undefined): string {
  return quantity(summary?.median, row.unit === "/s" ? row.unit : ` ${row.unit}`);
}

function comparison(rows: readonly Row[], against: Side, title: string): string {
  const cells = (row: Row): string[] => [
    row.work,
    median(row, row.ours),
    median(row, row[against]),
    quantity(advantage(row, against), "×"),
  ];
  return table(["Work", "flannelette", title, "Gain"], rows.map(cells));
}

function details(row: Row): string[] {
  const { ours, peer } = row;
  const samples =
    peer === undefined || peer.samples === ours.samples ? `${ours.samples}` : `${ours.samples}, ${peer.samples}`;
  return [
    ...[row.work, samples, median(row, ours), quantity(ours.p99), quantity(ours.cpuMs), megabytes(ours.peakBytes)],
    ...[
      quantity(row.floor),
      median(row, peer),
      quantity(peer?.p99),
      quantity(peer?.cpuMs),
      quantity(advantage(row), "×"),
    ],
  ];
}

/** The largest resident set of any call for a plain pod, if those were measured. */
function plainPeak(rows: readonly Row[]): number | undefined {
  const peaks = rows.filter(({ id }) => id.startsWith("pod.")).map(({ ours }) => ours.peakBytes ?? 0);
  return peaks.length > 0 ? Math.max(...peaks) : undefined;
}

const verdict = (target: string, isMet: boolean): string => `${target}, ${isMet ? "met" : "missed"}`;

/** The room is the time that a target leaves for everything above the floor. */
function targetCells(row: Row): string[][] {
  const [target, gain] = [TARGETS.get(row.id), advantage(row)];
  if (target === undefined || gain === undefined) return [];
  const { floor = 0 } = row;
  const room = (row.ours.median * gain) / target - floor;
  return [
    [
      ...[row.work, median(row, row.ours), median(row, row.peer), quantity(gain, "×")],
      ...[verdict(`${target}×`, gain >= target), quantity(floor, " ms"), room > 0 ? quantity(room, " ms") : "none"],
    ],
  ];
}

function targetTable({ rows, size }: Report): string {
  const footprint = (what: string, bytes: number | undefined, target: number): string[][] =>
    bytes === undefined ? [] : [[what, megabytes(bytes), "", "", verdict(`${target / 1e6} MB`, bytes <= target)]];
  return table(
    ["Work", "flannelette", "Upstream", "Gain", "Target", "Floor", "Room"],
    [
      ...rows.flatMap(targetCells),
      ...footprint("The plugin's file", size, SIZE_TARGET),
      ...footprint("Peak memory of a call for a plain pod", plainPeak(rows), PEAK_TARGET),
    ],
  );
}

export function factList(facts: readonly (readonly [string, string])[]): string {
  return facts.map(([name, value]) => `- ${name}: ${value}`).join("\n");
}

/** Every figure of the run, for the terminal and bench/README.md. */
export function tables(report: Report): string {
  const { setting, rows } = report;
  const head = ["Work", "n", "Ours", "p99", "CPU", "Peak", "Floor", "Peer", "p99", "CPU", "Gain"];
  const newer = rows.filter((row) => row.newer !== undefined);
  const earlier = rows.filter((row) => row.earlier !== undefined);
  return [
    factList(Object.entries(setting)),
    table(head, rows.map(details)),
    "### Against the targets",
    targetTable(report),
    ...(newer.length > 0 ? ["### Against the newer peer", comparison(newer, "newer", "Newer peer")] : []),
    ...(earlier.length > 0 ? ["### Against the earlier build", comparison(earlier, "earlier", "Earlier")] : []),
  ].join("\n\n");
}

function selection(rows: readonly Row[], ids: readonly string[]): string {
  const shown = rows.filter(({ id }) => ids.includes(id));
  return comparison(shown, "peer", "Upstream");
}

export function manualFigures(report: Report): string {
  const { setting, rows } = report;
  const facts = Object.entries(setting).filter(([name]) => MANUAL_FACTS.includes(name));
  return [targetTable(report), selection(rows, MANUAL_ROWS), factList(facts)].join("\n\n");
}

export function readmeFigures({ rows, size }: Report): string {
  const peak = plainPeak(rows);
  const footprint = `The file has ${megabytes(size)}, and a call for a plain pod takes ${megabytes(peak)} of memory.`;
  return `${selection(rows, README_ROWS)}\n\n${footprint}`;
}
