// Busybox in place of flannel's two images, under the names that flannel-chart/values.yaml has.
import { realpathSync } from "node:fs";
import { toolPath } from "../../scripts/tools/index.ts";
import type { TestNode } from "../support/index.ts";

export const FLANNEL_CHART = `${import.meta.dirname}/flannel-chart`;
export const STAND_IN_PLUGIN_IMAGE = "localhost/flannel-cni-plugin:stand-in";
const STAND_IN_FLANNELD_IMAGE = "localhost/flannel:stand-in";

const PLACE = "/run/stand-in";

/** Returns the path on `node` of an archive for `ctr images import`. The file `plugin` becomes upstream's /flannel. */
export function makeStandInImages(node: TestNode, plugin: string) {
  const [digest] = node
    .sh(
      `mkdir -p ${PLACE}/rootfs/bin; cd ${PLACE}; cp "$1" rootfs/bin/busybox; cp "$2" rootfs/flannel
      for applet in cp sh sleep; do ln -s busybox rootfs/bin/$applet; done
      tar -C rootfs -cf layer.tar .; sha256sum layer.tar`,
      realpathSync(toolPath("busybox")),
      plugin,
    )
    .split(" ");
  const config = {
    architecture: process.arch === "x64" ? "amd64" : process.arch,
    os: "linux",
    config: { Env: ["PATH=/bin"] },
    rootfs: { type: "layers", diff_ids: [`sha256:${digest}`] },
  };
  const names = [STAND_IN_PLUGIN_IMAGE, STAND_IN_FLANNELD_IMAGE];
  node.write(`${PLACE}/config.json`, JSON.stringify(config));
  node.write(
    `${PLACE}/manifest.json`,
    JSON.stringify([{ Config: "config.json", RepoTags: names, Layers: ["layer.tar"] }]),
  );
  node.sh(`cd ${PLACE}; tar -cf images.tar manifest.json config.json layer.tar`);
  return `${PLACE}/images.tar`;
}
