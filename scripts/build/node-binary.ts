// The same source as one executable with Node inside.
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { build } from "esbuild";
import { CHECKOUT } from "../lib/paths.ts";

interface SeaOptions {
  readonly useLocalNode: boolean;
  readonly targets: readonly { nodeRange: string; platform: string; arch: string; output: string }[];
}

/** pkg's command line always downloads a Node. Only this module can be told to use the one that is running. */
const { default: packSingleExecutable } = createRequire(import.meta.url)("@yao-pkg/pkg/lib-es5/sea.js") as {
  default: (entry: string, options: SeaOptions) => Promise<void>;
};

export async function buildNodeBinary(entry: string, output: string): Promise<void> {
  const bundle = `${output}.cjs`;
  await build({
    entryPoints: [entry],
    absWorkingDir: CHECKOUT,
    outfile: bundle,
    bundle: true,
    platform: "node",
    format: "cjs",
    external: ["node:ffi"],
    // node:ffi warns that it is experimental, and a successful call must leave stderr empty.
    banner: { js: "process.emitWarning = () => {};" },
  });
  const nodeRange = `node${process.versions.node.split(".")[0] ?? ""}`;
  const target = { nodeRange, platform: "linux", arch: process.arch, output };
  await packSingleExecutable(bundle, { useLocalNode: true, targets: [target] });
  // Without the program inside, the file is a working Node, so only running it tells.
  const reply = execFileSync(output, { env: { CNI_COMMAND: "VERSION" }, input: "", encoding: "utf8" });
  if (!reply.includes("supportedVersions")) throw new Error(`${output} does not answer VERSION`);
}
