// An image like upstream's, around the flanneld that FLANNELETTE_UPSTREAM_FLANNELD names: with cp and iptables-nft.
import { existsSync, realpathSync } from "node:fs";
import { toolPath } from "../../../scripts/tools/index.ts";
import { multiarch } from "../../../scripts/tools/launcher.ts";
import { toolHome } from "../../../scripts/tools/paths.ts";
import { packImage } from "../../clients/support/image.ts";
import type { Worker } from "./worker.ts";

export const UPSTREAM_DAEMON = process.env.FLANNELETTE_UPSTREAM_FLANNELD;
export const UPSTREAM_IMAGE = "localhost/flannel:upstream";

const PLACE = "/run/upstream-image";
const LIBRARIES = `usr/lib/${multiarch}`;

const FILL = `mkdir -p ${PLACE}/rootfs; cd ${PLACE}/rootfs; mkdir -p bin opt/bin ${LIBRARIES}
  cp "$1" opt/bin/flanneld; cp "$2" bin/busybox; ln -s busybox bin/cp
  cp "$3/usr/sbin/xtables-nft-multi" bin; cp -a "$3/${LIBRARIES}/xtables" ${LIBRARIES}
  for name in iptables ip6tables iptables-restore ip6tables-restore; do ln -s xtables-nft-multi bin/$name; done
  LD_LIBRARY_PATH=$3/${LIBRARIES} ldd opt/bin/flanneld bin/xtables-nft-multi ${LIBRARIES}/xtables/* >../needed || true
  cp $(awk '$2 == "=>" { print $3 }' ../needed | sort -u) ${LIBRARIES}
  cp --parents $(awk '/^\\t\\// { print $1 }' ../needed | sort -u) .`;

export function importUpstreamImage(node: Worker) {
  const iptablesRoot = existsSync(toolHome("iptables")) ? toolHome("iptables") : "";
  node.host.sh(FILL, UPSTREAM_DAEMON!, realpathSync(toolPath("busybox")), iptablesRoot);
  node.importImage(packImage(node.host, PLACE, [UPSTREAM_IMAGE]));
}
