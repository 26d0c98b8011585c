// One OCI image for all architectures, as an archive in the format of the OCI Image Layout.
import { copyFileSync, mkdirSync, mkdtempDisposableSync, readdirSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { basename, join } from "node:path";
import { gzipSync } from "node:zlib";
import { VERSION } from "../../src/version.ts";
import { sha256, tar } from "./archive.ts";
import { type Architecture, ARCHITECTURES, binaryPath, PROGRAMS } from "./binaries.ts";

const INDEX = "application/vnd.oci.image.index.v1+json";
const MANIFEST = "application/vnd.oci.image.manifest.v1+json";
const CONFIG = "application/vnd.oci.image.config.v1+json";
const LAYER = "application/vnd.oci.image.layer.v1.tar+gzip";

const BLOBS = "blobs/sha256";

const LABELS = { "org.opencontainers.image.title": "flannelette", "org.opencontainers.image.version": VERSION };

/** The names of the tool on the image's PATH. Under the first, it answers the command in flannel's manifest and chart. */
const COMMANDS = ["cp", "flannelette"];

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

function layerOf(files: readonly string[]): Buffer {
  using root = mkdtempDisposableSync(join(tmpdir(), "flannelette-layer-"));
  for (const file of files) copyFileSync(file, join(root.path, basename(file)));
  mkdirSync(join(root.path, "bin"));
  for (const command of COMMANDS) symlinkSync("../flannelette", join(root.path, "bin", command));
  return tar(root.path, readdirSync(root.path).sort());
}

function addImage(layout: string, { architecture, files }: Contents): object {
  const platform = { architecture, os: "linux" };
  const layer = layerOf(files);
  const config = {
    ...platform,
    config: { Env: ["PATH=/bin"], Entrypoint: ["/flannelette"], Labels: LABELS },
    rootfs: { type: "layers", diff_ids: [`sha256:${sha256(layer)}`] },
  };
  const manifest = {
    schemaVersion: 2,
    mediaType: MANIFEST,
    config: addBlob(layout, CONFIG, json(config)),
    layers: [addBlob(layout, LAYER, gzipSync(layer))],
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

/** The files in each architecture's directory of `release` become its image. */
export function imageArchive(release: string): Buffer {
  const filesIn = (directory: string): string[] => readdirSync(directory).map((name) => join(directory, name));
  return archiveOf(
    ARCHITECTURES.map((architecture) => ({ architecture, files: filesIn(join(release, architecture)) })),
  );
}

/** For tests: the same image for amd64 alone, from dist/. It lacks the licences, so it must not be published. */
export function amd64ImageArchive(): Buffer {
  return archiveOf([{ architecture: "amd64", files: PROGRAMS.map((program) => binaryPath("amd64", program)) }]);
}
