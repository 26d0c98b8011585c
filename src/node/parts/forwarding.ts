// The part of the node that is IP forwarding. IPv6 has one switch. IPv4 has one for each link too, which the general one sets.
import { ensureForwarding, forwardingSysctl } from "../../attachments/bridge/forwarding.ts";
import type { Family } from "../../ip/address.ts";
import { Drift, type Drifts, restoring } from "../findings/drift.ts";
import { bySysctl, sysctlName } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import type { Pod } from "../spec/pods.ts";
import { networkStep } from "./mending.ts";

function forwardingDrift(family: Family, evidence: string, sysctl: string): Drift {
  const summary = `IPv${family} forwarding is off, so pods reach nothing beyond the node`;
  return new Drift("routes", "forwarding-off", summary, evidence, bySysctl(sysctl, "1"))
    .because(`${family}`)
    .about(sysctl);
}

/** Returns a drift if IPv4 packets that arrive on this link are not forwarded, although the general switch is on. */
export function linkForwardingDrift(snapshot: Snapshot, link: string): Drift | undefined {
  const sysctl = `ipv4/conf/${link}/forwarding`;
  if (snapshot.sysctl(sysctl) !== "0" || snapshot.sysctl(forwardingSysctl(4)) === "0") return undefined;
  return forwardingDrift(4, `${sysctlName(sysctl)} is 0`, sysctl);
}

function compareFamily(spec: NetworkSpec, snapshot: Snapshot, family: Family): Drift | undefined {
  const sysctl = forwardingSysctl(family);
  if (snapshot.sysctl(sysctl) !== "0")
    return family === 4 ? linkForwardingDrift(snapshot, spec.gatewayLinkName()) : undefined;
  const evidence = `${sysctlName(sysctl)} is 0; each ADD turns it on, but reloading the sysctls may turn it off again`;
  const drift = forwardingDrift(family, evidence, sysctl);
  const needsIt = (pod: Pod): boolean =>
    spec.mayMend(pod) && pod.addresses.some(({ address }) => address.family === family);
  if (!spec.pods.some((pod) => needsIt(pod))) return drift;
  const step = networkStep(spec, (host) => {
    ensureForwarding(host.socket, family);
  });
  return drift.mendedBy(restoring("forwarding", sysctlName(sysctl), "off", step));
}

export function compareForwarding(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  if (!spec.network.isRoutedByHost()) return;
  for (const family of spec.families()) drifts.add(compareFamily(spec, snapshot, family));
}
