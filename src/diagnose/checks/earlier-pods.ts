// Finds pods that another config set up, before flannel's came first.
import { NO_NAMESPACE } from "../../netlink/route/link.ts";
import type { ConfigFile } from "../../node/spec/conf-dir.ts";
import type { Snapshot } from "../../node/snapshot/snapshot.ts";
import { networkOf } from "../../node/spec/network.ts";
import { describePod, type Pod, readPods } from "../../node/spec/pods.ts";
import type { RuntimeCache } from "../../node/spec/runtime-cache.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { byRecreating, fixText } from "../../node/findings/remedies.ts";
import { someOf } from "../../node/wording.ts";
import type { Look } from "../../node/looks.ts";

/** Whether the pod has a Kubernetes name. podman names a container's namespace after the container. */
function isOfKubernetes(pod: Pod): boolean {
  const parts = (pod.name ?? "").split("/");
  return parts.length === 2 && parts[0] !== "" && parts[0] !== parts[1];
}

/** Returns the pods in the runtime's cache, which also knows those whose config has been removed. */
function podsInCache(snapshot: Snapshot, cache: RuntimeCache): Pod[] {
  const pods: Pod[] = [];
  for (const port of snapshot.inventory.ports) {
    const cached = cache.behind(port.link);
    if (cached !== undefined)
      pods.push({ port, owner: cached.owner, name: cached.pod, addresses: port.addresses, cached });
  }
  return pods.filter((pod) => isOfKubernetes(pod));
}

export function checkEarlierPods(
  findings: Findings,
  snapshot: Snapshot,
  cache: RuntimeCache,
  ownPods: readonly Pod[],
  laterFiles: readonly ConfigFile[],
  look: Look,
): void {
  const strays: Pod[] = [];
  for (const file of laterFiles) {
    const network = networkOf(file, undefined);
    if (network === undefined || !network.usesBridge()) continue;
    // These engines keep their own networks in the same directory.
    const isEngines = ["podman", "nerdctl"].some((engine) => file.name.includes(engine));
    strays.push(...readPods(snapshot, network, cache).filter((pod) => isOfKubernetes(pod) || !isEngines));
  }
  strays.push(...podsInCache(snapshot, cache));
  // A pod with several interfaces is sound if one of them is flannel's.
  const known = new Set<number>(ownPods.map((pod) => pod.port.link.peerNamespace ?? NO_NAMESPACE));
  const pods = strays.filter((pod) => {
    const namespace = pod.port.link.peerNamespace ?? NO_NAMESPACE;
    const isNew = !known.has(namespace) && pod.addresses.length > 0;
    known.add(namespace);
    return isNew && look.recordSighting(`earlier pod ${pod.port.link.name}`);
  });
  if (pods.length === 0) return;
  const bridgeOf = (pod: Pod): string => snapshot.linkAt(pod.port.link.master)?.name ?? "no bridge";
  findings.add({
    severity: pods.some((pod) => isOfKubernetes(pod)) ? "problem" : "warning",
    id: "stray-pods",
    summary: "pods from before flannel's config are outside its network, so other nodes cannot reach them",
    evidence: someOf(pods.map((pod) => `${describePod(pod)} is on ${bridgeOf(pod)}`)),
    fix: fixText(pods.map((pod) => byRecreating(pod))),
    isRepairable: false,
  });
}
