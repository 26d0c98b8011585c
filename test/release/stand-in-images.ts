// Busybox in place of flannel's plugin image, under the name that flannel-chart/values.yaml has, and of its sidecar's.
import { realpathSync } from "node:fs";
import { toolPath } from "../../scripts/tools/index.ts";
import { packImage } from "../clients/support/image.ts";
import type { TestNode } from "../support/index.ts";

export const FLANNEL_CHART = `${import.meta.dirname}/flannel-chart`;
export const STAND_IN_PLUGIN_IMAGE = "localhost/flannel-cni-plugin:stand-in";
export const STAND_IN_NETPOL_IMAGE = "localhost/kube-network-policies:stand-in";

const PLACE = "/run/stand-in";

/** Returns the path on `node` of an archive for `ctr images import`. The file `plugin` becomes upstream's /flannel. */
export function makeStandInImages(node: TestNode, plugin: string) {
  node.write(`${PLACE}/rootfs/bin/netpol`, '#!/bin/sh\necho "$@"; trap exit TERM; sleep 2147483647 & wait\n', 0o755);
  node.sh(
    `cd ${PLACE}/rootfs; cp "$1" bin/busybox; cp "$2" flannel
    for applet in cp sh sleep; do ln -s busybox bin/$applet; done`,
    realpathSync(toolPath("busybox")),
    plugin,
  );
  return packImage(node, PLACE, [STAND_IN_PLUGIN_IMAGE, STAND_IN_NETPOL_IMAGE]);
}
