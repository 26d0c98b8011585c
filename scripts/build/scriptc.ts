// Compiling with scriptc, behind the guards that it needs.
import { execFile } from "node:child_process";
import { readFileSync, rmSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { promisify } from "node:util";
import { CHECKOUT } from "../lib/paths.ts";
import { findEngineUsers } from "./engine-use.ts";
import { findObjectUnions } from "./object-unions.ts";
import { findMismatchedMethods } from "./virtual-calls.ts";

export const LIBC_MANIFEST = "src/sys/libc.ffi.json";

const PLUGIN_SIZE_LIMIT = 4_000_000;

export interface Compilation {
  readonly entry: string;
  readonly output: string;
  /** Embeds a JavaScript engine, for npm packages. Never for the plugin. */
  readonly dynamic?: boolean;
  /** With `dynamic`, the build fails if any other source file needs the engine. */
  readonly engineOnlyIn?: readonly string[];
  /** The FFI manifest, for a program that calls more than the plugin does. */
  readonly manifest?: string;
  readonly sanitize?: boolean;
  /** Compiles in a fraction of the time, to a slower program. */
  readonly unoptimized?: boolean;
  /** Leaves the symbols in, for a profiler. */
  readonly symbols?: boolean;
  /** For a program that does not import src/sys/. Every function in the manifest must be declared. */
  readonly withoutLibc?: boolean;
  /** The script in this directory that links, if not the one for glibc. */
  readonly linker?: string;
  /** With SCRIPTC_CC set, that compiler links too. */
  readonly env?: NodeJS.ProcessEnv;
}

async function scriptc(args: string[], env: NodeJS.ProcessEnv): Promise<void> {
  const program = join(CHECKOUT, "node_modules/.bin/scriptc");
  const hook = `--import=${import.meta.resolve("./portable-paths.ts")}`;
  await promisify(execFile)(process.execPath, [hook, program, ...args], { cwd: CHECKOUT, env, maxBuffer: 1 << 26 });
}

/** Such a path makes the bytes depend on where they were built. The checkout's own may be as common a word as /src. */
function requireNoCheckoutPath(output: string): void {
  const binary = readFileSync(output);
  const path = ["node_modules", "bin", "src", ".cache"]
    .map((name) => join(CHECKOUT, name, "/"))
    .find((directory) => binary.includes(directory));
  if (path === undefined) return;
  rmSync(output);
  throw new Error(`${basename(output)} holds the path ${path}, so a build elsewhere would give other bytes`);
}

export async function compile(compilation: Compilation): Promise<void> {
  const { entry, output, dynamic, sanitize, unoptimized, symbols, withoutLibc, env = process.env } = compilation;
  const args = ["build", entry, "--out", output, "--backend", "llvm", "--no-keep-c", "--emit-ir"];
  if (!withoutLibc) args.push("--ffi", compilation.manifest ?? LIBC_MANIFEST);
  if (dynamic) args.push("--dynamic");
  if (unoptimized) args.push("--optimization", "dev");
  if (sanitize) args.push("--sanitize");
  else if (!symbols) args.push("--strip");
  const linksItself = sanitize === true || env["SCRIPTC_CC"] !== undefined;
  const linker = join(import.meta.dirname, compilation.linker ?? "link-static.sh");
  await scriptc(args, linksItself ? env : { ...env, SCRIPTC_LINKER: linker });

  const irFile = join(dirname(output), `${basename(entry, ".ts")}.ir.json`);
  const ir = readFileSync(irFile, "utf8");
  rmSync(irFile);
  const refuse = (what: string, found: string[], advice: string): void => {
    if (found.length === 0) return;
    rmSync(output);
    throw new Error(`${entry} has ${what}, which scriptc miscompiles:\n${found.join("\n")}\n${advice}`);
  };
  refuse("a union of object types", findObjectUnions(ir), "Use one record with a tag, or classes.");
  refuse(
    "an overriding method that is called directly with an element of a list",
    findMismatchedMethods(ir),
    "Call it from a for…of loop, or through its base class.",
  );
  const { engineOnlyIn } = compilation;
  if (engineOnlyIn !== undefined) {
    const files = findEngineUsers(ir).filter((file) => !engineOnlyIn.some((allowed) => file.endsWith(allowed)));
    if (files.length > 0) {
      rmSync(output);
      throw new Error(`${files.join(", ")} would run in the embedded engine. "scriptc coverage" shows where.`);
    }
  }
  if (!sanitize && !symbols) requireNoCheckoutPath(output);
}

export function requirePluginSize(path: string): void {
  const { size } = statSync(path);
  if (size > PLUGIN_SIZE_LIMIT) throw new Error(`the plugin has ${size} bytes, over the limit of ${PLUGIN_SIZE_LIMIT}`);
}
