// A busybox root file system and an image of it, which serves as pause container and workload alike.
import { realpathSync } from "node:fs";
import { dirname } from "node:path";
import { toolPath } from "../../../scripts/tools/index.ts";
import type { TestNode } from "../../support/index.ts";

export const ROOTFS = "/run/busybox/rootfs";
export const IMAGE = "localhost/busybox:1";
export const PAGE = "hello from the pod\n";

/** Serves PAGE on port 80, until it is killed. */
export const WEB_SERVER = ["/bin/httpd", "-f", "-p", "80", "-h", "/www"];

export function makeRootfs(node: TestNode) {
  node.write(`${ROOTFS}/www/index.html`, PAGE);
  node.sh(
    `cd ${ROOTFS}; mkdir bin proc sys dev etc tmp; cp "$1" bin/busybox
    for applet in sh ip ping httpd sleep cat nc; do ln -s busybox bin/$applet; done`,
    realpathSync(toolPath("busybox")),
  );
}

export const WEB_IMAGE = { name: IMAGE, command: WEB_SERVER };

/** Packs `directory`/rootfs as `docker save` would, and returns the archive's path. */
export function packImage(node: TestNode, directory: string, names: string[], command?: string[]) {
  const [digest] = node.sh(`cd ${directory}; tar -C rootfs -cf layer.tar .; sha256sum layer.tar`).split(" ");
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    config: { Env: ["PATH=/bin"], Cmd: command },
    rootfs: { type: "layers", diff_ids: [`sha256:${digest}`] },
  };
  const manifest = [{ Config: "config.json", RepoTags: names, Layers: ["layer.tar"] }];
  node.write(`${directory}/config.json`, JSON.stringify(config));
  node.write(`${directory}/manifest.json`, JSON.stringify(manifest));
  node.sh(`cd ${directory}; tar -cf image.tar manifest.json config.json layer.tar`);
  return `${directory}/image.tar`;
}

/** An image of what `makeRootfs` made. */
export function makeImage(node: TestNode, { name, command } = WEB_IMAGE) {
  return packImage(node, dirname(ROOTFS), [name], command);
}
