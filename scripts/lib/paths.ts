import { join, resolve } from "node:path";
import { toolPath, toolsSearchPath } from "../tools/paths.ts";

export { upstreamPluginDir as UPSTREAM_PLUGINS } from "../tools/paths.ts";

export const CHECKOUT = resolve(import.meta.dirname, "../..");
export const RELEASE_BINARY = join(CHECKOUT, "dist/flannel");
export const TOOLS_PATH = toolsSearchPath();

const programs = new Map<string, string>();

/** Resolved here rather than by exec, so that a program can be started with an empty PATH. */
export function findProgram(name: string): string {
  return name.includes("/") ? name : programs.getOrInsertComputed(name, toolPath);
}
