// Debian's packages for either architecture, and their sources. The tools' apt is set up for this machine's architecture
// alone, so this one takes its sources and settings, and keeps package lists of its own.
import { existsSync, mkdirSync, mkdtempDisposableSync, readdirSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import { CHECKOUT } from "../lib/paths.ts";
import { dependenciesMatching } from "../tools/apt.ts";
import { toolsDir } from "../tools/paths.ts";
import { run } from "../tools/run.ts";
import { sha256 } from "./archive.ts";
import { type Architecture, ARCHITECTURES } from "./binaries.ts";

const CACHE = join(CHECKOUT, ".cache/release/debian");

export interface DebianPackage {
  readonly name: string;
  readonly version: string;
  readonly source: string;
  readonly sourceVersion: string;
  /** The directory that holds its files. */
  readonly root: string;
}

let isUpdated = false;

function apt(args: readonly string[], cwd: string): void {
  const lists = join(CACHE, "lists");
  const settings = [
    `Dir::State::Lists=${lists}`,
    "Dir::State::status=/dev/null",
    `Dir::Cache=${CACHE}`,
    ...ARCHITECTURES.map((architecture) => `APT::Architectures::=${architecture}`),
  ];
  const options = ["-c", join(toolsDir, "apt/apt.conf"), ...settings.flatMap((setting) => ["-o", setting])];
  if (!isUpdated) {
    dependenciesMatching([], /^$/); // writes the tools' apt.conf
    for (const directory of [lists, join(CACHE, "archives")])
      mkdirSync(join(directory, "partial"), { recursive: true });
    run("apt-get", [...options, "update"]);
    isUpdated = true;
  }
  run("apt-get", [...options, ...args], { cwd });
}

/** Returns the directory `name` of the cache, which `fill` makes once. It appears whole or not at all. */
function cached(name: string, fill: (directory: string) => void): string {
  const path = join(CACHE, name);
  if (existsSync(path)) return path;
  mkdirSync(CACHE, { recursive: true });
  using scratch = mkdtempDisposableSync(join(CACHE, "tmp-"));
  const partial = join(scratch.path, name);
  mkdirSync(partial);
  fill(partial);
  // Another process may have been quicker.
  if (!existsSync(path)) renameSync(partial, path);
  return path;
}

const debsIn = (directory: string): string[] =>
  readdirSync(directory)
    .filter((file) => file.endsWith(".deb"))
    .sort()
    .map((file) => join(directory, file));

const rootOf = (deb: string): string => deb.replace(/\.deb$/, "");

function describe(deb: string): DebianPackage {
  const format = "--showformat=${Package} ${Version} ${source:Package} ${source:Version}";
  const [name, version, source, sourceVersion] = run("dpkg-deb", ["--show", format, deb]).split(" ");
  if (!name || !version || !source || !sourceVersion) throw new Error(`cannot tell what ${basename(deb)} holds`);
  return { name, version, source, sourceVersion, root: rootOf(deb) };
}

/** Fetches and unpacks the newest versions, unless the cache has these packages. */
export function debianPackages(names: readonly string[], architecture: Architecture): DebianPackage[] {
  const directory = cached(`${architecture}-${sha256(Buffer.from(names.join())).slice(0, 8)}`, (partial) => {
    apt(["download", ...names.map((name) => `${name}:${architecture}`)], partial);
    for (const deb of debsIn(partial)) run("dpkg-deb", ["--extract", deb, rootOf(deb)]);
  });
  return debsIn(directory).map(describe);
}

/** Returns a directory with the files of a source package. Throws once Debian has retired that version. */
export function debianSourceFiles(name: string, version: string): string {
  return cached(`source-${name}-${version}`, (partial) => {
    apt(["source", "--download-only", "--only-source", `${name}=${version}`], partial);
  });
}
