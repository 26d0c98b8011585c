// Puts a run's figures into the manual.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT } from "../scripts/lib/paths.ts";
import { chart } from "./chart.ts";
import type { Report } from "./results.ts";
import { tables } from "./tables.ts";

const PAGE = join(CHECKOUT, "docs/performance.md");
const FIGURES = /(<!-- figures:.*-->\n)[^]*(<!-- end of figures -->)/;

export function rewriteDocs(report: Report): void {
  const page = readFileSync(PAGE, "utf8");
  if (!FIGURES.test(page)) throw new Error(`${PAGE} has lost the comments that mark its figures`);
  const figures = `![Median times of flannelette and the peer](performance.svg)\n\n${tables(report)}`;
  writeFileSync(
    PAGE,
    page.replace(FIGURES, (_all, start: string, end: string) => `${start}\n${figures}\n\n${end}`),
  );
  writeFileSync(PAGE.replace(/md$/, "svg"), chart(report));
}
