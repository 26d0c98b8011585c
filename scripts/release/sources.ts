// The amd64 programs hold glibc. Section 6 of its licence, the LGPL 2.1, asks that they come with the library's source
// and with what it takes to link them against a changed one, which is our own source. The image holds iptables and its
// libraries, whose licences also ask for their source.
import {
  existsSync,
  mkdirSync,
  mkdtempDisposableSync,
  readdirSync,
  readFileSync,
  renameSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { VERSION } from "../../src/version.ts";
import { CHECKOUT } from "../lib/paths.ts";
import { unpackPackages } from "../tools/apt.ts";
import { run } from "../tools/run.ts";
import { tar } from "./archive.ts";
import { ARCHITECTURES, binaryPath, PROGRAMS } from "./binaries.ts";
import { debianSourceFiles } from "./debian.ts";
import { iptablesPackages } from "./iptables.ts";

const CACHE = join(CHECKOUT, ".cache/release");

export const OWN_SOURCE = `flannelette-${VERSION}-source.tar.gz`;
export const sourceArchiveName = (name: string, version: string): string => `${name}-${version}-source.tar`;

/** One of Debian's source packages. */
export interface Source {
  readonly name: string;
  readonly version: string;
}

/** Debian's version of the glibc that gcc has linked into the amd64 programs. */
export function linkedGlibc(): string {
  const installedAt = statSync(run("gcc", ["-print-file-name=libc.a"]).trim()).ctimeMs;
  if (PROGRAMS.some((program) => statSync(binaryPath("amd64", program)).mtimeMs < installedAt)) {
    throw new Error("glibc has changed since dist/ was built, so the notices would be wrong: remove dist/");
  }
  return run("dpkg-query", ["--show", "--showformat=${source:Version}", "libc6-dev:amd64"]);
}

/** The release's only date, since the time of the build would differ between builds. */
export function commitTime(): string {
  const seconds = Number(run("git", ["log", "-1", "--format=%ct"], { cwd: CHECKOUT }));
  return new Date(seconds * 1000).toISOString().replace(".000", "");
}

/** The files that git tracks, as they are in the work tree. */
export function ownSource(): Buffer {
  const tracked = run("git", ["ls-files", "-z"], { cwd: CHECKOUT }).split("\0");
  const present = tracked.filter((file) => file !== "" && existsSync(join(CHECKOUT, file)));
  return gzipSync(tar(CHECKOUT, present));
}

/** The path of an archive of glibc's source and Debian's patches. */
function fetchGlibcSource(version: string): string {
  const path = join(CACHE, sourceArchiveName("glibc", version));
  if (existsSync(path)) return path;
  mkdirSync(CACHE, { recursive: true });
  using scratch = mkdtempDisposableSync(join(CACHE, "tmp-"));
  unpackPackages([`glibc-source=${version}`], scratch.path);
  const partial = join(scratch.path, "source.tar");
  writeFileSync(partial, tar(join(scratch.path, "usr/src"), ["glibc"]));
  renameSync(partial, path);
  return path;
}

/** Lists the sources that have to go with a release whose amd64 programs hold that version of glibc. */
export function owedSources(glibc: string): Source[] {
  const packages = ARCHITECTURES.flatMap((architecture) => iptablesPackages(architecture));
  const inImage = packages.map(({ source, sourceVersion }) => ({ name: source, version: sourceVersion }));
  const all = [{ name: "glibc", version: glibc }, ...inImage];
  return [...new Map(all.map((source) => [sourceArchiveName(source.name, source.version), source])).values()];
}

/** Returns an archive of the source and Debian's patches. Throws once Debian has retired that version. */
export function fetchSource({ name, version }: Source): Buffer {
  // glibc's source is also a binary package, which the suites of security fixes have too.
  if (name === "glibc") return readFileSync(fetchGlibcSource(version));
  const directory = debianSourceFiles(name, version);
  return tar(directory, readdirSync(directory).sort());
}
