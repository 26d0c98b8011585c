// Mending host ports: ours from their records, and upstream's from the runtime's cache.
import type { HostNetwork } from "../../attachments/host-network.ts";
import type { HostVeth } from "../../attachments/veth-inventory.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { asNetConf, type Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import { resultText } from "../../cni/result-print.ts";
import { parseJson } from "../../json/parse.ts";
import { jsonObject } from "../../json/value.ts";
import { reopenLocalnet } from "../../rules/host-ports/localnet.ts";
import { claimsOf, describeForward } from "../../rules/host-ports/mapping.ts";
import { hostPortDamage, restoreHostPorts } from "../../rules/host-ports/restore.ts";
import {
  listUpstreamHostPorts,
  removeUpstreamHostPorts,
  type UpstreamHostPort,
} from "../../rules/host-ports/upstream.ts";
import { onlyOwners } from "../../rules/owner-filter.ts";
import { reportLeases } from "../node/lease-report.ts";
import type { NetworkSnapshot } from "../node/network-snapshot.ts";
import { pluginConf } from "../node/network.ts";
import { type OwnPod, whileAlive } from "./own-pods.ts";
import { type Defect, leftOver, lost, type RepairPlan } from "./plan.ts";

/** Of every network. */
export function planOurHostPorts(plan: RepairPlan, snapshot: NetworkSnapshot): void {
  const { brokenChain, missing, stale, closed } = hostPortDamage(snapshot.host.nft, snapshot.host.socket);
  const defects: Defect[] = [
    ...stale.map((port) => leftOver("host-port", describeForward(port.forward), port.label.owner()?.containerId)),
    ...missing.map((port) =>
      lost("host-port", describeForward(port.forward), "missing", port.label.owner()?.containerId),
    ),
  ];
  if (brokenChain !== undefined && missing.length === 0) {
    defects.push(lost("host-port", `chain ${brokenChain}`, "damaged", undefined));
  }
  plan.add(defects, (host) => {
    restoreHostPorts(host.nft, host.socket);
  });
  const unreachable = closed.map((port) =>
    lost("host-port", describeForward(port.forward), "closed to 127.0.0.1", port.label.owner()?.containerId),
  );
  plan.add(unreachable, (host) => {
    reopenLocalnet(host.socket, closed);
  });
}

/**
 * Upstream's rules that lead into this network for a container that has no pod here. The rules are read before the
 * leases and links, since a pod gets those first. Where something that may be the pod is in sight, its rules stay.
 */
function findStaleUpstreamPorts(snapshot: NetworkSnapshot): UpstreamHostPort[] {
  const { network } = snapshot;
  const ports = listUpstreamHostPorts(snapshot.host.nft, true).filter(
    (port) => port.network === network.conf.name || snapshot.subnets.some((own) => own.contains(port.forward.target)),
  );
  if (ports.length === 0) return [];
  const holders = new Map<string, string>();
  for (const { lease, state } of reportLeases(network)) {
    if (state !== "dead") holders.set(lease.address.text, lease.owner.containerId);
  }
  using host = network.openHostNetwork();
  const inventory = host.inventory();
  const hasUnknownPod = inventory.foreignPortsOn(host.bridge).some((port) => port.addresses.length === 0);
  if (!inventory.isComplete) return [];
  return ports.filter(({ forward, containerId }) => {
    if (containerId === undefined) return false;
    const holder = holders.get(forward.target.text);
    if (holder !== undefined && holder !== "") return holder !== containerId;
    const isOthers = (port: HostVeth): boolean => (port.alias?.owner?.containerId ?? containerId) !== containerId;
    return !hasUnknownPod && inventory.holdersOf(forward.target).every((port) => isOthers(port));
  });
}

function removeUpstreamPort(host: HostNetwork, stale: UpstreamHostPort): void {
  const network = stale.network ?? host.conf.name;
  const owner: Attachment = { network, containerId: stale.containerId ?? "", ifName: "" };
  const leadsElsewhere = (port: UpstreamHostPort): boolean => !port.forward.target.equals(stale.forward.target);
  removeUpstreamHostPorts(host.nft, onlyOwners(network, [owner]), true, leadsElsewhere);
}

/** The ADD that the runtime sent to portmap for this pod. Undefined unless its cache and the config tell. */
function portmapCall(snapshot: NetworkSnapshot, { pod, owner }: OwnPod): Call | undefined {
  const { network, directories } = snapshot;
  const entry = network.file.entryOfType(PORTMAP);
  const cached = pod.cached;
  if (entry === undefined || cached === undefined) return undefined;
  const { interfaces, ips, routes, dns } = cached.result;
  const netns = interfaces.find((link) => link.sandbox !== "")?.sandbox;
  if (netns === undefined) return undefined;
  const conf = pluginConf(network.file, entry);
  const result = resultText({ version: conf.version, interfaces, ips, routes, dns });
  const mappings = cached.capabilities.peek("portMappings").value;
  const input = conf.root.value
    .with("runtimeConfig", jsonObject().add("portMappings", mappings))
    .with("prevResult", parseJson(Buffer.from(result)));
  return { verb: "ADD", conf: asNetConf(input), attachment: owner, netns, args: "", pluginPath: directories.bins };
}

/** Upstream keeps no record, so the node's portmap, whichever that is now, gets the pod's ADD again. */
function planLostUpstreamPorts(
  plan: RepairPlan,
  snapshot: NetworkSnapshot,
  pods: readonly OwnPod[],
  stale: readonly UpstreamHostPort[],
): void {
  snapshot.readHostPorts();
  const { wanted, published } = snapshot.hostPorts;
  const going = new Set<string>(stale.map((port) => describeForward(port.forward)));
  const claims = claimsOf(
    published.map((port) => port.forward).filter((forward) => !going.has(describeForward(forward))),
  );
  const missing = wanted.filter((port) => !port.isOurs && !claims.cover(port.forward));
  for (const own of pods) {
    const ports = missing.filter((port) => port.pod.port.link.index === own.port.link.index);
    const call = ports.length === 0 ? undefined : portmapCall(snapshot, own);
    if (call === undefined) continue;
    const defects = ports.map((port) =>
      lost("host-port", describeForward(port.forward), "missing", own.owner.containerId),
    );
    plan.add(defects, (host) => {
      whileAlive(host, own, () => void runPlugin(PORTMAP, "ADD", call));
    });
  }
}

export function planUpstreamHostPorts(plan: RepairPlan, snapshot: NetworkSnapshot, pods: readonly OwnPod[]): void {
  const stale = findStaleUpstreamPorts(snapshot);
  for (const port of stale) {
    plan.add([leftOver("host-port", describeForward(port.forward), port.containerId)], (host) => {
      removeUpstreamPort(host, port);
    });
  }
  planLostUpstreamPorts(plan, snapshot, pods, stale);
}
