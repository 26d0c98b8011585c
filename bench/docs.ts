// Writes a run's figures into the docs: all of them into bench/README.md, and a selection into the manual and the README.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT } from "../scripts/lib/paths.ts";
import { chart } from "./chart.ts";
import type { Report } from "./results.ts";
import { manualFigures, readmeFigures, tables } from "./tables.ts";

/** Replaces what stands between the comments `<!-- NAME: … -->` and `<!-- end of NAME -->`. */
export function replaceFigures(file: string, figures: string, name = "figures"): void {
  const marked = new RegExp(`(<!-- ${name}:.*-->\\n)[^]*(<!-- end of ${name} -->)`);
  const path = join(CHECKOUT, file);
  const page = readFileSync(path, "utf8");
  if (!marked.test(page)) throw new Error(`${path} has lost the comments that mark its ${name}`);
  writeFileSync(
    path,
    page.replace(marked, (_all, start: string, end: string) => `${start}\n${figures}\n\n${end}`),
  );
}

export function rewriteDocs(report: Report): void {
  writeFileSync(join(CHECKOUT, "docs/performance.svg"), chart(report));
  replaceFigures(
    "docs/performance.md",
    `![Median times of flannelette and the peer](performance.svg)\n\n${manualFigures(report)}`,
  );
  replaceFigures("README.md", readmeFigures(report));
  replaceFigures("bench/README.md", tables(report));
}
