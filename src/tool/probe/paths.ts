// Measures the paths to many targets with echoes. Each step is taken for all of them at once, so the time hardly grows
// with their number.
import type { Address } from "../../ip/address.ts";
import type { ProbeOutcome, ProbeResult, Target } from "./outcome.ts";
import { Echo, type Pinger, USUAL_HOP_LIMIT } from "./pinger.ts";

/** Below every MTU. */
const SMALL_PACKET = 64;

/** How long each of three tries waits. The last is also the last chance for late answers to the others. */
const PATIENCE_MS: readonly number[] = [250, 250, 1500];

/** The hop limit with which a pod's packet passes this node and a directly attached peer receives it, but no more. */
const HOPS_TO_PEER = 2;

/** Paths that lose large packets mostly share the cause. So a few are searched, and their sizes tried on the rest. */
const SEARCH_SAMPLE = 16;
const SEARCH_PATIENCE_MS = 200;

/** No step of the search begins later than this before the deadline. */
const LAST_STEP_MS = 2000;

class Path {
  readonly target: Target;
  readonly mtu: number;
  /** The target's address, or that of a peer's node if the peer has no pod. */
  destination: Address;
  readonly small: Echo[] = [];
  readonly large: Echo[] = [];
  readonly toNode: Echo[] = [];
  /** The peer got our packet and sent an error back to the pod, since it has no gateway address yet. */
  hasNoPod = false;
  /** The smallest size that the search has seen lost. */
  lostSize: number;

  constructor(target: Target, mtu: number) {
    this.target = target;
    this.mtu = mtu;
    this.destination = target.address;
    this.lostSize = mtu + 1;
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
    return this.passingSize() + 1 >= this.lostSize;
  }
}

function addEcho(list: Echo[], destination: Address, size: number, hopLimit: number): Echo {
  const echo = new Echo(destination, size, hopLimit);
  list.push(echo);
  return echo;
}

function isTurnedBack(echo: Echo): boolean {
  return echo.answer === "hop limit exceeded" || echo.answer === "no route";
}

/**
 * Finds out which peers have a gateway address. One that has none tries to forward our packet, runs into the hop limit,
 * and tells the pod so, which proves both directions. The kernel sends few such errors, so the node's own address
 * stands in for the measuring. Returns the paths that have an address that replies.
 */
function findGateways(pinger: Pinger, paths: readonly Path[]): Path[] {
  const isSettled = (path: Path): boolean => path.isReachable() || (path.hasNoPod && path.nodeReplies());
  for (const patienceMs of PATIENCE_MS) {
    const open = paths.filter((path) => !isSettled(path));
    const echoes: Echo[] = [];
    for (const path of open) {
      const node = path.target.node;
      echoes.push(addEcho(path.small, path.destination, SMALL_PACKET, HOPS_TO_PEER));
      if (node !== undefined) echoes.push(addEcho(path.toNode, node, SMALL_PACKET, USUAL_HOP_LIMIT));
    }
    pinger.exchange("looking for the peers' gateways", echoes, patienceMs);
    for (const path of open) path.hasNoPod = !path.isReachable() && path.small.some((echo) => isTurnedBack(echo));
  }
  const found = paths.filter((path) => isSettled(path));
  for (const path of found) {
    if (path.hasNoPod) path.destination = path.target.node ?? path.destination;
    path.small.splice(0);
  }
  return found;
}

function trySmallPackets(pinger: Pinger, paths: readonly Path[]): void {
  for (const patienceMs of PATIENCE_MS) {
    const echoes = paths.map((path) => addEcho(path.small, path.destination, SMALL_PACKET, USUAL_HOP_LIMIT));
    pinger.exchange("small packets", echoes, patienceMs);
  }
}

function tryFullPackets(pinger: Pinger, paths: readonly Path[]): void {
  for (const patienceMs of PATIENCE_MS) {
    const open = paths.filter((path) => !path.isSizeKnown());
    const echoes = open.map((path) => addEcho(path.large, path.destination, path.mtu, USUAL_HOP_LIMIT));
    pinger.exchange("packets of the full MTU", echoes, patienceMs);
  }
}

