// Traces, in a child, what this node's firewall would do to packets that the probes cannot stand in for.
import { Firewall } from "../../diagnose/firewall/firewall.ts";
import { factsOf } from "../../diagnose/firewall/host-facts.ts";
import {
  firstPacket,
  type HookName,
  type Hop,
  type HostFacts,
  type Packet,
  replyTo,
} from "../../diagnose/firewall/packet.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { at, isTrueAt, textAt } from "../../json/members.ts";
import type { Json } from "../../json/value.ts";
import { Snapshot } from "../../node/snapshot/snapshot.ts";
import type { EventLoop } from "../../sys/event-loop.ts";
import { Job } from "../job.ts";
import { logDetail } from "../log.ts";
import type { Options } from "../options.ts";

const ROUTINE_MS = 60000;
const DEFAULT_BRIDGE = "cni0";

/**
 * How pods' packets would fare on the uplink, against the tunnel. With "unsure" a rule could not be judged, or the node
 * accepts such packets only once it routes that way itself, so a switch would lose some.
 */
export type Stance = "open" | "unsure" | "blocked";

/** This node and one of its peers, in one family. */
export interface Sample {
  readonly subnet: Prefix;
  readonly peerSubnet: Prefix;
  readonly uplink: string;
  readonly address: Address;
  readonly peerAddress: Address;
  /** The tunnel's name, or "" for none. */
  readonly tunnel: string;
  readonly mayRouteDirectly: boolean;
}

export interface Survey {
  readonly family: number;
  readonly stance: Stance;
  readonly dropsPings: boolean;
}

/** The link that packets take between the nodes, with the source that each host's own packets have on it. */
interface Way {
  readonly link: string;
  readonly own: Address;
  readonly peer: Address;
}

type Fate = "open" | "translated" | "unknown" | "cut";

function hooksBetween(incoming: string | undefined, outgoing: string | undefined): readonly HookName[] {
  if (incoming === undefined) return ["output", "postrouting"];
  return outgoing === undefined ? ["prerouting", "input"] : ["prerouting", "forward", "postrouting"];
}

/** The host as the firewall's rules see it, but with the peer's subnet routed by a link of our choice. */
class SupposedHost {
  routedBy = "";

  facts(snapshot: Snapshot, peerSubnet: Prefix): HostFacts {
    const real = factsOf(snapshot);
    const routeLink = (address: Address): string | undefined =>
      peerSubnet.contains(address) ? this.routedBy : real.routeLink(address);
    return { isLocal: real.isLocal, linkIndex: real.linkIndex, routeLink };
  }
}

class FirewallTrial {
  readonly #snapshot: Snapshot;
  readonly #sample: Sample;
  readonly #firewall: Firewall;
  readonly #host: SupposedHost;

  constructor(snapshot: Snapshot, sample: Sample, firewall: Firewall, host: SupposedHost) {
    this.#snapshot = snapshot;
    this.#sample = sample;
    this.#firewall = firewall;
    this.#host = host;
  }

