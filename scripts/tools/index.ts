import { spawnSync } from "node:child_process";
import { closeSync, existsSync, mkdirSync, openSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { type Additions, type Group, groups, NoMicromambaError, type Tool } from "./catalogue.ts";
import { toolHome, toolsBin, toolsDir } from "./paths.ts";

export { newerPluginDir, toolPath, toolsBin, toolsDir, toolsEnv, toolsSearchPath, upstreamPluginDir } from "./paths.ts";

export const groupNames = Object.keys(groups) as Group[];

const additions = await Promise.all(
  readdirSync(import.meta.dirname)
    .filter((name) => name.endsWith(".tools.ts"))
    .sort()
    .map(async (name) => ((await import(join(import.meta.dirname, name))) as { additions: Additions }).additions),
);

const toolsOf = (group: Group): Tool[] => [...groups[group], ...additions.flatMap((added) => added[group] ?? [])];

// The stamp is written last, so an interrupted fetch starts again. It holds the directory, since launchers do too.
const stampFile = (tool: Tool): string => join(toolHome(tool.name), ".fetched");
const stamp = (tool: Tool): string => JSON.stringify([toolsDir, tool.packages, tool.programs]);

function isReady(tool: Tool): boolean {
  const fetched = existsSync(stampFile(tool)) && readFileSync(stampFile(tool), "utf8") === stamp(tool);
  return (fetched && tool.programs.every((name) => existsSync(join(toolsBin, name)))) || tool.onSystem();
}

function fetchTool(tool: Tool): void {
  console.error(`tools: fetching ${tool.name}`);
  const home = toolHome(tool.name);
  rmSync(home, { recursive: true, force: true });
  mkdirSync(home, { recursive: true });
  tool.fetch(home);
  writeFileSync(stampFile(tool), stamp(tool));
}

/** flock(1) locks the open file that it inherits, so the lock is ours until we close that file or die. */
function withLock(action: () => void): void {
  const lock = openSync(join(toolsDir, "lock"), "w");
  try {
    const { status } = spawnSync("flock", ["--timeout", "1800", "3"], { stdio: ["ignore", "ignore", "inherit", lock] });
    if (status !== 0) throw new Error(`cannot lock ${toolsDir}`);
    action();
  } finally {
    closeSync(lock);
  }
}

/** Fetches what a group lacks. It needs no root, installs nothing on the machine and may run in parallel with itself. */
export function ensureTools(group: Group): void {
  for (const tool of toolsOf(group)) {
    if (isReady(tool)) continue;
    mkdirSync(toolsBin, { recursive: true });
    try {
      withLock(() => {
        if (!isReady(tool)) fetchTool(tool);
      });
    } catch (error) {
      if (!(error instanceof Error)) throw error;
      const message = `cannot fetch ${tool.name}: ${error.message}`;
      // Few tests need conda-forge. They fail by themselves, and the rest can still run.
      if (group === "test" && error instanceof NoMicromambaError) console.error(`tools: ${message}`);
      else throw new Error(message, { cause: error });
    }
  }
}
