// One packet on its way across the host, from one end of a path to the other.
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import type { Drift } from "../../node/findings/drift.ts";
import type { Remedy } from "../../node/findings/remedies.ts";
import type { Tunnel } from "../../node/spec/overlay.ts";
import type { Firewall, Judgement } from "../firewall/firewall.ts";
import { type HookName, type Hop, neighbourDiscovery, type Packet, replyTo } from "../firewall/packet.ts";
import type { RuleRef } from "../firewall/rule-ref.ts";
import type { Fixer } from "../fixes/fixer.ts";
import { quoteRule } from "../fixes/raw-rules.ts";
import { discoveryDropDrift, podDropDrift, portDropDrift, tunnelDropDrift } from "./firewall-drifts.ts";
import type { NetworkView } from "./network-view.ts";
import { discoveryOpening, openingFor, tunnelOpening } from "./openings.ts";
import { cutBy, type End, OPEN, type Outcome, type Path } from "./path.ts";
import { enforcesNetworkPolicy, stalePolicyDrift } from "./policy-drifts.ts";

/** Returns a hop between two links. `Crossing`, which knows the pods, adds the bridge ports. */
export function hopBetween(incoming: string | undefined, outgoing?: string, masqueradeAs?: Address): Hop {
  return { incoming, outgoing, incomingPort: undefined, outgoingPort: undefined, masqueradeAs };
}

/** A hook that a packet has passed. */
interface Passage {
  readonly hook: HookName;
  readonly hop: Hop;
  readonly isOnBridge: boolean;
}

/** Each step of a crossing returns whether the packet goes on. A step that stops it has set the outcome. */
export class Crossing {
  readonly path: Path;
  readonly from: End;
  readonly to: End;
  /** The packet has the marks and addresses that the firewall has given it so far. */
  packet: Packet;
  outcome: Outcome = OPEN;
  /** The link that the packet left the host by, and that a reply comes back on. */
  leftBy: string | undefined;
  /** The last NAT rule that the packet met. */
  translatedBy: RuleRef | undefined;
  isTranslationUnsure = false;
  readonly passages: Passage[] = [];
  readonly #view: NetworkView;
  /** Without a firewall, only the routes are followed. */
  readonly #firewall: Firewall | undefined;
  readonly #fixer: Fixer;

  constructor(view: NetworkView, firewall: Firewall | undefined, fixer: Fixer, path: Path, packet: Packet) {
    this.#view = view;
    this.#firewall = firewall;
    this.#fixer = fixer;
    this.path = path;
    this.from = packet.isReply ? path.to : path.from;
    this.to = packet.isReply ? path.from : path.to;
    this.packet = packet;
  }

  podNetwork(): Prefix {
    return this.#view.spec.podNetworkOf(this.path.subnet);
  }

  record(outcome: Outcome): boolean {
    if (outcome.verdict !== "open") this.outcome = outcome;
    return outcome.verdict === "open";
  }

  recordDrift(drift: Drift | undefined): boolean {
    return drift === undefined || this.record(cutBy(drift));
  }

  /** Records a verdict. After a rule that cannot be judged the packet goes on, since a later step may surely cut it. */
  #applyVerdict(judgement: Judgement, blame: (rule: RuleRef) => Drift): boolean {
    const rule = judgement.rule;
    if (judgement.verdict === "accept" || rule === undefined) return true;
    if (judgement.verdict === "drop")
      return this.record(cutBy(enforcesNetworkPolicy(rule) ? this.#stalePolicy(rule, judgement.packet) : blame(rule)));
    this.outcome = { verdict: "unknown", drift: undefined, unjudged: quoteRule(rule) };
    return true;
  }

  #stalePolicy(rule: RuleRef, packet: Packet): Drift | undefined {
    const firewall = this.#firewall;
    return firewall === undefined ? undefined : stalePolicyDrift(this.#view, firewall, rule, this.path, packet);
  }

  /** Whether the chain that drops a forwarded packet would also drop its answer. */
  #dropsAnswer(rule: RuleRef, packet: Packet, hop: Hop): boolean {
    const answer = this.#firewall?.trace("forward", replyTo(packet), hopBetween(hop.outgoing, hop.incoming));
    return answer !== undefined && answer.verdict === "drop" && answer.rule?.chain === rule.chain;
  }