/** One step of the search. Each size is sent twice, so that a chance loss does not mislead it. */
function trySizes(pinger: Pinger, paths: readonly Path[], sizeFor: (path: Path) => number): void {
  const open = paths.filter((path) => sizeFor(path) > path.passingSize() && sizeFor(path) < path.lostSize);
  const echoes = [...open, ...open].map((path) =>
    addEcho(path.large, path.destination, sizeFor(path), USUAL_HOP_LIMIT),
  );
  let patienceMs = SEARCH_PATIENCE_MS;
  for (const path of open) {
    for (const reply of path.replies()) patienceMs = Math.max(patienceMs, reply.roundTripMs * 2);
  }
  pinger.exchange("searching for the size that passes", echoes, patienceMs);
  for (const path of open) {
    const size = path.large.at(-1)?.size ?? 0;
    if (path.passingSize() < size) path.lostSize = size;
  }
}

/** Stops at the deadline, which leaves a size that passes but may not be the largest. */
function searchSizes(pinger: Pinger, paths: readonly Path[], deadline: number): void {
  const unknown = (some: readonly Path[]): Path[] =>
    performance.now() + LAST_STEP_MS < deadline ? some.filter((path) => !path.isSizeKnown()) : [];
  const bisect = (some: readonly Path[]): void => {
    for (let open = unknown(some); open.length > 0; open = unknown(open)) {
      trySizes(pinger, open, (path) => Math.floor((path.passingSize() + path.lostSize) / 2));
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

function whyUnreachable(path: Path): string | undefined {
  const answer = path.small.find((echo) => echo.answer !== undefined)?.answer;
  if (answer === "not sent") return "the pod could not send to it: it has no route there";
  if (answer !== undefined) return `ICMP error: ${answer}`;
  return path.nodeReplies()
    ? "its node replies, so only pods' addresses are dropped, or it does not forward"
    : undefined;
}

function noteOnSize(path: Path): string | undefined {
  if (!path.isSizeKnown()) return "time ran out, so larger packets may pass too";
  if (path.large.some((echo) => echo.answer === "too big")) return "a router answers that larger ones are too big";
  return path.hasNoPod ? "it has no pod yet, so its node was measured" : undefined;
}

function meanRoundTrip(echoes: readonly Echo[]): number | undefined {
  let total = 0;
  for (const echo of echoes) total += echo.roundTripMs;
  return echoes.length === 0 ? undefined : total / echoes.length;
}

function outcomeOf(path: Path): ProbeOutcome {
  const outcome = (
    result: ProbeResult,
    answered: Echo[],
    size: number | undefined,
    note: string | undefined,
  ): ProbeOutcome => ({
    target: path.target,
    result,
    sent: path.small.length,
    received: answered.length,
    roundTripMs: meanRoundTrip(answered),
    largestPacket: size,
    note,
  });
  if (path.isReachable()) {
    const size = path.passingSize();
    return outcome(size < path.mtu ? "large-packets-lost" : "ok", path.replies(), size, noteOnSize(path));
  }
  if (!path.hasNoPod) return outcome("unreachable", [], undefined, whyUnreachable(path));
  const errors = path.small.filter((echo) => isTurnedBack(echo));
  return outcome("ok", errors, undefined, "it has no pod yet, and its node ignores ping: large packets were not tried");
}

/** Returns an outcome for each target, in their order. */
export function measurePaths(
  pinger: Pinger,
  targets: readonly Target[],
  mtu: number,
  deadline: number,
): ProbeOutcome[] {
  const paths = targets.map((target) => new Path(target, mtu));
  const certain = paths.filter((path) => !path.target.mayNotExist);
  const uncertain = paths.filter((path) => path.target.mayNotExist);
  trySmallPackets(pinger, [...certain, ...findGateways(pinger, uncertain)]);
  const reachable = paths.filter((path) => path.isReachable());
  tryFullPackets(pinger, reachable);
  searchSizes(pinger, reachable, deadline);
  return paths.map((path) => outcomeOf(path));
}
