// The packets that are sent after each step, and what should become of each.
import type { Packet } from "./agent.ts";
import {
  bothProtocols,
  chainDigits,
  DOCKER_GATEWAY,
  HOST_PORTS,
  isPodsChain,
  LOCALHOST,
  NETWORKS,
  NODE_ADDRESSES,
  OUTSIDE_ADDRESSES,
  PRIVATE_PORT,
  SERVER_PORT,
  type Attachment,
  type LastingFlow,
  type Model,
  type Rule,
} from "./model.ts";
import { CLUSTER_IP } from "./programs.ts";

/** A server that a packet may reach. */
export interface Claim {
  readonly receiver: string;
  /** The source address that it should see, if the model knows. */
  readonly source?: string;
  /** The packet is led towards this server, but a filter rule is meant to stop it on the way. */
  readonly isClosed?: boolean;
  /** A better claim may draw the packet away from this server, and lose it through no fault of a plugin's. */
  readonly mayBeEclipsed?: boolean;
}

export interface Probe {
  readonly packet: Packet;
  /** Who may receive it, best claim first. Nobody may receive what is closed or private. */
  readonly claims: readonly Claim[];
  /** False if nobody can count on the packet's arrival. */
  readonly isOwed: boolean;
  /** The pods that upstream has left with no bridge. A wrong rule that both twins have reaches them only on ours. */
  readonly unreachable?: readonly string[];
  readonly flow?: LastingFlow;
}

function rulesFor(model: Model, effect: Rule["effect"], packet: Packet) {
  return model.rules.filter((rule) => rule.effect === effect && rule.matches!(packet));
}

/** Whether a rule is met before those that serve the attachment. Plugins append, so later pods come after it. */
function comesBefore({ chain, ahead = "" }: Rule, attachment: Attachment) {
  const digits = chainDigits(attachment);
  if (isPodsChain(chain)) return chain.includes(digits);
  return !["-j CNI-HOSTPORT-DNAT", digits, "-j FLANNEL-FWD"].some((text) => ahead.includes(text));
}

function asksFor({ mappings }: Attachment, { port, address }: Packet) {
  return mappings.some(
    ({ hostPort, hostIP = "0.0.0.0" }) => hostPort === port && [address, "0.0.0.0"].includes(hostIP),
  );
}

/** A pod sees its gateway in place of its neighbours, 127.0.0.1 and masqueraded pods, and otherwise the sender. */
function sourceAt(holder: Attachment, packet: Packet, sender?: Attachment) {
  const { gateway } = NETWORKS[holder.network];
  if (sender) return sender.masquerades || sender.network === holder.network ? gateway : sender.address;
  if (packet.from === "outside") return OUTSIDE_ADDRESSES[0];
  return packet.address === LOCALHOST ? gateway : undefined;
}

/**
 * Whether another pod may swallow a packet before it comes to `holder`, or to a server that is not a pod. Where upstream has
 * lost that pod's rules, the next claimant answers. We have put them back, so nobody does if:
 *
 * - the pod lives, but a filter rule, a deleted bridge or a broken hairpin cuts it off;
 * - the pod has vanished. No plugin runs when that happens, so its rules stay until its DEL or a rival's ADD.
 */
function mayBeEclipsed(model: Model, packet: Packet, sender?: Attachment, holder?: Attachment) {
  const isFiltered = packet.from !== "host" && model.rules.some(({ chain }) => chain === "FORWARD");
  const needsHairpin = (rival: Attachment) => packet.address === LOCALHOST || sender?.network === rival.network;
  const isCutOff = (rival: Attachment) =>
    isFiltered || rival.lostBridge || (model.hasBrokenHairpin && needsHairpin(rival));
  const older = model.live.slice(0, holder && model.live.indexOf(holder));
  return (
    older.some((rival) => asksFor(rival, packet) && isCutOff(rival)) ||
    model.vanished.some((rival) => asksFor(rival, packet) && (!holder || rival.survivors!.includes(holder)))
  );
}

/** The claim of a server behind docker0. */
function containerClaim(receiver: string, sender?: Attachment): Claim {
  return { receiver, source: sender?.masquerades ? DOCKER_GATEWAY : undefined };
}

