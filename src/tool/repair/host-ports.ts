// Mending host ports: ours from their records, and upstream's from the runtime's cache.
import type { HostNetwork } from "../../attachments/host-network.ts";
import { type DamagedPorts, healHostPorts, PortComparison } from "../../attachments/host-ports/heal.ts";
import type { PortHost } from "../../attachments/host-ports/port-host.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { asNetConf, type Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import { resultText } from "../../cni/result-print.ts";
import { parseJson } from "../../json/parse.ts";
import { jsonObject } from "../../json/value.ts";
import { UNKNOWN_RULES, writeLedger } from "../../rules/host-ports/ledger.ts";
import { guardedBridges, isOpenToLocalhost, lacksGuardRule, linkToPod } from "../../rules/host-ports/localnet.ts";
import { Claims, describeForward, type Forward, forwardsMissing } from "../../rules/host-ports/mapping.ts";
import { forwardsOf } from "../../rules/host-ports/publication.ts";
import { reportLeases } from "../../node/snapshot/lease-report.ts";
import type { NetworkSnapshot } from "../../node/snapshot/network-snapshot.ts";
import { type Network, pluginConf } from "../../node/spec/network.ts";
import { describeContainer } from "../../node/snapshot/pods.ts";
import { type OwnPod, whileAlive } from "./own-pods.ts";
import { type Defect, leftOver, lost, type RepairPlan } from "./plan.ts";

/** The lease tells whose an address is when upstream's bridge has attached the pod, since its veth has no alias. */
function portHostOf(host: HostNetwork, network: Network): PortHost {
  const owners = new Map<string, Attachment>();
  for (const { lease, state } of reportLeases(network)) {
    if (state !== "dead" && lease.owner.containerId !== "") owners.set(lease.address.text, lease.owner);
  }
  return { tables: host.tables, routes: host.socket, knownOwner: (address) => owners.get(address.text) };
}

function damageOf({ publication, problem }: DamagedPorts, published: readonly Forward[]): Defect[] {
  const containerId = publication.owner.containerId;
  const missing = forwardsMissing(forwardsOf(publication), published);
  if (missing.length === 0) return [lost("host-port", `of ${describeContainer(containerId)}`, problem, containerId)];
  return missing.map((forward) => lost("host-port", describeForward(forward), "missing", containerId));
}

/** Plans the changes to the host ports of every network. Returns the ports of dead pods, which will go. */
export function planRecordedHostPorts(plan: RepairPlan, snapshot: NetworkSnapshot): Forward[] {
  using looking = snapshot.network.openHostNetwork();
  const host = portHostOf(looking, snapshot.network);
  const comparison = new PortComparison(host);
  const defects: Defect[] = [];
  const going: Forward[] = [];
  for (const { ports, targets } of comparison.dead) {
    for (const forward of ports.forwards()) {
      if (!targets.some((target) => target.equals(forward.target))) continue;
      going.push(forward);
      defects.push(
        leftOver("host-port", describeForward(forward), ports.containerId === "" ? undefined : ports.containerId),
      );
    }
  }
  const published = comparison.published.flatMap((ports) => ports.forwards());
  for (const damaged of comparison.damaged) {
    for (const defect of damageOf(damaged, published)) defects.push(defect);
  }
  for (const publication of comparison.live) {
    const first = forwardsOf(publication).find((forward) => forward.target.family === 4);
    if (first === undefined || publication.options.masquerade === "none") continue;
    const link = linkToPod(host.routes, first.target, publication.vethIndex);
    const isClosed = link === undefined ? publication.vethIndex !== 0 : !isOpenToLocalhost(link);
    if (isClosed)
      defects.push(lost("host-port", describeForward(first), "closed to 127.0.0.1", publication.owner.containerId));
  }
  for (const bridge of guardedBridges(host.routes)) {
    if (lacksGuardRule(host.tables, bridge))
      defects.push(lost("host-port", `guard of 127.0.0.1 on ${bridge.name}`, "missing", undefined));
  }
  const isHere = (forward: Forward): boolean => snapshot.subnets.some((subnet) => subnet.contains(forward.target));
  plan.add(snapshot.isPrimary || going.some((forward) => isHere(forward)) ? defects : [], (mending) => {
    writeLedger(UNKNOWN_RULES);
    healHostPorts(portHostOf(mending, snapshot.network));
  });
  return going;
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
export function planLostUpstreamPorts(
  plan: RepairPlan,
  snapshot: NetworkSnapshot,
  pods: readonly OwnPod[],
  stale: readonly Forward[],
): void {
  snapshot.readHostPorts();
  const { wanted, published } = snapshot.hostPorts;
  const going = new Set<string>(stale.map((forward) => describeForward(forward)));
  const claims = new Claims(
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
