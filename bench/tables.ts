// The report as Markdown, with its columns padded so that it reads as well in a terminal.
import { advantage, figure, type Report, type Row, type Summary, type Target } from "./results.ts";

/** Columns from `firstNumeric` on are set to the right. */
function table(head: readonly string[], body: readonly (readonly string[])[], firstNumeric = Infinity): string {
  const widths = head.map((title, column) => Math.max(3, title.length, ...body.map((row) => row[column]?.length ?? 0)));
  const line = (cells: readonly string[]): string => {
    const padded = widths.map((width, column) =>
      (cells[column] ?? "")[column < firstNumeric ? "padEnd" : "padStart"](width),
    );
    return `| ${padded.join(" | ")} |`;
  };
  const rule = widths.map((width, column) => (column < firstNumeric ? "" : ":").padStart(width, "-"));
  return [head, rule, ...body].map(line).join("\n");
}

function quantity(value: number | undefined, unit: string): string {
  return value === undefined ? "" : `${figure(value)}${unit}`;
}

function cells(summary: Summary, unit: string): string[] {
  const { samples, median, p99, cpuMs, peakBytes } = summary;
  const peak = quantity(peakBytes === undefined ? undefined : peakBytes / 1e6, " MB");
  return [String(samples), quantity(median, unit), quantity(p99, unit), quantity(cpuMs, " ms"), peak];
}

function lines(row: Row): string[][] {
  const unit = ` ${row.unit}`;
  const ours = [...cells(row.ours, unit), quantity(row.floor, unit), quantity(advantage(row), "×")];
  if (row.peer === undefined) return [[row.work, "", ...ours]];
  return [
    [row.work, "ours", ...ours],
    ["", "peer", ...cells(row.peer, unit)],
  ];
}

function verdict({ met }: Target): string {
  if (met === null) return "not judged";
  return met ? "met" : "**missed**";
}

export function tables({ setting, rows, targets }: Report): string {
  const facts = Object.entries(setting).map(([name, value]) => `- ${name}: ${value}`);
  const head = ["Work", "Side", "n", "Median", "p99", "CPU", "Peak", "Floor", "Gain"];
  const judged = targets.map((target) => [target.work, target.goal, target.measured, verdict(target)]);
  return [
    facts.join("\n"),
    ...(judged.length > 0 ? ["### Targets", table(["Work", "Target", "Measured", "Result"], judged)] : []),
    "### Measurements",
    table(head, rows.flatMap(lines), 2),
  ].join("\n\n");
}
