// The part of the node that lies inside pods: each pod's interface, addresses, routes and loopback. repair never changes it.
import { compareAddress, routesVia } from "../../attachments/bridge/compare.ts";
import { addressesHeldBy } from "../../attachments/veths/inventory.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Route } from "../../ip/route.ts";
import { Drift, type Drifts } from "../findings/drift.ts";
import { byRecreating } from "../findings/remedies.ts";
import type { Interior } from "../snapshot/pod-interior.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describePod, type Pod } from "../spec/pods.ts";

export function brokenInside(pod: Pod, what: string): Drift {
  const summary = "the network inside a pod is not as ADD left it";
  return new Drift("bridge", "pod-broken", summary, `${describePod(pod)} ${what}`, byRecreating(pod)).in(pod);
}

function addressDrift(pod: Pod, { link, addresses }: Interior, wanted: Prefix): Drift | undefined {
  // A pod may give its address another prefix length, and still has it.
  const held = addresses.find(({ prefix }) => prefix.address.equals(wanted.address))?.prefix ?? wanted;
  const difference = compareAddress(addresses, held);
  if (difference === "missing") return brokenInside(pod, `has lost ${wanted.address.text} from ${link.name}`);
  if (difference === "duplicate") return brokenInside(pod, `found ${wanted.address.text} in use by another`);
  return link.usesArp ? undefined : brokenInside(pod, `has ARP switched off on ${link.name}`);
}

/** Finds a route that ADD made and that is gone. It is a warning, since the default route may do its work. */
function routeDrift(pod: Pod, { link, routes }: Interior, address: Prefix): Drift | undefined {
  if (address.hostBits() === 0) return undefined;
  const promised: readonly Route[] = pod.cached?.result.routes ?? [];
  const wanted = [address, ...promised.map((route) => route.dst)].filter(
    (dst) => dst.length > 0 && dst.address.family === address.address.family,
  );
  const lost = wanted.find((dst) => routesVia(routes, link, dst).length === 0);
  return lost === undefined ? undefined : brokenInside(pod, `has lost its route to ${lost.network().text}`).asWarning();
}

function compareInterior(spec: NetworkSpec, pod: Pod, interior: Interior, drifts: Drifts): void {
  for (const address of pod.addresses) {
    const drift =
      addressDrift(pod, interior, address) ??
      (spec.config === undefined ? undefined : routeDrift(pod, interior, address));
    drifts.add(drift?.about(address.address.text));
  }
  if (interior.isLoopbackUp || !spec.cache.hasLoopback(pod.owner?.containerId ?? "")) return;
  const evidence = `${describePod(pod)} has lo switched off`;
  drifts.add(
    new Drift("bridge", "loopback-down", "a pod cannot reach its own 127.0.0.1", evidence, byRecreating(pod))
      .in(pod)
      .asWarning(),
  );
}

function compareHolders(spec: NetworkSpec, drifts: Drifts): void {
  const firstHolders = new Map<string, Pod>();
  for (const pod of spec.pods) {
    for (const address of addressesHeldBy(pod.port)) {
      if (!spec.subnets.some((subnet) => subnet.contains(address))) continue;
      const first = firstHolders.get(address.text) ?? pod;
      firstHolders.set(address.text, first);
      if (first.port.link.index === pod.port.link.index) continue;
      for (const holder of [first, pod]) {
        const evidence = `${describePod(holder)} on ${holder.port.link.name} has it`;
        const drift = new Drift(
          "bridge",
          "duplicate-address",
          `two pods hold ${address.text}`,
          evidence,
          byRecreating(holder),
        );
        drifts.add(drift.because(address.text).in(holder));
      }
    }
  }
}

export function comparePodInterfaces(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (!spec.network.usesBridge() && !spec.network.isRoutedByHost()) return;
  for (const pod of spec.pods) {
    const port = pod.port.link;
    // While the host's end is down, the pod's has no carrier, which says nothing of the pod.
    if (!port.isUp || spec.config?.disableContainerInterface === true) continue;
    const interior = snapshot.interiorOf(port);
    if (!port.hasCarrier) drifts.add(brokenInside(pod, "has its interface down"));
    else if (interior !== undefined) compareInterior(spec, pod, interior, drifts);
  }
  compareHolders(spec, drifts);
}
