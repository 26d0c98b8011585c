// Measures loss, round trip and path MTU with ICMP echoes. Each step runs for all targets at once, so the time hardly
// grows with their number.
import type { Address } from "../../ip/address.ts";
import type { ProbeOutcome, Target } from "./outcome.ts";
import { DEFAULT_HOP_LIMIT, Echo, type Pinger } from "./pinger.ts";

/** This size is below every MTU. */
const SMALL_PACKET = 64;

/** Each step has three tries, with these timeouts. The last try also collects late answers to the others. */
const TIMEOUTS_MS: readonly number[] = [250, 250, 1500];

/** With this hop limit, a pod's packet passes this node and reaches a directly attached peer, but goes no further. */
const HOPS_TO_PEER = 2;

/** Only this many paths are bisected at first. Paths mostly share an MTU, so the results are then tried on the rest. */
const SEARCH_SAMPLE = 16;
const SEARCH_TIMEOUT_MS = 200;

/** The search begins no step with less than this time left. */
const LAST_STEP_MS = 2000;

class EchoPath {
  readonly target: Target;
  readonly mtu: number;
  /** Echoes go to the target's address, or to the peer's node if that has no pod. */
  destination: Address;
  readonly small: Echo[] = [];
  readonly large: Echo[] = [];
  readonly toNode: Echo[] = [];
  /** Whether the peer answered with an ICMP error because it has no gateway address yet. */
  hasNoPod = false;
  smallestLost: number;

  constructor(target: Target, mtu: number) {
    this.target = target;
    this.mtu = mtu;
    this.destination = target.address;
    this.smallestLost = mtu + 1;
  }

  replies(): Echo[] {
    return this.small.filter((echo) => echo.hasReply());
  }

  isReachable(): boolean {
    return this.small.some((echo) => echo.hasReply());
  }

  nodeReplies(): boolean {
    return this.toNode.some((echo) => echo.hasReply());
  }

  passingSize(): number {
    let size = SMALL_PACKET;
    for (const echo of this.large) {
      if (echo.hasReply()) size = Math.max(size, echo.size);
    }
    return size;
  }

  isSizeKnown(): boolean {
    return this.passingSize() + 1 >= this.smallestLost;
  }
}

function addEcho(list: Echo[], destination: Address, size: number, hopLimit: number = DEFAULT_HOP_LIMIT): Echo {
  const echo = new Echo(destination, size, hopLimit);
  list.push(echo);
  return echo;
}

function isForwardingError(echo: Echo): boolean {
  return echo.answer === "hop limit exceeded" || echo.answer === "no route";
}

/**
 * Finds out which peers have a gateway address, and returns the paths that can be measured. A peer without one tries to
 * forward our packet and returns an ICMP error, which proves both directions. The kernel limits the rate of such
 * errors, so that peer's node address is measured instead.
 */
function findGateways(pinger: Pinger, paths: readonly EchoPath[]): EchoPath[] {
  const isSettled = (path: EchoPath): boolean => path.isReachable() || (path.hasNoPod && path.nodeReplies());
  for (const timeoutMs of TIMEOUTS_MS) {
    const open = paths.filter((path) => !isSettled(path));
    const echoes: Echo[] = [];
    for (const path of open) {
      const node = path.target.node;
      echoes.push(addEcho(path.small, path.destination, SMALL_PACKET, HOPS_TO_PEER));
      if (node !== undefined) echoes.push(addEcho(path.toNode, node, SMALL_PACKET));
    }
    pinger.exchange("looking for the peers' gateways", echoes, timeoutMs);
    for (const path of open) path.hasNoPod = !path.isReachable() && path.small.some((echo) => isForwardingError(echo));
  }
  const found = paths.filter((path) => isSettled(path));
  for (const path of found) {
    if (path.hasNoPod) path.destination = path.target.node ?? path.destination;
    path.small.splice(0);
  }
  return found;
}

function trySmallPackets(pinger: Pinger, paths: readonly EchoPath[]): void {
  for (const timeoutMs of TIMEOUTS_MS) {
    const echoes = paths.map((path) => addEcho(path.small, path.destination, SMALL_PACKET));
    pinger.exchange("small packets", echoes, timeoutMs);
  }
}

function tryFullPackets(pinger: Pinger, paths: readonly EchoPath[]): void {
  for (const timeoutMs of TIMEOUTS_MS) {
    const open = paths.filter((path) => !path.isSizeKnown());
    const echoes = open.map((path) => addEcho(path.large, path.destination, path.mtu));
    pinger.exchange("packets of the full MTU", echoes, timeoutMs);
  }
}