/** The oldest live pod that asked has a port, unless another program's rule comes first. The host's service comes last. */
function toHostPort(model: Model, packet: Packet, sender?: Attachment): Probe {
  const isClosedIn = (table: string, holder: Attachment) =>
    rulesFor(model, "closes", packet).some((rule) => rule.table === table && comesBefore(rule, holder));
  const holders = model.live
    // A rule in nat closes a port to new flows only.
    .filter((holder) => asksFor(holder, packet) && (packet.sourcePort !== undefined || !isClosedIn("nat", holder)))
    .map((holder) => ({
      receiver: holder.pod,
      source: sourceAt(holder, packet, sender),
      isClosed: isClosedIn("filter", holder),
      mayBeEclipsed: mayBeEclipsed(model, packet, sender, holder),
    }));
  const [before, after] = [[], []] as Claim[][];
  const afterPods = { mayBeEclipsed: mayBeEclipsed(model, packet, sender) };
  for (const { receiver, ahead } of rulesFor(model, "diverts", packet)) {
    const claim = containerClaim(receiver!, sender);
    if (ahead!.includes("-j CNI-HOSTPORT-DNAT")) after.push({ ...claim, ...afterPods });
    else before.push(claim);
  }
  if (model.hostListens) after.push({ receiver: "host", ...afterPods });
  const isOwed = packet.address !== LOCALHOST || packet.from === "host";
  const unreachable = model.live.filter(({ lostBridge }) => lostBridge).map(({ pod }) => pod);
  return { packet, claims: [...before, ...holders, ...after], isOwed, unreachable };
}

/**
 * A flow that is older than kube-proxy's rule for its port is not owed to the Service. Upstream's ADD happens to move it
 * there, since it ends every flow to its ports. We end only those that should go to the new pod.
 */
function inFlow(model: Model, flow: LastingFlow): Probe {
  const { port, sourcePort } = flow;
  const packet: Packet = { from: "outside", protocol: "udp", address: NODE_ADDRESSES[0], port, sourcePort };
  const isOwed = rulesFor(model, "diverts", packet).every(({ receiver }) => receiver === flow.receiver);
  return { ...toHostPort(model, packet), isOwed, flow };
}

function toOutside(model: Model, packet: Packet, sender: Attachment): Probe {
  const isExempt = rulesFor(model, "exempts", packet).some((rule) => comesBefore(rule, sender));
  const source = sender.masquerades && !isExempt ? NODE_ADDRESSES[0] : sender.address;
  return { packet, claims: [{ receiver: "outside", source }], isOwed: true };
}

function toService(from: string, sender?: Attachment): Probe {
  return { packet: { from, ...CLUSTER_IP }, claims: [containerClaim("service", sender)], isOwed: true };
}

function toPrivateServices(from: string): Probe[] {
  return bothProtocols(LOCALHOST, PRIVATE_PORT).map((to) => ({ packet: { from, ...to }, claims: [], isOwed: false }));
}

function fromPod(model: Model, sender: Attachment): Probe[] {
  const from = sender.pod;
  const outside = OUTSIDE_ADDRESSES.flatMap((address) => bothProtocols(address, SERVER_PORT));
  return [
    ...HOST_PORTS.map((port) => toHostPort(model, { from, ...port, address: NODE_ADDRESSES[0] }, sender)),
    ...outside.map((endpoint) => toOutside(model, { from, ...endpoint }, sender)),
    toService(from, sender),
    // Upstream keeps such a pod from 127.0.0.1 only by leaving it with no network at all.
    ...(sender.lostBridge ? [] : toPrivateServices(from)),
  ];
}

export function listProbes(model: Model): Probe[] {
  const published = [...NODE_ADDRESSES, LOCALHOST].flatMap((address) => HOST_PORTS.map((to) => ({ ...to, address })));
  return [
    ...["outside", "host"].flatMap((from) => published.map((to) => toHostPort(model, { from, ...to }))),
    ...model.flows.map((flow) => inFlow(model, flow)),
    toService("host"),
    ...toPrivateServices("outside"),
    ...model.pods().flatMap((sender) => fromPod(model, sender)),
  ];
}
