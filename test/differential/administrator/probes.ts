// The packets that are sent after each step, and what should become of each.
import type { Packet } from "./agent.ts";
import {
  bothProtocols,
  chainDigits,
  DOCKER_GATEWAY,
  HOST_PORTS,
  isPodsChain,
  LOCALHOST,
  masqueradeChainOf,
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
  /** With upstream only a dead pod's rule leads to this server, and we have removed that rule on purpose. */
  readonly restsOnGhost?: boolean;
}

export interface Probe {
  readonly packet: Packet;
  /** Who may receive it, best claim first. Nobody may receive what is closed or private. */
  readonly claims: readonly Claim[];
  /** False if nobody can count on the packet's arrival. */
  readonly isOwed: boolean;
  /** Pods that have no claim, and that no plugin could have kept the packet from. */
  readonly excused?: readonly string[];
  /** True if only an answer counts as getting through. */
  readonly mayArriveUnanswered?: boolean;
  /** True if the source address cannot be compared. */
  readonly hasAnySource?: boolean;
  readonly flow?: LastingFlow;
}

/** No other program has this port. Whether a flow moves between another program's server and a pod is mere chance. */
const FLOW_PORT = 5353;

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
 * The ghosts that none of our calls has had cause to remove for the sake of `live`. No plugin runs when a pod vanishes or a
 * ruleset is loaded. Upstream has such rules too, but lacks those that we had restored after a flush.
 */
function ghostsBeside(model: Model, live?: Attachment) {
  return model.ghosts.filter(({ successors }) => !live || !successors.includes(live)).map((ghost) => ghost.attachment);
}

/**
 * Whether another pod may swallow a packet before it comes to `holder`, or to a server that is not a pod. Where upstream has
 * lost that pod's rules, the next claimant answers. We have put them back, so nobody does if that pod is a ghost, or is cut
 * off: by a filter rule, a deleted bridge, a broken hairpin, or a second interface on which its answer bypasses the node.
 */
function mayBeEclipsed(model: Model, packet: Packet, sender?: Attachment, holder?: Attachment) {
  const isFiltered = packet.from !== "host" && model.rules.some(({ chain }) => chain === "FORWARD");
  const hasBrokenHairpin =
    model.hasClosedLocalnet || model.flushedChains.values().some((chain) => /POSTROUTING|MASQ|SETMARK/.test(chain));
  const isBesideSender = ({ network }: Attachment) => network === sender?.network;
  const isCutOff = (rival: Attachment) =>
    isFiltered ||
    rival.lostBridge ||
    (hasBrokenHairpin && (packet.address === LOCALHOST || isBesideSender(rival))) ||
    model.live.some((other) => other.pod === rival.pod && other !== rival && isBesideSender(other));
  const older = model.live.slice(0, holder && model.live.indexOf(holder));
  return [...older.filter(isCutOff), ...ghostsBeside(model, holder)].some((rival) => asksFor(rival, packet));
}

/** The pods that a ghost's port leads to, because they have its address now. */
function heirsOfGhosts(model: Model, packet: Packet) {
  const isHeir = (live: Attachment) =>
    ghostsBeside(model, live).some((ghost) => ghost.address === live.address && asksFor(ghost, packet));
  return model.live.filter(isHeir).map(({ pod }) => pod);
}

/**
 * Whether `holder` has lost its own rules, and a ghost with the same address and port stands in for them. An ADD of ours
 * removes the ghost's rule. That is excused only if this ADD could not see a record from which to restore the holder's.
 */
function restsOnGhost(model: Model, packet: Packet, holder: Attachment) {
  if (!holder.lostRules) return false;
  const missesRecord = ({ hasOwnRun }: Attachment) => !holder.isRecorded || hasOwnRun !== holder.hasOwnRun;
  return model.ghosts.some(
    ({ attachment: ghost, successors }) =>
      ghost.address === holder.address && asksFor(ghost, packet) && successors.some(missesRecord),
  );
}

/** The claim of a server behind docker0. */
function containerClaim(receiver: string, sender?: Attachment): Claim {
  return { receiver, source: sender?.masquerades ? DOCKER_GATEWAY : sender?.address };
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
      restsOnGhost: restsOnGhost(model, packet, holder),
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
  return { packet, claims: [...before, ...holders, ...after], isOwed, excused: heirsOfGhosts(model, packet) };
}

