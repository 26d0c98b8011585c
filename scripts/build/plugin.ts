// Builds the plugin, which has no JavaScript engine. It is started for every call, so it links musl, which starts sooner
// than glibc, and dlmalloc, which touches fewer pages and makes fewer system calls than musl's own allocator.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { CHECKOUT } from "../lib/paths.ts";
import { dlmalloc, musl } from "../tools/catalogue.ts";
import { ensureTools } from "../tools/index.ts";
import { toolHome } from "../tools/paths.ts";
import { run } from "../tools/run.ts";
import { compile, LIBC_MANIFEST, requirePluginSize } from "./scriptc.ts";

export const PLUGIN = "bin/flannel.ts";

const ALLOCATOR_OPTIONS = [
  ...["-O2", "-g0", "-w", "-ffunction-sections", "-fno-builtin-malloc", "-D_GNU_SOURCE"],
  // This leaves out the changes that wasi-libc has made for WebAssembly.
  "-D__wasilibc_unmodified_upstream=1",
  // musl's sbrk cannot grow the heap, so it comes from mmap. One piece is enough for most calls.
  ...["-DHAVE_MORECORE=0", "-DDEFAULT_GRANULARITY=0x40000"],
  ...["-DNO_MALLINFO=1", "-DNO_MALLOC_STATS=1"],
];

/** Compiles the allocator, and returns the path of a manifest for `scriptc --ffi` that links it. */
function manifestWithAllocator(output: string, compiler: string, options: readonly string[]): string {
  const [object, path] = [`${output}.malloc.o`, `${output}.ffi.json`];
  run(compiler, [...options, ...ALLOCATOR_OPTIONS, "-c", "malloc.c", "-o", object], { cwd: toolHome(dlmalloc.name) });
  const manifest = JSON.parse(readFileSync(join(CHECKOUT, LIBC_MANIFEST), "utf8")) as object;
  writeFileSync(path, JSON.stringify({ ...manifest, libraries: [object] }));
  return path;
}

/** musl comes from Debian's archive. A machine that cannot get it there still has to be able to build. */
function canLinkMusl(): boolean {
  if (process.arch !== "x64") return false;
  try {
    ensureTools("musl");
    return true;
  } catch (error) {
    const reason = error instanceof Error ? error.message : String(error);
    console.error(`warning: the plugin gets this machine's C library, and will start a little slower: ${reason}`);
    return false;
  }
}

function compileWithMusl(output: string, env: NodeJS.ProcessEnv): Promise<void> {
  const inMusl = (kind: string): string => join(toolHome(musl.name), "usr", kind, "x86_64-linux-musl");
  return compile({
    entry: PLUGIN,
    output,
    manifest: manifestWithAllocator(output, "gcc", ["-fno-pie", "-nostdinc", "-isystem", inMusl("include")]),
    linker: "link-musl.sh",
    env: { ...env, SCRIPTC_TARGET: "x86_64-linux-musl", MUSL_LIBRARIES: inMusl("lib") },
  });
}

export async function compilePlugin(output: string, env = process.env): Promise<void> {
  const target = env["SCRIPTC_TARGET"];
  if (target !== undefined) {
    // zig brings its own musl.
    const manifest = manifestWithAllocator(output, "zig", ["cc", "-target", target]);
    await compile({ entry: PLUGIN, output, manifest, env });
  } else if (canLinkMusl()) await compileWithMusl(output, env);
  else await compile({ entry: PLUGIN, output, env });
  requirePluginSize(output);
}

/** Whether a build has glibc in it, which reads this variable at every start. */
export function holdsGlibc(path: string): boolean {
  return readFileSync(path).includes("GLIBC_TUNABLES");
}
