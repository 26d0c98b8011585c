// One OCI image for all architectures, as an archive in the format of the OCI Image Layout.
import { copyFileSync, mkdirSync, mkdtempDisposableSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, dirname, join, relative } from "node:path";
import { gzipSync } from "node:zlib";
import { VERSION } from "../../src/version.ts";
import { sha256, tar } from "./archive.ts";
import { type Architecture, ARCHITECTURES, binaryPath, PROGRAMS } from "./binaries.ts";
import { addIptables } from "./iptables.ts";

const INDEX = "application/vnd.oci.image.index.v1+json";
const MANIFEST = "application/vnd.oci.image.manifest.v1+json";
const CONFIG = "application/vnd.oci.image.config.v1+json";
const LAYER = "application/vnd.oci.image.layer.v1.tar+gzip";

const BLOBS = "blobs/sha256";

const LABELS = { "org.opencontainers.image.title": "flannelette", "org.opencontainers.image.version": VERSION };

/** Each link and the program that it leads to. The first three are the commands in flannel's manifest and chart. */
const LINKS = {
  "bin/cp": "flannelette",
  "opt/bin/flanneld": "flanneld",
  "opt/bin/install-conf": "flanneld",
  "bin/flanneld": "flanneld",
  "bin/flannelette": "flannelette",
};

/** The files that lie in `/` of one architecture's image. */
interface Contents {
  readonly architecture: Architecture;
  readonly files: readonly string[];
}

const json = (value: object): Buffer => Buffer.from(JSON.stringify(value));
const indexOf = (manifests: object[]): Buffer => json({ schemaVersion: 2, mediaType: INDEX, manifests });

/** Returns the blob's descriptor. */
function addBlob(layout: string, mediaType: string, bytes: Buffer): object {
  const hash = sha256(bytes);
  writeFileSync(join(layout, BLOBS, hash), bytes);
  return { mediaType, digest: `sha256:${hash}`, size: bytes.length };
}

function addOwnFiles(root: string, files: readonly string[]): void {
  for (const file of files) copyFileSync(file, join(root, basename(file)));
  for (const [link, program] of Object.entries(LINKS)) {
    mkdirSync(join(root, dirname(link)), { recursive: true });
    symlinkSync(relative(dirname(link), program), join(root, link));
  }
}

function layerOf(fill: (root: string) => void): Buffer {
  using root = mkdtempDisposableSync(join(tmpdir(), "flannelette-layer-"));
  fill(root.path);
  return tar(root.path, readdirSync(root.path).sort());
}

function addImage(layout: string, { architecture, files }: Contents): object {
  const platform = { architecture, os: "linux" };
  // iptables has a layer of its own, which a node need not pull again for the next release.
  const layers = [layerOf((root) => addIptables(root, architecture)), layerOf((root) => addOwnFiles(root, files))];
  const config = {
    ...platform,
    config: { Env: ["PATH=/bin:/usr/sbin"], Entrypoint: ["/flannelette"], Labels: LABELS },
    rootfs: { type: "layers", diff_ids: layers.map((layer) => `sha256:${sha256(layer)}`) },
  };
  const manifest = {
    schemaVersion: 2,
    mediaType: MANIFEST,
    config: addBlob(layout, CONFIG, json(config)),
    layers: layers.map((layer) => addBlob(layout, LAYER, gzipSync(layer))),
  };
  return { ...addBlob(layout, MANIFEST, json(manifest)), platform };
}

function archiveOf(contents: readonly Contents[]): Buffer {
  using scratch = mkdtempDisposableSync(join(tmpdir(), "flannelette-image-"));
  const layout = scratch.path;
  mkdirSync(join(layout, BLOBS), { recursive: true });
  const images = contents.map((each) => addImage(layout, each));
  // Only a tag: whoever imports or pushes the image chooses its name.
  const annotations = { "org.opencontainers.image.ref.name": VERSION };
  writeFileSync(join(layout, "index.json"), indexOf([{ ...addBlob(layout, INDEX, indexOf(images)), annotations }]));
  writeFileSync(join(layout, "oci-layout"), json({ imageLayoutVersion: "1.0.0" }));
  return tar(layout, ["oci-layout", "index.json", "blobs"]);
}

/** The files in each architecture's directory of `release` become its image. The link for kubectl stays out. */
export function imageArchive(release: string): Buffer {
  const filesIn = (directory: string): string[] =>
    readdirSync(directory, { withFileTypes: true }).flatMap((entry) =>
      entry.isFile() ? [join(directory, entry.name)] : [],
    );
  return archiveOf(
    ARCHITECTURES.map((architecture) => ({ architecture, files: filesIn(join(release, architecture)) })),
  );
}

/** For tests: the same image for amd64 alone, from dist/. It lacks the licences, so it must not be published. */
export function amd64ImageArchive(): Buffer {
  return archiveOf([{ architecture: "amd64", files: PROGRAMS.map((program) => binaryPath("amd64", program)) }]);
}
