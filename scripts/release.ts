// node scripts/release.ts [empty directory]
import { rmSync } from "node:fs";
import { join, resolve } from "node:path";
import { CHECKOUT } from "./lib/paths.ts";
import { assembleRelease } from "./release/assemble.ts";

const USUAL_PLACE = join(CHECKOUT, "release");

try {
  const directory = resolve(process.argv[2] ?? USUAL_PLACE);
  if (directory === USUAL_PLACE) rmSync(directory, { recursive: true, force: true });
  process.stdout.write(await assembleRelease(directory));
  console.error(`the release is in ${directory}`);
} catch (error) {
  console.error(error instanceof Error ? error.message : error);
  process.exitCode = 1;
}
