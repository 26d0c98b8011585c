// The report as Markdown, with its columns padded so that it reads as well in a terminal.
import type { Side } from "./contender.ts";
import { advantage, figure, type Report, type Row, type Summary } from "./results.ts";

/** The rows that README.md shows. */
const README_ROWS = ["pod.add", "pod.del", "port.add", "port.del", "ports.add"];

/** The rows that docs/performance.md shows. */
const MANUAL_ROWS = [
  ...README_ROWS,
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

export function factList(facts: readonly (readonly [string, string])[]): string {
  return facts.map(([name, value]) => `- ${name}: ${value}`).join("\n");
}

/** Every figure of the run, for the terminal and bench/README.md. */
export function tables({ setting, rows }: Report): string {
  const head = ["Work", "n", "Ours", "p99", "CPU", "Peak", "Floor", "Peer", "p99", "CPU", "Gain"];
  const newer = rows.filter((row) => row.newer !== undefined);
  const earlier = rows.filter((row) => row.earlier !== undefined);
  return [
    factList(Object.entries(setting)),
    table(head, rows.map(details)),
    ...(newer.length > 0 ? ["### Against the newer peer", comparison(newer, "newer", "Newer peer")] : []),
    ...(earlier.length > 0 ? ["### Against the earlier build", comparison(earlier, "earlier", "Earlier")] : []),
  ].join("\n\n");
}

function selection(rows: readonly Row[], ids: readonly string[]): string {
  const shown = rows.filter(({ id }) => ids.includes(id));
  return comparison(shown, "peer", "Upstream");
}

export function manualFigures({ setting, rows }: Report): string {
  const facts = Object.entries(setting).filter(([name]) => MANUAL_FACTS.includes(name));
  return `${selection(rows, MANUAL_ROWS)}\n\n${factList(facts)}`;
}

export function readmeFigures({ rows, size }: Report): string {
  const peak = Math.max(...rows.filter(({ id }) => id.startsWith("pod.")).map(({ ours }) => ours.peakBytes ?? 0));
  const footprint = `The file has ${megabytes(size)}, and a call for a plain pod takes ${megabytes(peak)} of memory.`;
  return `${selection(rows, README_ROWS)}\n\n${footprint}`;
}
