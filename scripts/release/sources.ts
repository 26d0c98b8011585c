// The amd64 programs hold glibc. Section 6 of its licence, the LGPL 2.1, asks that they come with the library's source
// and with what it takes to link them against a changed one, which is our own source.
import { existsSync, mkdirSync, mkdtempDisposableSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { VERSION } from "../../src/version.ts";
import { CHECKOUT } from "../lib/paths.ts";
import { unpackPackages } from "../tools/apt.ts";
import { run } from "../tools/run.ts";
import { tar } from "./archive.ts";
import { binaryPath, PROGRAMS } from "./binaries.ts";

const CACHE = join(CHECKOUT, ".cache/release");

export const OWN_SOURCE = `flannelette-${VERSION}-source.tar.gz`;
export const glibcSourceName = (version: string): string => `glibc-${version}-source.tar`;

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

/** The path of an archive of glibc's source and Debian's patches. Throws once Debian has retired that version. */
export function fetchGlibcSource(version: string): string {
  const path = join(CACHE, glibcSourceName(version));
  if (existsSync(path)) return path;
  mkdirSync(CACHE, { recursive: true });
  using scratch = mkdtempDisposableSync(join(CACHE, "tmp-"));
  unpackPackages([`glibc-source=${version}`], scratch.path);
  const partial = join(scratch.path, "source.tar");
  writeFileSync(partial, tar(join(scratch.path, "usr/src"), ["glibc"]));
  renameSync(partial, path);
  return path;
}
