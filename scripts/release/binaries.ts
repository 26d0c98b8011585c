// The three programs, for each architecture.
import { join } from "node:path";
import { compileDaemon, DAEMON } from "../build/daemon.ts";
import { compilePlugin, PLUGIN } from "../build/plugin.ts";
import { produce } from "../build/produce.ts";
import { compileTool, TOOL } from "../build/tool.ts";
import { CHECKOUT } from "../lib/paths.ts";
import { ensureTools, toolsEnv } from "../tools/index.ts";

export const ARCHITECTURES = ["amd64", "arm64"] as const;
export const PROGRAMS = ["flannel", "flanneld", "flannelette"] as const;

export type Architecture = (typeof ARCHITECTURES)[number];
export type Program = (typeof PROGRAMS)[number];

/** amd64 is released as `npm run build` leaves it, so that users get the files that were tested and measured. */
export function binaryPath(architecture: Architecture, program: Program): string {
  return join(CHECKOUT, architecture === "amd64" ? "dist" : "dist/arm64", program);
}

function arm64Env(): NodeJS.ProcessEnv {
  if (process.arch !== "x64") throw new Error("a release is made on an amd64 machine; `npm run build` works on others");
  ensureTools("release");
  return { ...toolsEnv(), SCRIPTC_CC: "zigcc", SCRIPTC_TARGET: "aarch64-linux-musl" };
}

export function crossCompileDaemon(): Promise<void> {
  return produce(binaryPath("arm64", "flanneld"), DAEMON, (output) => compileDaemon(output, { env: arm64Env() }));
}

export async function crossCompile(): Promise<void> {
  const env = arm64Env();
  await Promise.all([
    produce(binaryPath("arm64", "flannel"), PLUGIN, (output) => compilePlugin(output, env)),
    produce(binaryPath("arm64", "flannelette"), TOOL, (output) => compileTool(output, env)),
    crossCompileDaemon(),
  ]);
}
