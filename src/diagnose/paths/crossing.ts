// One packet on its way across the host, from one end of a path to the other.
import type { Address } from "../../ip/address.ts";
import type { Drift } from "../../node/findings/drift.ts";
import type { Tunnel } from "../../node/spec/overlay.ts";
import type { Firewall, Judgement } from "../firewall/firewall.ts";
import { type HookName, type Hop, neighbourDiscovery, type Packet } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import {
  discoveryDropDrift,
  enforcesNetworkPolicy,
  podDropDrift,
  quoteRule,
  tunnelDropDrift,
} from "./firewall-drifts.ts";
import { bridgeNetfilterSysctl } from "./link-drifts.ts";
import type { NetworkView } from "./network-view.ts";
import { cutBy, type End, OPEN, type Outcome, type Path } from "./path.ts";

/** A hook's place between two links. Bridge ports are left to `Crossing`, which knows the pods. */
export interface Links {
  readonly incoming: string | undefined;
  readonly outgoing: string | undefined;
  readonly masqueradeAs: Address | undefined;
}

export function arriving(incoming: string): Links {
  return { incoming, outgoing: undefined, masqueradeAs: undefined };
}

function withoutPorts({ incoming, outgoing, masqueradeAs }: Links): Hop {
  return { incoming, outgoing, incomingPort: undefined, outgoingPort: undefined, masqueradeAs };
}

/** Its steps return whether the packet goes on. The first that does not has set the outcome. */
export class Crossing {
  readonly path: Path;
  readonly from: End;
  readonly to: End;
  /** With the marks and addresses that the firewall has given it so far. */
  packet: Packet;
  outcome: Outcome = OPEN;
  /** The link that it left the host by, and that an answer comes back on. */
  leftBy: string | undefined;
  /** The last NAT rule that it met. */
  translatedBy: RuleRef | undefined;
  isTranslationUnsure = false;
  readonly #view: NetworkView;
  /** Undefined follows only the routes. */
  readonly #firewall: Firewall | undefined;

  constructor(view: NetworkView, firewall: Firewall | undefined, path: Path, packet: Packet) {
    this.#view = view;
    this.#firewall = firewall;
    this.path = path;
    this.from = packet.isReply ? path.to : path.from;
    this.to = packet.isReply ? path.from : path.to;
    this.packet = packet;
  }

  record(outcome: Outcome): boolean {
    if (outcome.verdict !== "open") this.outcome = outcome;
    return outcome.verdict === "open";
  }

  recordDrift(drift: Drift | undefined): boolean {
    return drift === undefined || this.record(cutBy(drift));
  }

