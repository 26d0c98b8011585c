// The part of the node that is its host ports. Ours are restored from their records, and upstream's from the runtime's cache.
import { type DamagedPorts, healHostPorts, PortComparison } from "../../attachments/host-ports/heal.ts";
import { oldPublications } from "../../attachments/host-ports/migrate.ts";
import type { PortHost } from "../../attachments/host-ports/port-host.ts";
import { lazyInventory } from "../../attachments/veths/inventory.ts";
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import type { Address } from "../../ip/address.ts";
import { protocolName } from "../../ip/protocol.ts";
import { leaseFilesOf } from "../../ipam/store/lease-files.ts";
import type { Link } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { UNKNOWN_RULES, writeLedger } from "../../rules/host-ports/ledger.ts";
import { guardedBridges, isOpenToLocalhost, lacksGuardRule, linkToPod } from "../../rules/host-ports/localnet.ts";
import { Claims, describeForward, type Forward, forwardsMissing } from "../../rules/host-ports/mapping.ts";
import { listOldPorts } from "../../rules/host-ports/old-maps.ts";
import { forwardsOf, type Publication } from "../../rules/host-ports/publication.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { findProgram } from "../../sys/process.ts";
import { Drift, type Drifts, type MendStep, removing, restoring } from "../findings/drift.ts";
import type { Remedy } from "../findings/remedies.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { HostPorts } from "../spec/host-ports.ts";
import type { NetworkSpec } from "../spec/node-spec.ts";
import { describeContainer, describePod, type Pod } from "../spec/pods.ts";
import { networkStep, remedyByHand, whileAlive } from "./mending.ts";

export function lostPortDrift(evidence: string, remedy: Remedy | undefined): Drift {
  return new Drift(
    "host ports",
    "host-port-lost",
    "host ports lead nowhere, as after a firewall reload",
    evidence,
    remedy,
  );
}

export function describePort({ protocol, hostPort }: Forward, holder: string): string {
  return `${protocolName(protocol)} port ${hostPort} of ${holder}`;
}

export function describeDeadOwner(spec: NetworkSpec, containerId: string): string {
  return spec.cache.podOf(containerId) ?? (containerId === "" ? "a container" : describeContainer(containerId));
}

/** Upstream's veths have no alias, so the leases of all networks have to tell whose an address is. */
function portHostOf(spec: NetworkSpec, tables: HostTables, routes: Netlink): PortHost {
  const files = spec.allNetworks
    .filter((network) => network.hasLeases())
    .map((network) => leaseFilesOf(network.delegate));
  const inventory = lazyInventory(routes);
  const knownOwner = (address: Address): Attachment | undefined => {
    const holders = inventory().holdersOf(address);
    if (holders.length === 0 || holders.some((port) => port.isOurs)) return undefined;
    return files
      .map((directory) => directory.read(address)?.owner)
      .find((owner) => owner !== undefined && owner.containerId !== "");
  };
  return { tables, routes, knownOwner };
}

/** Compares the host ports of all networks with their records. One step mends every drift that it finds. */
class RecordedPorts {
  readonly #spec: NetworkSpec;
  readonly #host: PortHost;
  readonly #drifts: Drifts;
  readonly #heal: MendStep;

