// Gauges, and their spelling in Prometheus's text format and in JSON.
import { type Json, jsonNumber, jsonObject, jsonString } from "../../json/value.ts";
import { printable } from "../report.ts";

interface Sample {
  /** One for each of the gauge's label names. */
  readonly labels: readonly string[];
  readonly value: number;
}

/** `printable` has removed line breaks, which leaves two characters to escape. */
function labelValue(text: string): string {
  return `"${printable(text).split("\\").join("\\\\").split('"').join('\\"')}"`;
}

export class Gauge {
  readonly #name: string;
  readonly #help: string;
  readonly #labelNames: readonly string[];
  readonly #samples = new Map<string, Sample>();

  constructor(name: string, help: string, labelNames: readonly string[]) {
    this.#name = `flannelette_${name}`;
    this.#help = help;
    this.#labelNames = labelNames;
  }

  /** Amounts with the same labels add up, since Prometheus refuses a series that is repeated. */
  add(labels: readonly string[], amount: number): void {
    const pairs = this.#labelNames.map((name, position) => `${name}=${labelValue(labels[position] ?? "")}`);
    const series = pairs.length === 0 ? this.#name : `${this.#name}{${pairs.join(",")}}`;
    this.#samples.set(series, { labels, value: (this.#samples.get(series)?.value ?? 0) + amount });
  }

  lines(): string[] {
    const lines = [`# HELP ${this.#name} ${this.#help}`, `# TYPE ${this.#name} gauge`];
    for (const [series, sample] of this.#samples) lines.push(`${series} ${sample.value}`);
    return lines;
  }

  json(): Json[] {
    const items: Json[] = [];
    for (const sample of this.#samples.values()) {
      const labels = jsonObject();
      this.#labelNames.forEach((name, position) => void labels.add(name, jsonString(sample.labels[position] ?? "")));
      items.push(
        jsonObject().add("name", jsonString(this.#name)).add("labels", labels).add("value", jsonNumber(sample.value)),
      );
    }
    return items;
  }
}