  /** A rule that cannot be judged leaves a doubt, and the packet goes on, since a later step may be sure to cut it. */
  #heeds(judgement: Judgement, blame: (rule: RuleRef) => Drift): boolean {
    const rule = judgement.rule;
    if (judgement.verdict === "accept" || rule === undefined) return true;
    if (judgement.verdict === "drop") return this.record(cutBy(enforcesNetworkPolicy(rule) ? undefined : blame(rule)));
    this.outcome = { verdict: "unknown", drift: undefined, unjudged: quoteRule(rule) };
    return true;
  }

  #adopts(hook: HookName, judgement: Judgement): boolean {
    const packet = judgement.packet;
    this.packet = packet;
    this.translatedBy = judgement.translatedBy ?? this.translatedBy;
    if (judgement.isTranslationUnsure) this.isTranslationUnsure = true;
    return this.#heeds(judgement, (rule) =>
      podDropDrift(rule, hook, packet, this.#view.spec.podNetworkOf(this.path.subnet)),
    );
  }

  #hop(links: Links, isOnBridge: boolean): Hop {
    const { incoming, outgoing, masqueradeAs } = links;
    // A routed packet has no outgoing port until the bridge has it.
    const outgoingPort = isOnBridge && outgoing !== undefined ? this.to.pod?.port.link.name : undefined;
    return { incoming, outgoing, incomingPort: this.from.pod?.port.link.name, outgoingPort, masqueradeAs };
  }

  traverseHook(hook: HookName, links: Links): boolean {
    const firewall = this.#firewall;
    if (firewall === undefined) return true;
    const isBridged = this.from.kind === "pod" && this.to.kind === "pod";
    const seesPorts = this.#view.host.sysctl(bridgeNetfilterSysctl(this.packet.source.family)) === "1";
    return this.#adopts(
      hook,
      firewall.trace(hook, this.packet, seesPorts ? this.#hop(links, isBridged) : withoutPorts(links)),
    );
  }

  /** The hook of that name in nftables' bridge family. */
  traverseBridgeHook(hook: HookName, links: Links): boolean {
    const firewall = this.#firewall;
    if (firewall === undefined || !this.#view.spec.network.usesBridge()) return true;
    const sender = this.from.pod;
    const sourceMac = sender === undefined ? undefined : this.#view.host.interiorOf(sender.port.link)?.link.mac;
    return this.#adopts(hook, firewall.traceBridge(hook, this.packet, this.#hop(links, true), sourceMac));
  }

  /** The first judgement other than "accept" on a packet of neighbour discovery. */
  #obstacleTo(packet: Packet, hooks: readonly HookName[], hop: Hop): Judgement | undefined {
    let current = packet;
    for (const hook of hooks) {
      const judgement = this.#firewall?.trace(hook, current, hop);
      if (judgement === undefined || judgement.verdict !== "accept") return judgement;
      current = judgement.packet;
    }
    return undefined;
  }

  #overcomes(obstacle: Judgement | undefined): boolean {
    return obstacle === undefined || this.#heeds(obstacle, (rule) => discoveryDropDrift(rule));
  }

  /** IPv6 finds a neighbour's MAC with packets that the host's firewall may drop. */
  checkDiscovery(neighbour: Address, link: string): boolean {
    const host = this.#view.host;
    const own = neighbour.family === 6 ? host.sourceAddressOn(link, 6) : undefined;
    if (this.#firewall === undefined || own === undefined) return true;
    const isPod = this.from.kind === "pod" && this.from.address.equals(neighbour);
    const seesPorts = isPod && host.sysctl(bridgeNetfilterSysctl(6)) === "1";
    const inward = seesPorts ? this.#hop(arriving(link), false) : withoutPorts(arriving(link));
    const outward = withoutPorts({ incoming: undefined, outgoing: link, masqueradeAs: undefined });
    const exchange = (hostAsks: boolean): Judgement | undefined =>
      this.#obstacleTo(neighbourDiscovery(neighbour, own, hostAsks), ["prerouting", "input"], inward) ??
      this.#obstacleTo(neighbourDiscovery(own, neighbour, !hostAsks), ["output", "postrouting"], outward);
    const obstacle = exchange(false);
    // A pod has to ask for its gateway. Another machine may also learn the host's MAC from the host's own question.
    return obstacle === undefined || (!isPod && exchange(true) === undefined) || this.#overcomes(obstacle);
  }

  /** The same between two pods, whose frames br_netfilter shows to the firewall. Either pod may be the one to ask. */
  checkBridgedDiscovery(through: Links): boolean {
    const { from, to } = this;
    if (from.address.family !== 6) return true;
    const hooks: readonly HookName[] = ["prerouting", "forward", "postrouting"];
    const hop = this.#hop(through, true);
    const exchange = (asker: Address, asked: Address): Judgement | undefined =>
      this.#obstacleTo(neighbourDiscovery(asker, asked, false), hooks, hop) ??
      this.#obstacleTo(neighbourDiscovery(asked, asker, true), hooks, hop);
    const obstacle = exchange(from.address, to.address);
    return obstacle === undefined || exchange(to.address, from.address) === undefined || this.#overcomes(obstacle);
  }

  /** The tunnel's own packet, which holds this one, through two hooks. */
  traverseEncapsulated(hooks: readonly HookName[], outer: Packet, links: Links, tunnel: Tunnel): boolean {
    const firewall = this.#firewall;
    if (firewall === undefined) return true;
    const hop = withoutPorts(links);
    let packet = outer;
    for (const hook of hooks) {
      const judgement = firewall.trace(hook, packet, hop);
      if (!this.#heeds(judgement, (rule) => tunnelDropDrift(rule, outer, tunnel))) return false;
      packet = judgement.packet;
    }
    return true;
  }
}
