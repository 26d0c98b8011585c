// One architecture's software bill of materials, in CycloneDX 1.6.
import { readFileSync } from "node:fs";
import { VERSION } from "../../src/version.ts";
import { sha256 } from "./archive.ts";
import { type Architecture, binaryPath, type Program, PROGRAMS } from "./binaries.ts";
import { type Component, type Holder, IMAGE } from "./components.ts";
import { commitTime } from "./sources.ts";

export const SBOM = "sbom.cdx.json";

const IMAGE_ENTRY = { type: "container", "bom-ref": IMAGE, name: "flannelette", version: VERSION };

/** CycloneDX wants a single licence as an id, and anything more as an expression. */
function licenses(licence: string): object[] {
  return [licence.includes(" ") ? { expression: licence } : { license: { id: licence } }];
}

function programEntry(architecture: Architecture, program: Program): object {
  const hashes = [{ alg: "SHA-256", content: sha256(readFileSync(binaryPath(architecture, program))) }];
  return { type: "application", "bom-ref": program, name: program, version: VERSION, hashes };
}

function libraryEntry({ name, version, description, purl, licence }: Component): object {
  return { type: "library", "bom-ref": purl, name, version, description, purl, licenses: licenses(licence) };
}

/** A UUID of version 8, which leaves its bits to the maker. A random one would differ between builds. */
function uuidOf(content: object): string {
  const hash = sha256(Buffer.from(JSON.stringify(content)));
  return hash.replace(/^(.{8})(.{4}).(.{3}).(.{3})(.{12}).*/, "$1-$2-8$3-8$4-$5");
}

export function sbom(architecture: Architecture, components: readonly Component[]): string {
  const purl = `pkg:generic/flannelette@${VERSION}?arch=${architecture}`;
  const heldBy = (holder: Holder): string[] =>
    components.filter((component) => component.holders.includes(holder)).map((component) => component.purl);
  const content = {
    metadata: {
      timestamp: commitTime(),
      component: {
        type: "application",
        "bom-ref": purl,
        name: "flannelette",
        version: VERSION,
        purl,
        licenses: licenses("Apache-2.0"),
      },
    },
    components: [
      ...PROGRAMS.map((program) => programEntry(architecture, program)),
      IMAGE_ENTRY,
      ...components.map(libraryEntry),
    ],
    dependencies: [
      { ref: purl, dependsOn: [...PROGRAMS, IMAGE] },
      ...PROGRAMS.map((program) => ({ ref: program, dependsOn: heldBy(program) })),
      { ref: IMAGE, dependsOn: [...PROGRAMS, ...heldBy(IMAGE)] },
    ],
  };
  const header = {
    bomFormat: "CycloneDX",
    specVersion: "1.6",
    serialNumber: `urn:uuid:${uuidOf(content)}`,
    version: 1,
  };
  return `${JSON.stringify({ ...header, ...content }, undefined, 2)}\n`;
}
