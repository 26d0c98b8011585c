// The copy of mbedTLS that comes with scriptc, as a library to link the daemon and the tool with.
import { execFile } from "node:child_process";
import { existsSync, mkdirSync, mkdtempSync, readdirSync, readFileSync, renameSync, rmSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { CHECKOUT } from "../lib/paths.ts";

const PACKAGES = join(CHECKOUT, "node_modules/@scriptc");
export const MBEDTLS_SOURCE = join(PACKAGES, "runtime/vendor/mbedtls");

/** scriptc ships the library ready-made for the machine that it runs on. */
export function nativeMbedtls(): string {
  return join(PACKAGES, `runtime-linux-${process.arch}-gnu/artifacts/vendor/mbedtls/libscriptc-mbedtls.a`);
}

/** The daemon and the tool are built at the same time, and share one compilation for each target. */
const compilations = new Map<string, Promise<string>>();

/** Compiles the library for another target with zig, once for each version of scriptc. */
export function crossCompiledMbedtls(target: string, env: NodeJS.ProcessEnv): Promise<string> {
  const compilation = compilations.get(target) ?? compileMbedtls(target, env);
  compilations.set(target, compilation);
  return compilation;
}

async function compileMbedtls(target: string, env: NodeJS.ProcessEnv): Promise<string> {
  const { version } = JSON.parse(readFileSync(join(PACKAGES, "runtime/package.json"), "utf8")) as { version: string };
  const workspace = join(CHECKOUT, ".cache/build");
  const library = join(workspace, `mbedtls-${version}-${target}.a`);
  if (existsSync(library)) return library;

  mkdirSync(workspace, { recursive: true });
  const scratch = mkdtempSync(join(workspace, "tmp-"));
  try {
    const zig = (...args: string[]): Promise<unknown> => promisify(execFile)("zig", args, { cwd: MBEDTLS_SOURCE, env });
    const options = ["-target", target, "-std=c11", "-Os", "-g0", "-ffunction-sections", "-Iinclude", "-Ilibrary"];
    const sources = readdirSync(join(MBEDTLS_SOURCE, "library")).filter((name) => name.endsWith(".c"));
    const objectOf = (source: string): string => join(scratch, `${source}.o`);
    for (const source of sources.sort()) await zig("cc", ...options, "-c", `library/${source}`, "-o", objectOf(source));
    await zig("ar", "rcs", join(scratch, "library.a"), ...sources.map(objectOf));
    renameSync(join(scratch, "library.a"), library);
    return library;
  } finally {
    rmSync(scratch, { recursive: true, force: true });
  }
}