  constructor(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts) {
    this.#spec = spec;
    this.#host = portHostOf(spec, snapshot.tables, snapshot.socket);
    this.#drifts = drifts;
    this.#heal = networkStep(spec, (host) => {
      writeLedger(UNKNOWN_RULES);
      healHostPorts(portHostOf(spec, host.tables, host.socket));
    });
  }

  #addStale(forward: Forward, containerId: string): void {
    const port = describeForward(forward);
    const evidence = `${port} of ${describeDeadOwner(this.#spec, containerId)}`;
    const drift = new Drift(
      "host ports",
      "stale-host-ports",
      "pods that are gone still have host ports",
      evidence,
      undefined,
    );
    this.#drifts.add(
      drift
        .asWarning()
        .about(port)
        .of(containerId)
        .mendedBy(removing("host-port", port, this.#heal)),
    );
  }

  #addLost(drift: Drift, owner: Attachment, forward: Forward, state: string): void {
    const port = describeForward(forward);
    const pod = this.#spec.podOf(owner);
    drift
      .about(port)
      .of(owner.containerId)
      .mendedBy(restoring("host-port", port, state, this.#heal));
    this.#drifts.add(pod === undefined ? drift : drift.in(pod));
  }

  #describeOwner(owner: Attachment): string {
    const pod = this.#spec.podOf(owner);
    return pod === undefined ? describeContainer(owner.containerId) : describePod(pod);
  }

  /** `present` are the forwards of the kernel. If all of the pod's are among them, a rule that leads to them is lost. */
  #addDamaged({ publication, problem }: DamagedPorts, present: readonly Forward[]): void {
    const owner = publication.owner;
    const missing = forwardsMissing(forwardsOf(publication), present);
    for (const forward of missing.length > 0 ? missing : forwardsOf(publication)) {
      const evidence =
        missing.length > 0 ? `no rule forwards ${describePort(forward, this.#describeOwner(owner))}` : problem;
      this.#addLost(lostPortDrift(evidence, undefined), owner, forward, missing.length > 0 ? "missing" : problem);
    }
  }

  /** A new bridge is closed to 127.0.0.1, so a bridge that repair will make again has to be opened too. */
  #compareLocalhost(publication: Publication): void {
    const { owner, options, vethIndex } = publication;
    const first = forwardsOf(publication).find((forward) => forward.target.family === 4);
    if (first === undefined || options.masquerade === "none") return;
    const evidence = `${describePort(first, this.#describeOwner(owner))} is closed to 127.0.0.1`;
    const link = linkToPod(this.#host.routes, first.target, vethIndex);
    const bridgeGone =
      this.#spec.podOf(owner) === undefined
        ? undefined
        : this.#drifts.find(this.#spec.network.bridge(), ["detached-pods"]);
    if (link === undefined ? bridgeGone === undefined : isOpenToLocalhost(link)) return;
    const closed = new Drift(
      "host ports",
      "host-port-lost",
      "host ports do not answer on 127.0.0.1",
      evidence,
      undefined,
    );
    this.#addLost(
      (bridgeGone?.consequence(evidence) ?? closed.because("localhost")).asWarning(),
      owner,
      first,
      "closed to 127.0.0.1",
    );
  }

  #compareGuard(bridge: Link): void {
    if (!lacksGuardRule(this.#host.tables, bridge)) return;
    const evidence = `${bridge.name} has route_localnet, but the firewall rule that guards it is gone`;
    const drift = new Drift(
      "host ports",
      "localhost-guard-lost",
      "pods can send to the node's 127.0.0.1",
      evidence,
      undefined,
    );
    const mend = restoring("host-port", `guard of 127.0.0.1 on ${bridge.name}`, "missing", this.#heal);
    this.#drifts.add(drift.asWarning().about(bridge.name).mendedBy(mend));
  }

  /** Returns the tags of the live pods whose ports are still in the maps of release 0.2.0. They work, and the next ADD moves them. */
  #compareOldMaps(): string[] {
    const live = oldPublications(this.#host).flatMap(({ owner }) => [attachmentTag(owner), owner.containerId]);
    const all = listOldPorts(this.#host.tables.nft);
    for (const old of all.filter(({ tag }) => !live.includes(tag))) {
      for (const forward of old.forwards()) this.#addStale(forward, old.owner?.containerId ?? "");
    }
    return all.map((old) => old.tag);
  }

  compare(): void {
    const comparison = new PortComparison(this.#host);
    for (const { ports, targets } of comparison.dead) {
      for (const forward of ports.forwards()) {
        if (targets.some((target) => target.equals(forward.target))) this.#addStale(forward, ports.containerId);
      }
    }
    const oldTags = this.#compareOldMaps();
    const present = comparison.published.flatMap((ports) => ports.forwards());
    for (const damaged of comparison.damaged) {
      if (!oldTags.includes(attachmentTag(damaged.publication.owner))) this.#addDamaged(damaged, present);
    }
    for (const publication of comparison.live) this.#compareLocalhost(publication);
    for (const bridge of guardedBridges(this.#host.routes)) this.#compareGuard(bridge);
  }
}

/** Upstream keeps no record, so the node's portmap, whichever that is now, gets the pod's ADD again. */
function addingAgain(spec: NetworkSpec, pod: Pod): MendStep | undefined {
  const call = spec.mayMend(pod) ? spec.cachedAdd(pod, PORTMAP, "portMappings") : undefined;
  if (call === undefined || findProgram(PORTMAP, call.pluginPath) === undefined) return undefined;
  return whileAlive(spec, pod, call.attachment, (_host) => void runPlugin(PORTMAP, "ADD", call));
}

function compareUnrecorded(spec: NetworkSpec, { wanted, published }: HostPorts, drifts: Drifts): void {
  // A port that a live pod has taken is not lost, and its path says whose it is now.
  const isStale = (forward: Forward): boolean =>
    drifts.find(describeForward(forward), ["stale-host-ports"]) !== undefined;
  const claims = new Claims(published.map((port) => port.forward).filter((forward) => !isStale(forward)));
  const missing = wanted.filter((port) => !port.isOurs && !claims.cover(port.forward));
  for (const pod of spec.pods) {
    const own = missing.filter((port) => port.pod.port.link.index === pod.port.link.index);
    const step = own.length === 0 ? undefined : addingAgain(spec, pod);
    for (const { forward } of own) {
      const port = describeForward(forward);
      const remedy = step === undefined ? remedyByHand(spec, pod) : undefined;
      const drift = lostPortDrift(`no rule forwards ${describePort(forward, describePod(pod))}`, remedy)
        .about(port)
        .in(pod);
      drifts.add(step === undefined ? drift : drift.mendedBy(restoring("host-port", port, "missing", step)));
    }
  }
}

export function compareHostPorts(spec: NetworkSpec, snapshot: Snapshot, drifts: Drifts): void {
  // This comes first, because it refuses to go on where the rules of iptables-legacy cannot be seen.
  const ports = spec.readHostPorts();
  if (spec.isPrimary) new RecordedPorts(spec, snapshot, drifts).compare();
  compareUnrecorded(spec, ports, drifts);
}
