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
    const isBridged = this.from.kind === "pod" && this.to.kind === "pod";
    const seen = this.#view.bridgeCallsIptables(this.packet.source.family) ? this.#withPorts(hop, isBridged) : hop;
    return this.#applyJudgement(hook, firewall.trace(hook, this.packet, seen), hop);
  }

  /** Passes the hook of that name in nftables' bridge family. */
  traverseBridgeHook(hook: HookName, hop: Hop): boolean {
    const firewall = this.#firewall;
    if (firewall === undefined || !this.#view.network.usesBridge()) return true;
    const sender = this.from.pod;
    const sourceMac = sender === undefined ? undefined : this.#view.host.interiorOf(sender.port.link)?.link.mac;
    return this.#applyJudgement(
      hook,
      firewall.traceBridge(hook, this.packet, this.#withPorts(hop, true), sourceMac),
      hop,
    );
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

  /** Checks IPv6 neighbour discovery, whose packets the host's firewall may drop. */
  checkDiscovery(neighbour: Address, link: string): boolean {
    const own = neighbour.family === 6 ? this.#view.host.sourceAddressOn(link, 6) : undefined;
    if (this.#firewall === undefined || own === undefined) return true;
    const isPod = this.from.kind === "pod" && this.from.address.equals(neighbour);
    const seesPorts = isPod && this.#view.bridgeCallsIptables(6);
    const inward = seesPorts ? this.#withPorts(hopBetween(link), false) : hopBetween(link);
    const outward = hopBetween(undefined, link);
    const exchange = (hostAsks: boolean): Judgement | undefined =>
      this.#obstacleTo(neighbourDiscovery(neighbour, own, hostAsks), ["prerouting", "input"], inward) ??
      this.#obstacleTo(neighbourDiscovery(own, neighbour, !hostAsks), ["output", "postrouting"], outward);
    const obstacle = exchange(false);
    // A pod has to ask for its gateway. Another machine may also learn the host's MAC from the host's own question.
    if (obstacle === undefined || (!isPod && exchange(true) === undefined)) return true;
    return this.#applyVerdict(obstacle, (rule) => discoveryDropDrift(rule, obstacle.packet, this.#fixer));
  }

  /** Checks discovery between two pods, whose frames br_netfilter shows to the firewall. Either pod may ask. */
  checkBridgedDiscovery(through: Hop): boolean {
    const { from, to } = this;
    if (from.address.family !== 6) return true;
    const hooks: readonly HookName[] = ["prerouting", "forward", "postrouting"];
    const hop = this.#withPorts(through, true);
    const exchange = (asker: Address, asked: Address): Judgement | undefined =>
      this.#obstacleTo(neighbourDiscovery(asker, asked, false), hooks, hop) ??
      this.#obstacleTo(neighbourDiscovery(asked, asker, true), hooks, hop);
    const obstacle = exchange(from.address, to.address);
    if (obstacle === undefined || exchange(to.address, from.address) === undefined) return true;
    return this.#applyVerdict(obstacle, (rule) => discoveryDropDrift(rule, obstacle.packet, this.#fixer));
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
