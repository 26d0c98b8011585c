// The one comparison of a node: each part compares its share of the wanted state with a snapshot of the kernel.
import type { AreaName } from "./findings/areas.ts";
import { Drifts } from "./findings/drift.ts";
import { compareAdmissions } from "./parts/admissions.ts";
import { compareBandwidth } from "./parts/bandwidth.ts";
import { compareBridgePart } from "./parts/bridge.ts";
import { compareForwarding } from "./parts/forwarding.ts";
import { compareGateways } from "./parts/gateways.ts";
import { compareHostPorts } from "./parts/host-ports.ts";
import { compareLeases } from "./parts/leases.ts";
import { compareMasquerade } from "./parts/masquerade.ts";
import { comparePeers } from "./parts/peers.ts";
import { comparePodInterfaces } from "./parts/pod-interfaces.ts";
import { comparePorts } from "./parts/ports.ts";
import { compareSpoofChecks } from "./parts/spoof-checks.ts";
import { compareTuning } from "./parts/tuning.ts";
import { compareTunnels } from "./parts/tunnels.ts";
import type { Snapshot } from "./snapshot/snapshot.ts";
import type { NetworkSpec } from "./spec/node-spec.ts";
import { reasonOf } from "./wording.ts";

interface Part {
  /** Names the part in a message. */
  readonly name: string;
  readonly area: AreaName;
  /** Adds the part's drifts. It only reads, and may look up the drifts of the parts before it. */
  readonly compare: (spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts) => void;
}

/** The parts are mended in this order. What dead pods left goes before rules are restored, since it may be in their way. */
const PARTS: readonly Part[] = [
  { name: "the bridge", area: "bridge", compare: compareBridgePart },
  { name: "the pods' ports", area: "bridge", compare: comparePorts },
  { name: "the inside of pods", area: "bridge", compare: comparePodInterfaces },
  { name: "the gateway", area: "bridge", compare: compareGateways },
  { name: "forwarding", area: "routes", compare: compareForwarding },
  { name: "the leases", area: "leases", compare: compareLeases },
  { name: "the masquerade", area: "firewall", compare: compareMasquerade },
  { name: "the spoof checks", area: "firewall", compare: compareSpoofChecks },
  { name: "the host ports", area: "host ports", compare: compareHostPorts },
  { name: "the bandwidth limits", area: "bridge", compare: compareBandwidth },
  { name: "the firewall plugin's rules", area: "firewall", compare: compareAdmissions },
  { name: "the tuned links", area: "bridge", compare: compareTuning },
  { name: "the tunnel", area: "overlay", compare: compareTunnels },
  { name: "the peers", area: "overlay", compare: comparePeers },
];

/** Returns a network's drifts. A part that cannot be read is reported to `onFailure`, and does not stop the others. */
export function compareNetwork(
  spec: NetworkSpec,
  snapshot: Snapshot,
  onFailure: (area: AreaName, part: string, reason: string) => void,
): Drifts {
  const drifts = new Drifts();
  for (const part of PARTS) {
    try {
      part.compare(spec, snapshot, drifts);
    } catch (error) {
      onFailure(part.area, part.name, reasonOf(error));
    }
  }
  return drifts;
}
