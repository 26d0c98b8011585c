// Reboots, lost links to the store, and the state that a daemon saves. Every node has a /var/lib of its own.
import { expect } from "vitest";
import type { Flanneld, Launch } from "./flanneld.ts";
import { eventually, type LanNode } from "./lan.ts";

export const STATE_DIR = "/var/lib/flannelette";
export const STATE_FILE = `${STATE_DIR}/state`;

/** Cuts the wait for the store to a second. A shorter timeout would also end the syncs of a busy machine. */
export const IMPATIENT: Launch = { env: { FLANNELETTE_TIMEOUT_MS: "3000" } };

/** Ends the daemon as a power cut would, and takes away what does not outlast one. */
export async function reboot(daemon: Flanneld) {
  await daemon.stop("SIGKILL");
  daemon.node.sh(`rm -rf /run/flannel
    for link in flannel.1 flannel-v6.1 flannel-wg cni0 veth0; do ip link del $link 2>/dev/null || true; done
    ip route flush proto 102`);
}

/** Keeps the node from one TCP port. The result lets it through again. */
export function cutOff(node: LanNode, port: number, how: "drop" | "reject") {
  const verdict = how === "drop" ? "drop" : "reject with tcp reset";
  const chain = `chain out { type filter hook output priority 0; tcp dport ${port} ${verdict}; }`;
  node.must(["nft", "-f", "-"], { input: `table inet cut${port} {\n${chain}\n}\n` });
  return () => void node.must(["nft", `delete table inet cut${port}`]);
}

/** Waits until the saved state has this many peers. */
export function savesPeers(node: LanNode, count: number) {
  return eventually(() => expect(node.read(STATE_FILE).trimEnd().split("\n")).toHaveLength(2 + count));
}
