// Formats gauges in Prometheus's text format and as JSON.
import type { MetricJson } from "../../tool/report-json.ts";
import { printable } from "../../tool/report.ts";

/** Quotes a label's value. `printable` escapes line breaks, which leaves backslashes and quotes. */
function labelValue(text: string): string {
  return `"${printable(text).split("\\").join("\\\\").split('"').join('\\"')}"`;
}

export class Gauge {
  readonly #name: string;
  readonly #help: string;
  readonly #labelNames: readonly string[];
  readonly #samples = new Map<string, MetricJson>();

  constructor(name: string, help: string, labelNames: readonly string[]) {
    this.#name = `flannelette_${name}`;
    this.#help = help;
    this.#labelNames = labelNames;
  }

  /** Adds to the series with these label values. Amounts are summed, since Prometheus refuses a repeated series. */
  add(values: readonly string[], amount: number): void {
    const labels: Record<string, string> = {};
    this.#labelNames.forEach((name, position) => {
      labels[name] = values[position] ?? "";
    });
    const pairs = this.#labelNames.map((name, position) => `${name}=${labelValue(values[position] ?? "")}`);
    const series = pairs.length === 0 ? this.#name : `${this.#name}{${pairs.join(",")}}`;
    this.#samples.set(series, { name: this.#name, labels, value: (this.#samples.get(series)?.value ?? 0) + amount });
  }

  lines(): string[] {
    const lines = [`# HELP ${this.#name} ${this.#help}`, `# TYPE ${this.#name} gauge`];
    for (const [series, sample] of this.#samples) lines.push(`${series} ${sample.value}`);
    return lines;
  }

  json(): MetricJson[] {
    return [...this.#samples.values()];
  }
}