/** Runs one step of the path MTU search. Each size is sent twice, so that a chance loss does not mislead it. */
function trySizes(pinger: Pinger, paths: readonly EchoPath[], sizeFor: (path: EchoPath) => number): void {
  const open = paths.filter((path) => sizeFor(path) > path.passingSize() && sizeFor(path) < path.smallestLost);
  const echoes = [...open, ...open].map((path) => addEcho(path.large, path.destination, sizeFor(path)));
  let timeoutMs = SEARCH_TIMEOUT_MS;
  for (const reply of open.flatMap((path) => path.replies())) timeoutMs = Math.max(timeoutMs, reply.roundTripMs * 2);
  pinger.exchange("searching for the size that passes", echoes, timeoutMs);
  for (const path of open) {
    const size = path.large.at(-1)?.size ?? 0;
    if (path.passingSize() < size) path.smallestLost = size;
  }
}

/** Searches for each path's MTU. At the deadline it stops, with a size that passes but may not be the largest. */
function searchSizes(pinger: Pinger, paths: readonly EchoPath[], deadline: number): void {
  const unknown = (some: readonly EchoPath[]): EchoPath[] =>
    performance.now() + LAST_STEP_MS < deadline ? some.filter((path) => !path.isSizeKnown()) : [];
  const bisect = (some: readonly EchoPath[]): void => {
    for (let open = unknown(some); open.length > 0; open = unknown(open)) {
      trySizes(pinger, open, (path) => Math.floor((path.passingSize() + path.smallestLost) / 2));
    }
  };
  const sample = unknown(paths).slice(0, SEARCH_SAMPLE);
  bisect(sample);
  for (const size of new Set<number>(sample.map((path) => path.passingSize()))) {
    trySizes(pinger, unknown(paths), (_path) => size);
    trySizes(pinger, unknown(paths), (_path) => size + 1);
  }
  bisect(paths);
}

function whyNoReply(path: EchoPath): string | undefined {
  if (path.hasNoPod) return "it has no pod yet, and its node ignores ping: large packets were not tried";
  const answer = path.small.find((echo) => echo.answer !== undefined)?.answer;
  if (answer === "not sent") return "the pod could not send to it: it has no route there";
  if (answer !== undefined) return `ICMP error: ${answer}`;
  return path.nodeReplies()
    ? "its node replies, so only pods' addresses are dropped, or it does not forward"
    : undefined;
}

/** Whether the path carries all that its tunnel can, and the sender is told of that limit. */
function isLimitedByDesign(path: EchoPath): boolean {
  return path.passingSize() === path.target.tunnelMtu && path.large.some((echo) => echo.answer === "too big");
}

function noteOnSize(path: EchoPath): string | undefined {
  if (isLimitedByDesign(path))
    return `the IPv6 tunnel carries ${path.target.tunnelMtu} bytes, and path MTU discovery works`;
  if (!path.isSizeKnown()) return "time ran out, so larger packets may pass too";
  if (path.large.some((echo) => echo.answer === "too big")) return "a router answers that larger ones are too big";
  return path.hasNoPod ? "it has no pod yet, so its node was measured" : undefined;
}

function meanRoundTrip(echoes: readonly Echo[]): number | undefined {
  let total = 0;
  for (const echo of echoes) total += echo.roundTripMs;
  return echoes.length === 0 ? undefined : total / echoes.length;
}

function outcomeOf(path: EchoPath): ProbeOutcome {
  const isReachable = path.isReachable();
  const answered = isReachable ? path.replies() : path.small.filter((echo) => path.hasNoPod && isForwardingError(echo));
  const size = path.passingSize();
  const result = isReachable && size < path.mtu && !isLimitedByDesign(path) ? "large-packets-lost" : "ok";
  return {
    target: path.target,
    result: isReachable || path.hasNoPod ? result : "unreachable",
    sent: path.small.length,
    received: answered.length,
    roundTripMs: meanRoundTrip(answered),
    largestPacket: isReachable ? size : undefined,
    note: isReachable ? noteOnSize(path) : whyNoReply(path),
  };
}

/** Returns an outcome for each target, in their order. */
export function measurePaths(
  pinger: Pinger,
  targets: readonly Target[],
  mtu: number,
  deadline: number,
): ProbeOutcome[] {
  const paths = targets.map((target) => new EchoPath(target, mtu));
  const certain = paths.filter((path) => !path.target.mayNotExist);
  const uncertain = paths.filter((path) => path.target.mayNotExist);
  trySmallPackets(pinger, [...certain, ...findGateways(pinger, uncertain)]);
  const reachable = paths.filter((path) => path.isReachable());
  tryFullPackets(pinger, reachable);
  searchSizes(pinger, reachable, deadline);
  return paths.map((path) => outcomeOf(path));
}

/** Tries small packets only, until each target has answered once. */
export function pingTargets(pinger: Pinger, targets: readonly Target[]): ProbeOutcome[] {
  const paths = targets.map((target) => new EchoPath(target, SMALL_PACKET));
  for (const timeoutMs of TIMEOUTS_MS) {
    const open = paths.filter((path) => !path.isReachable());
    pinger.exchange(
      "packets from the node",
      open.map((path) => addEcho(path.small, path.destination, SMALL_PACKET)),
      timeoutMs,
    );
  }
  return paths.map((path) => outcomeOf(path));
}