  /** Follows a connection's first packet and its reply. An undefined link stands for the host itself. */
  #fateOf(first: Packet, incoming: string | undefined, outgoing: string | undefined): Fate {
    let packet = first;
    let fate: Fate = "open";
    for (const isReply of [false, true]) {
      const from = isReply ? outgoing : incoming;
      const to = isReply ? incoming : outgoing;
      const masqueradeAs = this.#snapshot.sourceAddressOn(to, first.source.family);
      const hop: Hop = { incoming: from, outgoing: to, incomingPort: undefined, outgoingPort: undefined, masqueradeAs };
      for (const hook of hooksBetween(from, to)) {
        const judgement = this.#firewall.trace(hook, packet, hop);
        if (judgement.verdict === "drop") return "cut";
        if (judgement.verdict === "unknown" || judgement.isTranslationUnsure) fate = "unknown";
        packet = judgement.packet;
      }
      if (isReply) break;
      if (fate === "open" && !packet.source.equals(first.source)) fate = "translated";
      packet = replyTo(packet);
    }
    return fate;
  }

  /** Traces each kind of traffic between this node and the peer's pods. The pods' addresses are the least likely to be in use. */
  #fatesOn({ link, own, peer }: Way, routedBy: string): Fate[] {
    const pod = this.#sample.subnet.last().previous();
    const remotePod = this.#sample.peerSubnet.last().previous();
    const route = this.#snapshot.routeTo(pod);
    const toPods = route.gateway === undefined ? this.#snapshot.linkAt(route.linkIndex) : undefined;
    const bridge = toPods?.name ?? DEFAULT_BRIDGE;
    this.#host.routedBy = routedBy;
    return [
      this.#fateOf(firstPacket("tcp", pod, remotePod, 8080), bridge, link),
      this.#fateOf(firstPacket("tcp", remotePod, pod, 8080), link, bridge),
      this.#fateOf(firstPacket("udp", pod, remotePod, 53), bridge, link),
      this.#fateOf(firstPacket("udp", remotePod, pod, 53), link, bridge),
      this.#fateOf(firstPacket("tcp", own, remotePod, 8080), undefined, link),
      this.#fateOf(firstPacket("tcp", peer, pod, 8080), link, bridge),
    ];
  }

  #tunnelWay(): Way {
    const { tunnel, subnet, peerSubnet } = this.#sample;
    return { link: tunnel, own: subnet.address, peer: peerSubnet.address };
  }

  #uplinkWay(): Way {
    const { uplink, address, peerAddress } = this.#sample;
    return { link: uplink, own: address, peer: peerAddress };
  }

  /** The kernel applies the higher of a link's value and the general one, and 1 is strict. */
  #hasStrictFilter(link: string): boolean {
    const valueOf = (name: string): number => Number(this.#snapshot.sysctl(`ipv4/conf/${name}/rp_filter`) ?? "0");
    return this.#sample.address.family === 4 && Math.max(valueOf("all"), valueOf(link)) === 1;
  }

  stance(): Stance {
    const { tunnel, uplink } = this.#sample;
    const tunnelled = this.#fatesOn(this.#tunnelWay(), tunnel);
    const direct = this.#fatesOn(this.#uplinkWay(), uplink);
    // Until both nodes have switched, packets come by one way and leave by the other.
    const early = this.#fatesOn(this.#uplinkWay(), tunnel);
    const late = this.#fatesOn(this.#tunnelWay(), uplink);
    let isSure =
      tunnelled.some((fate) => fate !== "cut") && !this.#hasStrictFilter(uplink) && !this.#hasStrictFilter(tunnel);
    for (let at = 0; at < tunnelled.length; at++) {
      const usual = tunnelled[at] ?? "cut";
      const fate = direct[at] ?? "cut";
      if (usual === "cut") continue;
      if (fate === "cut" || (fate === "translated" && usual === "open")) return "blocked";
      if (fate === "unknown" || (early[at] ?? "cut") !== fate || (late[at] ?? "cut") !== usual) isSure = false;
    }
    return isSure ? "open" : "unsure";
  }

  dropsPings(): boolean {
    const { link, own, peer } = this.#sample.tunnel === "" ? this.#uplinkWay() : this.#tunnelWay();
    this.#host.routedBy = link;
    return this.#fateOf(firstPacket("icmp", peer, own, 0), link, undefined) === "cut";
  }
}

function surveyOf(snapshot: Snapshot, sample: Sample): Survey {
  const host = new SupposedHost();
  using firewall = new Firewall(host.facts(snapshot, sample.peerSubnet));
  const trial = new FirewallTrial(snapshot, sample, firewall, host);
  const stance: Stance = sample.mayRouteDirectly ? trial.stance() : "unsure";
  return { family: sample.address.family, stance, dropsPings: trial.dropsPings() };
}

export interface SurveyOwner {
  readonly samples: () => Sample[];
  readonly onSurvey: (survey: Survey) => void;
}

export class FirewallSurvey extends Job {
  readonly #owner: SurveyOwner;
  #samples: Sample[] = [];

  constructor(loop: EventLoop, options: Options, owner: SurveyOwner) {
    // The delay lets a reload end, and the sync restore flanneld's rules.
    super(loop, { delayMs: 300, restMs: 500, share: 0.02, timeoutMs: options.timing.timeoutMs * 2 });
    this.#owner = owner;
  }

  protected prepare(_isRoutine: boolean): boolean {
    this.#samples = this.#owner.samples();
    return this.#samples.length > 0;
  }

  protected work(): string {
    using snapshot = new Snapshot();
    const surveys: Survey[] = [];
    for (const sample of this.#samples) surveys.push(surveyOf(snapshot, sample));
    return JSON.stringify({ surveys });
  }

  protected finish(answer: Json, failure: string): void {
    this.repeatAfter(ROUTINE_MS);
    if (failure !== "") {
      logDetail(`cannot trace the firewall: ${failure}`);
      for (const { address } of this.#samples)
        this.#owner.onSurvey({ family: address.family, stance: "unsure", dropsPings: false });
    }
    for (const item of at(answer, "surveys").items) {
      const text = textAt(item, "stance");
      const stance: Stance = text === "open" ? "open" : text === "blocked" ? "blocked" : "unsure";
      this.#owner.onSurvey({
        family: Number(textAt(item, "family")),
        stance,
        dropsPings: isTrueAt(item, "dropsPings"),
      });
    }
  }
}
