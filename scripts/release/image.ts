// One OCI image for all architectures, as an archive in the format of the OCI Image Layout.
import { mkdirSync, mkdtempDisposableSync, readdirSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { gzipSync } from "node:zlib";
import { VERSION } from "../../src/version.ts";
import { sha256, tar } from "./archive.ts";
import { type Architecture, ARCHITECTURES } from "./binaries.ts";

const INDEX = "application/vnd.oci.image.index.v1+json";
const MANIFEST = "application/vnd.oci.image.manifest.v1+json";
const CONFIG = "application/vnd.oci.image.config.v1+json";
const LAYER = "application/vnd.oci.image.layer.v1.tar+gzip";

const BLOBS = "blobs/sha256";

const LABELS = { "org.opencontainers.image.title": "flannelette", "org.opencontainers.image.version": VERSION };

const json = (value: object): Buffer => Buffer.from(JSON.stringify(value));
const indexOf = (manifests: object[]): Buffer => json({ schemaVersion: 2, mediaType: INDEX, manifests });

/** Returns the blob's descriptor. */
function addBlob(layout: string, mediaType: string, bytes: Buffer): object {
  const hash = sha256(bytes);
  writeFileSync(join(layout, BLOBS, hash), bytes);
  return { mediaType, digest: `sha256:${hash}`, size: bytes.length };
}

function addImage(layout: string, architecture: Architecture, root: string): object {
  const platform = { architecture, os: "linux" };
  const layer = tar(root, readdirSync(root).sort());
  const config = {
    ...platform,
    config: { Entrypoint: ["/flannelette"], Labels: LABELS },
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

/** Each architecture's directory in `release` becomes the whole file system of its image. */
export function imageArchive(release: string): Buffer {
  using scratch = mkdtempDisposableSync(join(tmpdir(), "flannelette-image-"));
  const layout = scratch.path;
  mkdirSync(join(layout, BLOBS), { recursive: true });
  const images = ARCHITECTURES.map((architecture) => addImage(layout, architecture, join(release, architecture)));
  // Only a tag: whoever imports or pushes the image chooses its name.
  const annotations = { "org.opencontainers.image.ref.name": VERSION };
  writeFileSync(join(layout, "index.json"), indexOf([{ ...addBlob(layout, INDEX, indexOf(images)), annotations }]));
  writeFileSync(join(layout, "oci-layout"), json({ imageLayoutVersion: "1.0.0" }));
  return tar(layout, ["oci-layout", "index.json", "blobs"]);
}
