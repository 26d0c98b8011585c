import { toolPath } from "../../../scripts/tools/index.ts";
import { CNI_PATH, waitUntil } from "../../support/index.ts";
import { makeImage, makeRootfs, WEB_IMAGE } from "./image.ts";
import type { Sandbox } from "./sandbox.ts";

export const CONTAINERD_SOCKET = "/run/containerd/containerd.sock";
const RUNTIME_PATH = "/run/runtime-bin";

// Without restrict_oom_score_adj no pod starts where root lacks CAP_SYS_RESOURCE.
const config = (pauseImage: string) => `version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "${pauseImage}"
  restrict_oom_score_adj = true
  disable_apparmor = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "${CNI_PATH}"
  conf_dir = "/etc/cni/net.d"
`;

/**
 * Starts containerd with its pause image imported for CRI. Write the conflist first, or wait until it has been noticed.
 * The plugins inherit its PATH, which holds only its shim and runc, unless `withIptables` is set.
 */
export function startContainerd(sandbox: Sandbox, { withIptables = false, pause = WEB_IMAGE } = {}) {
  const { node } = sandbox;
  makeRootfs(node);
  node.write("/run/containerd.toml", config(pause.name));
  const programs = [
    "containerd",
    "containerd-shim-runc-v2",
    "runc",
    ...(withIptables ? ["iptables", "ip6tables"] : []),
  ];
  node.sh(`mkdir ${RUNTIME_PATH}; ln -s "$@" ${RUNTIME_PATH}`, ...programs.map(toolPath));
  sandbox.daemonWithPath(RUNTIME_PATH, "containerd", "--log-level", "warn", "--config", "/run/containerd.toml");
  waitUntil("containerd listens", () => node.exists(CONTAINERD_SOCKET), 120_000);
  importImage(sandbox, makeImage(node, pause));
}

/** Makes the images in an archive known to CRI. `options` go to `ctr images import`. */
export function importImage(sandbox: Sandbox, archive: string, ...options: string[]) {
  sandbox.must(["ctr", "--namespace", "k8s.io", "images", "import", ...options, archive]);
}