  /** Whether the chain that drops a packet between two pods would also drop the question for the receiver's MAC. */
  #dropsDiscovery(rule: RuleRef, hop: Hop): boolean {
    const { from, to } = this;
    if (from.address.family !== 6 || from.kind !== "pod" || to.kind !== "pod") return false;
    const question = neighbourDiscovery(from.address, to.address, false);
    const obstacle = this.#obstacleTo(question, ["forward"], this.#withPorts(hop, true));
    return obstacle !== undefined && obstacle.verdict === "drop" && obstacle.rule?.chain === rule.chain;
  }

  #remedyFor(rule: RuleRef, hook: HookName, packet: Packet, hop: Hop): Remedy {
    const opening = openingFor(this.#view, this.path, hook, packet, hop);
    const isAnswer = opening.connection === "established";
    // A bridge's rule stops ARP too, and the raw table cannot tell an answer. No accept of ours would help there.
    const isOutOfReach = rule.family === "bridge" || (isAnswer && rule.table === "raw");
    const removal = isOutOfReach ? this.#fixer.remove(rule, opening.family) : undefined;
    if (removal !== undefined) return removal;
    if (rule.table === "raw" || packet.state === "untracked" || packet.state === "invalid") opening.connection = "";
    const isOneWay = hook === "forward" && !packet.isReply && opening.source !== opening.destination;
    const remedy = this.#fixer.open(rule, opening, isOneWay && this.#dropsAnswer(rule, packet, hop));
    const { command, note, first, last } = remedy;
    if (command === undefined || hook !== "forward" || !this.#dropsDiscovery(rule, hop)) return remedy;
    const discovery = this.#fixer.open(rule, discoveryOpening(true), false).command ?? "";
    return { command: discovery === "" ? command : `${command}; ${discovery}`, note, first, last };
  }

  #blameDrop(rule: RuleRef, hook: HookName, packet: Packet, hop: Hop): Drift {
    const { port, to } = this.path;
    const remedy = this.#remedyFor(rule, hook, packet, hop);
    if (to.kind !== "host" || port.purpose === "") return podDropDrift(rule, hook, remedy);
    return portDropDrift(rule, port, remedy);
  }

  #applyJudgement(hook: HookName, judgement: Judgement, hop: Hop): boolean {
    const packet = judgement.packet;
    this.packet = packet;
    this.translatedBy = judgement.translatedBy ?? this.translatedBy;
    if (judgement.isTranslationUnsure) this.isTranslationUnsure = true;
    return this.#applyVerdict(judgement, (rule) => this.#blameDrop(rule, hook, packet, hop));
  }

  #withPorts({ incoming, outgoing, masqueradeAs }: Hop, isOnBridge: boolean): Hop {
    // A routed packet has no outgoing port until the bridge has it.
    const outgoingPort = isOnBridge && outgoing !== undefined ? this.to.pod?.port.link.name : undefined;
    return { incoming, outgoing, incomingPort: this.from.pod?.port.link.name, outgoingPort, masqueradeAs };
  }

  traverseHook(hook: HookName, hop: Hop): boolean {
    const firewall = this.#firewall;
    if (firewall === undefined) return true;
    this.passages.push({ hook, hop, isOnBridge: false });
    const isBridged = this.from.kind === "pod" && this.to.kind === "pod";
    const seen = this.#view.bridgeCallsIptables(this.packet.source.family) ? this.#withPorts(hop, isBridged) : hop;
    return this.#applyJudgement(hook, firewall.trace(hook, this.packet, seen), hop);
  }

  /** Passes the hook of that name in nftables' bridge family. */
  traverseBridgeHook(hook: HookName, hop: Hop): boolean {
    const firewall = this.#firewall;
    if (firewall === undefined || !this.#view.network.usesBridge()) return true;
    this.passages.push({ hook, hop, isOnBridge: true });
    const sender = this.from.pod;
    const sourceMac = sender === undefined ? undefined : this.#view.host.interiorOf(sender.port.link)?.link.mac;
    return this.#applyJudgement(
      hook,
      firewall.traceBridge(hook, this.packet, this.#withPorts(hop, true), sourceMac),
      hop,
    );
  }

  /** Passes the hooks that an earlier packet of the connection has passed. */
  follow(earlier: Crossing): boolean {
    for (const { hook, hop, isOnBridge } of earlier.passages) {
      if (!(isOnBridge ? this.traverseBridgeHook(hook, hop) : this.traverseHook(hook, hop))) return false;
    }
    return true;
  }

  /** Returns the first judgement other than "accept" on a packet of neighbour discovery. */
  #obstacleTo(packet: Packet, hooks: readonly HookName[], hop: Hop): Judgement | undefined {
    let current = packet;
    for (const hook of hooks) {
      const judgement = this.#firewall?.trace(hook, current, hop);
      if (judgement === undefined || judgement.verdict !== "accept") return judgement;
      current = judgement.packet;
    }
    return undefined;
  }

  /** Returns what stops a question between the host and a neighbour, or its answer. */
  #obstacleToExchange(neighbour: Address, own: Address, inward: Hop, hostAsks: boolean): Judgement | undefined {
    const outward = hopBetween(undefined, inward.incoming);
    return (
      this.#obstacleTo(neighbourDiscovery(neighbour, own, hostAsks), ["prerouting", "input"], inward) ??
      this.#obstacleTo(neighbourDiscovery(own, neighbour, !hostAsks), ["output", "postrouting"], outward)
    );
  }

  #applyDiscovery(obstacle: Judgement | undefined): boolean {
    if (obstacle === undefined) return true;
    return this.#applyVerdict(obstacle, (rule) => discoveryDropDrift(rule, obstacle.packet, this.#fixer));
  }

  /** Returns the host's IPv6 address on a link, if the firewall is to be asked about neighbour discovery there. */
  #discoveryAddress(link: string): Address | undefined {
    const isJudged = this.#firewall !== undefined && this.from.address.family === 6;
    return isJudged ? this.#view.host.sourceAddressOn(link, 6) : undefined;
  }

  /** Checks IPv6 neighbour discovery with another machine. The two talk all the time, so either may ask. */
  checkDiscovery(neighbour: Address, link: string): boolean {
    const own = neighbour.family === 6 ? this.#view.host.sourceAddressOn(link, 6) : undefined;
    if (this.#firewall === undefined || own === undefined) return true;
    const obstacle = this.#obstacleToExchange(neighbour, own, hopBetween(link), false);
    if (obstacle === undefined) return true;
    return (
      this.#obstacleToExchange(neighbour, own, hopBetween(link), true) === undefined || this.#applyDiscovery(obstacle)
    );
  }

  /** Checks that the host finds its next hop to the outside, which has no reason to ask first. */
  checkNextHopDiscovery(nextHop: Address, link: string): boolean {
    const own = this.#discoveryAddress(link);
    if (own === undefined || nextHop.family !== 6) return true;
    return this.#applyDiscovery(this.#obstacleToExchange(nextHop, own, hopBetween(link), true));
  }

  /**
   * Checks discovery between the host and a pod. A pod may be new or quiet, so nobody knows a MAC beforehand. The host
   * asks from its link-local address, unless the waiting packet has the gateway's.
   */
  #checkPodDiscovery({ address, pod }: End, link: string, hostAsks: boolean, isFromGateway: boolean): boolean {
    const gateway = this.#discoveryAddress(link);
    if (gateway === undefined) return true;
    const { host } = this.#view;
    const index = host.linkNamed(link)?.index ?? 0;
    const linkLocal = isFromGateway
      ? undefined
      : host.addresses.find((own) => own.linkIndex === index && !own.isGlobal && own.prefix.address.family === 6);
    const inward: Hop = {
      incoming: link,
      outgoing: undefined,
      incomingPort: this.#view.bridgeCallsIptables(6) ? pod?.port.link.name : undefined,
      outgoingPort: undefined,
      masqueradeAs: undefined,
    };
    return this.#applyDiscovery(
      this.#obstacleToExchange(address, linkLocal?.prefix.address ?? gateway, inward, hostAsks),
    );
  }

  /** Checks that the sending pod finds its gateway. One that answers the gateway has its MAC from the host's question. */
  checkSenderDiscovery(link: string): boolean {
    const gateway = this.#discoveryAddress(link);
    if (gateway === undefined) return true;
    const isKnown = this.packet.isReply && this.packet.replyTuple().destination.equals(gateway);
    return isKnown || this.#checkPodDiscovery(this.from, link, false, true);
  }

  /** Checks that the host finds the receiving pod. It has a caller's MAC from that pod's own question. */
  checkReceiverDiscovery(link: string): boolean {
    const gateway = this.#discoveryAddress(link);
    if (gateway === undefined || this.packet.isReply) return true;
    return this.#checkPodDiscovery(this.to, link, true, this.packet.source.equals(gateway));
  }

  /** Checks discovery for a frame between two pods, which br_netfilter shows to the firewall. */
  checkBridgedDiscovery(through: Hop): boolean {
    const { from, to, packet } = this;
    if (from.address.family !== 6) return true;
    const bridge = through.incoming ?? "";
    const isService = this.path.service !== undefined;
    // It is the host that finds the MAC for a destination that br_netfilter has translated.
    if (isService && !packet.isReply) return this.#checkPodDiscovery(to, bridge, true, false);
    if (packet.isReply && !packet.replyTuple().destination.equals(to.address)) {
      if (!this.#checkPodDiscovery(from, bridge, false, true)) return false;
      return isService || this.#checkPodDiscovery(to, bridge, true, false);
    }
    // A pod that was called directly has the caller's MAC from its question.
    if (packet.isReply && !isService) return true;
    const hooks: readonly HookName[] = ["prerouting", "forward", "postrouting"];
    const hop = this.#withPorts(through, true);
    return this.#applyDiscovery(
      this.#obstacleTo(neighbourDiscovery(from.address, to.address, false), hooks, hop) ??
        this.#obstacleTo(neighbourDiscovery(to.address, from.address, true), hooks, hop),
    );
  }

  /** Passes the tunnel's outer packet through the hooks. */
  traverseEncapsulated(hooks: readonly HookName[], outer: Packet, hop: Hop, tunnel: Tunnel): boolean {
    const firewall = this.#firewall;
    if (firewall === undefined) return true;
    let packet = outer;
    const blame = (rule: RuleRef): Drift => {
      const opening = tunnelOpening(this.#view, outer, hop.incoming !== undefined);
      const { command, note, first, last } = this.#fixer.open(rule, opening, false);
      const joining = "a node that joins later may need the same";
      return tunnelDropDrift(rule, tunnel, {
        command,
        note: note === undefined ? joining : `${note}; ${joining}`,
        first,
        last,
      });
    };
    for (const hook of hooks) {
      const judgement = firewall.trace(hook, packet, hop);
      if (!this.#applyVerdict(judgement, blame)) return false;
      packet = judgement.packet;
    }
    return true;
  }
}
