// Formats gauges and counters in Prometheus's text format and as JSON.
import { printable } from "../../cni/messages.ts";

export type MetricJson = { name: string; labels: Record<string, string>; value: number };

/** Quotes a label's value. `printable` escapes line breaks, which leaves backslashes and quotes. */
function labelValue(text: string): string {
  return `"${printable(text).split("\\").join("\\\\").split('"').join('\\"')}"`;
}

/** By Prometheus's convention, one whose name ends in "_total" is a counter. */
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
    const type = this.#name.endsWith("_total") ? "counter" : "gauge";
    const lines = [`# HELP ${this.#name} ${this.#help}`, `# TYPE ${this.#name} ${type}`];
    for (const [series, sample] of this.#samples) lines.push(`${series} ${sample.value}`);
    return lines;
  }

  json(): MetricJson[] {
    return [...this.#samples.values()];
  }
}
