// Builds the operator's tool, with an engine for its npm packages, and with mbedTLS for `status`.
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { CHECKOUT } from "../lib/paths.ts";
import { writeDaemonManifest } from "./daemon-ffi.ts";
import { crossCompiledMbedtls, nativeMbedtls } from "./mbedtls.ts";
import { compile } from "./scriptc.ts";

export const TOOL = "bin/flannelette.ts";

/** Returns the text of every source file that the tool imports, as scriptc resolves them. */
async function toolSource(): Promise<string> {
  const { metafile } = await build({
    entryPoints: [TOOL],
    absWorkingDir: CHECKOUT,
    bundle: true,
    write: false,
    metafile: true,
    platform: "neutral",
    packages: "external",
    logLevel: "silent",
  });
  return Object.keys(metafile.inputs)
    .map((file) => readFileSync(join(CHECKOUT, file), "utf8"))
    .join("\n");
}

/** Writes the daemon's manifest without the functions that the tool does not declare, which scriptc would refuse. */
async function writeToolManifest(path: string, tlsLibrary: string): Promise<void> {
  writeDaemonManifest(path, tlsLibrary);
  const source = await toolSource();
  const manifest = JSON.parse(readFileSync(path, "utf8")) as { functions: { name: string }[] };
  const functions = manifest.functions.filter(({ name }) => source.includes(`declare function ${name}(`));
  writeFileSync(path, JSON.stringify({ ...manifest, functions }));
}

export async function compileTool(output: string, env = process.env): Promise<void> {
  const target = env["SCRIPTC_TARGET"];
  const manifest = `${output}.ffi.json`;
  await writeToolManifest(manifest, target === undefined ? nativeMbedtls() : await crossCompiledMbedtls(target, env));
  await compile({ entry: TOOL, output, manifest, dynamic: true, env });
}
