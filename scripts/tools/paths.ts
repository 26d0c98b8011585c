import { accessSync, constants, existsSync, realpathSync, statSync } from "node:fs";
import { join, resolve } from "node:path";

const inCheckout = resolve(import.meta.dirname, "../../.cache/tools");

/** Launchers hold this path. Work trees may share one directory through a link, so it is the real one. */
export const toolsDir = existsSync(inCheckout) ? realpathSync(inCheckout) : inCheckout;

/** Every fetched program has an entry here. */
export const toolsBin = join(toolsDir, "bin");

/** Debian's CNI plugins, ready for use as CNI_PATH. */
export const upstreamPluginDir = join(toolsDir, "cni");

/** The same from Debian's unstable suite. */
export const newerPluginDir = join(toolsDir, "cni-newer");

/** Where one tool of the catalogue is unpacked. */
export function toolHome(name: string): string {
  return join(toolsDir, "unpacked", name);
}

/** The caller's PATH, plus the sbin directories that an ordinary user's PATH lacks. */
function systemDirectories(): string[] {
  const inherited = (process.env["PATH"] ?? "").split(":").filter((dir) => dir !== "" && dir !== toolsBin);
  return [...new Set([...inherited, "/usr/local/sbin", "/usr/sbin", "/sbin", "/usr/bin", "/bin"])];
}

/** A value for PATH under which every tool is found. */
export function toolsSearchPath(): string {
  return [toolsBin, ...systemDirectories()].join(":");
}

/** The caller's environment, with `toolsSearchPath()` as its PATH. */
export function toolsEnv(): NodeJS.ProcessEnv {
  return { ...process.env, PATH: toolsSearchPath() };
}

function isExecutable(path: string): boolean {
  try {
    accessSync(path, constants.X_OK);
    return statSync(path).isFile();
  } catch {
    return false;
  }
}

export function findProgram(name: string, directories: readonly string[]): string | undefined {
  return directories.map((dir) => join(dir, name)).find(isExecutable);
}

export function findOnSystem(name: string): string | undefined {
  return findProgram(name, systemDirectories());
}

/** The absolute path of a program, fetched or the system's own. */
export function toolPath(name: string): string {
  const path = findProgram(name, [toolsBin, ...systemDirectories()]);
  if (path === undefined) throw new Error(`${name} is missing: "node scripts/tools.ts <group>" fetches it`);
  return path;
}
