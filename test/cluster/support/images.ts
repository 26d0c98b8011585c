// The images on every node: ours, made as for a release, and busybox for everything else.
import { join } from "node:path";
import { amd64ImageArchive } from "../../../scripts/release/image.ts";
import { VERSION } from "../../../src/version.ts";
import { importImage } from "../../clients/support/containerd.ts";
import type { Sandbox } from "../../clients/support/sandbox.ts";
import { IMAGE_NAME } from "../../release/manifests.ts";
import { makeStandInImages } from "../../release/stand-in-images.ts";

export const OUR_IMAGE = `${IMAGE_NAME}:${VERSION}`;

/** The /flannel of the image that stands in for upstream's. */
export const UPSTREAM_FLANNEL = join(import.meta.dirname, "upstream-flannel.sh");

/** Waits for SIGTERM, which a container's first process ignores unless it has a handler. */
export const IDLE = "trap exit TERM; sleep 2147483647 & wait";

/** The pause image and the workload's. It listens on no port, since some pods share the node's network. */
export const BUSYBOX = { name: "localhost/busybox:idle", command: ["/bin/sh", "-c", IDLE] };

let ourArchive: Buffer | undefined;

export function importFlannelImages(sandbox: Sandbox) {
  const archive = "/run/tmp/flannelette-image.tar";
  sandbox.node.write(archive, (ourArchive ??= amd64ImageArchive()));
  importImage(sandbox, archive, "--base-name", IMAGE_NAME);
  importImage(sandbox, makeStandInImages(sandbox.node, UPSTREAM_FLANNEL));
}
