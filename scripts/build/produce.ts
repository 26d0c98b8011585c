import { createHash } from "node:crypto";
import { existsSync, globSync, mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join, relative } from "node:path";
import { build } from "esbuild";
import { CHECKOUT } from "../lib/paths.ts";

/** Every source file that the entry point imports, and all else that decides the outcome. */
async function fingerprint(entry: string): Promise<string> {
  const { metafile } = await build({
    entryPoints: [entry],
    absWorkingDir: CHECKOUT,
    bundle: true,
    write: false,
    metafile: true,
    platform: "node",
    format: "esm",
    packages: "external",
    logLevel: "silent",
  });
  const others = globSync(["src/sys/libc*", "scripts/build/*", "scripts/build.ts", "package.json"], { cwd: CHECKOUT });
  const hash = createHash("sha256");
  for (const file of [...Object.keys(metafile.inputs), ...others].sort()) {
    hash.update(`${file}\0`).update(readFileSync(join(CHECKOUT, file)));
  }
  return hash.digest("hex");
}

/** Makes `destination` unless it is up to date. It appears whole or not at all, even while it is being run. */
export async function produce(
  destination: string,
  entry: string,
  make: (output: string) => Promise<void>,
): Promise<void> {
  const name = relative(CHECKOUT, destination);
  const workspace = join(CHECKOUT, ".cache/build");
  const stampFile = join(workspace, `${name.replaceAll("/", "-")}.stamp`);
  const stamp = await fingerprint(entry);
  if (existsSync(destination) && existsSync(stampFile) && readFileSync(stampFile, "utf8") === stamp) return;

  console.error(`building ${name}`);
  mkdirSync(workspace, { recursive: true });
  mkdirSync(dirname(destination), { recursive: true });
  const scratch = mkdtempSync(join(workspace, "tmp-"));
  try {
    const output = join(scratch, basename(destination));
    await make(output);
    renameSync(output, destination);
    writeFileSync(stampFile, stamp);
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
