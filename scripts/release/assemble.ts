// What a release directory holds.
import { copyFileSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join, relative } from "node:path";
import { VERSION } from "../../src/version.ts";
import { CHECKOUT } from "../lib/paths.ts";
import { sha256 } from "./archive.ts";
import { type Architecture, ARCHITECTURES, binaryPath, crossCompile, PROGRAMS } from "./binaries.ts";
import { componentsOf } from "./components.ts";
import { imageArchive } from "./image.ts";
import { writeShare } from "./manual/share.ts";
import { thirdPartyNotices } from "./notices.ts";
import { SBOM, sbom } from "./sbom.ts";
import { fetchSource, linkedGlibc, owedSources, OWN_SOURCE, ownSource, sourceArchiveName } from "./sources.ts";

export const IMAGE_ARCHIVE = `flannelette-${VERSION}-image.tar`;

function addPrograms(directory: string, architecture: Architecture, glibc: string): void {
  mkdirSync(directory);
  for (const program of PROGRAMS) copyFileSync(binaryPath(architecture, program), join(directory, program));
  // kubectl finds its plugins on PATH, by such names.
  symlinkSync("flannelette", join(directory, "kubectl-flannelette"));
  copyFileSync(join(CHECKOUT, "LICENSE"), join(directory, "LICENSE"));
  const components = componentsOf(architecture, glibc);
  writeFileSync(join(directory, "THIRD-PARTY-NOTICES"), thirdPartyNotices(architecture, components));
  writeFileSync(join(directory, SBOM), sbom(architecture, components));
}

function addSources(directory: string, glibc: string): void {
  mkdirSync(directory);
  writeFileSync(join(directory, OWN_SOURCE), ownSource());
  for (const source of owedSources(glibc)) {
    try {
      writeFileSync(join(directory, sourceArchiveName(source.name, source.version)), fetchSource(source));
    } catch (error) {
      // The files are still good for one's own nodes.
      console.error(error instanceof Error ? error.message : error);
      console.error(
        `Do not publish this release: it lacks the source of ${source.name} ${source.version}. ` +
          "If Debian has replaced that version, upgrade libc6-dev, remove .cache/release and make the release again.",
      );
    }
  }
}

function checksums(release: string): string {
  return readdirSync(release, { recursive: true, withFileTypes: true })
    .filter((entry) => entry.isFile())
    .map((entry) => relative(release, join(entry.parentPath, entry.name)))
    .sort()
    .map((file) => `${sha256(readFileSync(join(release, file)))}  ${file}\n`)
    .join("");
}

/** Fills the empty or new directory `release`, and returns its checksums. The amd64 programs must have been built. */
export async function assembleRelease(release: string): Promise<string> {
  mkdirSync(release, { recursive: true });
  if (readdirSync(release).length > 0) throw new Error(`${release} is not empty`);
  await crossCompile();
  const glibc = linkedGlibc();
  for (const architecture of ARCHITECTURES) addPrograms(join(release, architecture), architecture, glibc);
  writeFileSync(join(release, IMAGE_ARCHIVE), imageArchive(release));
  writeShare(join(release, "share"));
  addSources(join(release, "source"), glibc);
  const sums = checksums(release);
  writeFileSync(join(release, "SHA256SUMS"), sums);
  return sums;
}