/**
 * A live pod that has a flow may keep it. A flow that leads nowhere, and that no pod wants, is owed to nobody: upstream's
 * ADD may happen to free it, since that ends every flow to its ports, whichever address they were sent to.
 */
function inFlow(model: Model, flow: LastingFlow): Probe {
  const { address, sourcePort } = flow;
  const probe = toHostPort(model, { from: "outside", protocol: "udp", address, port: FLOW_PORT, sourcePort });
  const keeps = ({ receiver }: Claim) => Number(receiver === flow.receiver && receiver !== "host");
  const isOwed = flow.receiver !== undefined || model.live.some((holder) => asksFor(holder, probe.packet));
  return { ...probe, claims: probe.claims.toSorted((a, b) => keeps(b) - keeps(a)), isOwed, flow };
}

function toOutside(model: Model, packet: Packet, sender: Attachment): Probe {
  const isExempt = rulesFor(model, "exempts", packet).some((rule) => comesBefore(rule, sender));
  const source = sender.masquerades && !isExempt ? NODE_ADDRESSES[0] : sender.address;
  return { packet, claims: [{ receiver: "outside", source }], isOwed: true };
}

function toService(from: string, sender?: Attachment): Probe {
  return { packet: { from, ...CLUSTER_IP }, claims: [containerClaim("service", sender)], isOwed: true };
}

/**
 * Without our rule in mangle, a pod's datagram reaches 127.0.0.1 through a bridge that has route_localnet, and only the
 * answer is stopped. A filter on the bridge cannot tell it from a host port's answer that br_netfilter has translated back.
 * Upstream lets both through, but may have failed to open the bridge at all.
 */
function toPrivateServices(model: Model, from: string): Probe[] {
  return bothProtocols(LOCALHOST, PRIVATE_PORT).map((to) => ({
    packet: { from, ...to },
    claims: [],
    isOwed: false,
    mayArriveUnanswered: from !== "outside" && model.hasEmptiedMangle,
  }));
}

/**
 * Whether a ghost's rule may be all that masquerades the sender, on one twin alone. An ADD that masquerades nothing looks for
 * such a rule only after a boot or a change to the host ports' rules. Looking every time would cost each such pod a read of
 * the nat table, which on iptables-legacy takes a program. Upstream never looks, so a ghost may stand in
 * for the sender's own rule when that is lost.
 */
function mayShowGhostsMasquerade(model: Model, sender: Attachment) {
  const hasOwnRule = sender.masquerades && !model.flushedChains.has(masqueradeChainOf(sender));
  const ghosts = ghostsBeside(model, hasOwnRule ? sender : undefined);
  return ghosts.some((ghost) => ghost.masquerades && ghost.address === sender.address);
}

function fromPod(model: Model, sender: Attachment): Probe[] {
  const from = sender.pod;
  const outside = OUTSIDE_ADDRESSES.flatMap((address) => bothProtocols(address, SERVER_PORT));
  const probes = [
    ...HOST_PORTS.map((port) => toHostPort(model, { from, ...port, address: NODE_ADDRESSES[0] }, sender)),
    ...outside.map((endpoint) => toOutside(model, { from, ...endpoint }, sender)),
    toService(from, sender),
    // Upstream keeps such a pod from 127.0.0.1 only by leaving it with no network at all.
    ...(sender.lostBridge ? [] : toPrivateServices(model, from)),
  ];
  return probes.map((probe) => ({ ...probe, hasAnySource: mayShowGhostsMasquerade(model, sender) }));
}

export function listProbes(model: Model): Probe[] {
  const published = [...NODE_ADDRESSES, LOCALHOST].flatMap((address) => HOST_PORTS.map((to) => ({ ...to, address })));
  return [
    ...["outside", "host"].flatMap((from) => published.map((to) => toHostPort(model, { from, ...to }))),
    ...model.flows.map((flow) => inFlow(model, flow)),
    toService("host"),
    ...toPrivateServices(model, "outside"),
    ...model.pods().flatMap((sender) => fromPod(model, sender)),
  ];
}
