// How the node is, in the forms that others read: the health that the store publishes, the metrics and the log.
import { quoted } from "../../cni/messages.ts";
import { Gauge } from "../../diagnose/metrics/exposition.ts";
import { buildGauge, findingGauges } from "../../diagnose/metrics/gauges.ts";
import type { Notice } from "../../node/spec/daemon-state.ts";
import {
  type Loss,
  MAX_LISTED,
  type Mended,
  type NodeHealth,
  type Trouble,
  type Unreachable,
} from "../../overlay/health.ts";
import { type EventLoop, Timer } from "../../sys/event-loop.ts";
import { logInfo, logWarning } from "../log.ts";
import type { Change } from "../mender.ts";

/** A notice counts once it has lasted this long. A sync that meets a change half made fails, and the next succeeds. */
const SETTLING_MS = 2000;
/** A watch is renewed now and then, and an API server restarts. */
const STORE_SETTLING_MS = 30000;
const GATHERING_MS = 100;

/** All that the daemon's parts know of the node at one moment. */
export interface Facts {
  readonly isReady: boolean;
  readonly isPaused: boolean;
  readonly isStoreWhole: boolean;
  readonly peerCount: number;
  readonly directCount: number;
  readonly unreachable: readonly Unreachable[];
  /** What the parts have logged themselves, and what they have not. */
  readonly loggedNotices: readonly Notice[];
  readonly notices: readonly Notice[];
  /** The diagnosis's gauges, in Prometheus's text format. */
  readonly networkGauges: string;
}

export interface StatusOwner {
  readonly facts: () => Facts;
  readonly publish: (health: NodeHealth, notices: readonly Notice[]) => void;
}

function explain(loss: Loss): string {
  if (loss === "all") return "does not answer; check that it runs, and that the network lets the tunnel's port through";
  if (loss === "large")
    return "answers small packets only; a link on the way has a smaller MTU, so mend that or set Backend.MTU";
  return "answers pings only, since something on the way spoils checksums";
}

function noticesOf({ isPaused, isStoreWhole, unreachable, notices }: Facts): Notice[] {
  const all = notices.slice();
  const warn = (id: string, text: string): void => void all.push({ id, text, isWarning: true });
  if (isPaused) warn("healing-paused", "healing is paused");
  if (!isStoreWhole) warn("store-unreachable", "flanneld has no whole list of the nodes, and so may miss changes");
  for (const { peer, loss } of unreachable.slice(0, MAX_LISTED))
    warn("peer-unreachable", `node ${quoted(peer)} ${explain(loss)}`);
  return all;
}

function single(name: string, help: string, value: number): Gauge {
  const gauge = new Gauge(name, help, []);
  gauge.add([], value);
  return gauge;
}

export class NodeStatus {
  readonly #owner: StatusOwner;
  readonly #timer: Timer;
  readonly #mends = new Gauge("mends_total", "Damage that the daemon has mended, by the kind of thing.", ["kind"]);
  #mended: Mended[] = [];
  /** When each id of the present notices was first seen. */
  #since = new Map<string, number>();
  #settled: Notice[] = [];
  #logged: Notice[] = [];

  constructor(loop: EventLoop, owner: StatusOwner) {
    this.#owner = owner;
    this.#timer = new Timer(loop, () => this.#review());
    // Prometheus sees no increase in a series that starts with it.
    for (const kind of ["tunnel", "peer", "masquerade", "forwarding"]) this.#mends.add([kind], 0);
  }

  /** Call this when the facts may have changed. It is cheap. */
  refresh(): void {
    if (this.#timer.dueAt > performance.now() + GATHERING_MS) this.#timer.start(GATHERING_MS);
  }

  noteChanges(changes: readonly Change[]): void {
    for (const { text, kind, key } of changes) {
      logInfo(text);
      if (key === "") continue;
      this.#mends.add([kind], 1);
      const latest: Mended = { what: text, at: Math.floor(Date.now() / 1000) };
      this.#mended = [latest, ...this.#mended.filter((earlier) => earlier.what !== text)].slice(0, MAX_LISTED);
    }
    this.refresh();
  }

  #review(): void {
    const facts = this.#owner.facts();
    const now = performance.now();
    const unlogged = noticesOf(facts);
    const present = facts.loggedNotices.concat(unlogged);
    const earlier = this.#since;
    this.#since = new Map<string, number>();
    for (const { id } of present) this.#since.set(id, earlier.get(id) ?? now);
    const settlesAt = ({ id }: Notice): number =>
      (this.#since.get(id) ?? now) + (id === "store-unreachable" ? STORE_SETTLING_MS : SETTLING_MS);
    for (const notice of present) {
      if (settlesAt(notice) > now && settlesAt(notice) < this.#timer.dueAt) this.#timer.start(settlesAt(notice) - now);
    }
    this.#settled = present.filter((notice) => settlesAt(notice) <= now);
    this.#log(unlogged.filter((notice) => settlesAt(notice) <= now));

    const troubles: Trouble[] = [];
    for (const { id, text, isWarning } of this.#settled)
      if (!isWarning && troubles.length < MAX_LISTED) troubles.push({ id, summary: text });
    const { isPaused, unreachable } = facts;
    const listed = unreachable.slice(0, MAX_LISTED);
    const health: NodeHealth = {
      isPaused,
      troubles,
      mended: this.#mended,
      unreachable: listed,
      unreachableCount: unreachable.length,
    };
    this.#owner.publish(health, this.#settled);
  }

  /** A finding's evidence may change as pods come and go, so each is logged only when its id is new. Peers are logged each. */
  #log(notices: Notice[]): void {
    const isAmong = (notice: Notice, others: readonly Notice[]): boolean =>
      others.some(({ id, text }) => id === notice.id && (id !== "peer-unreachable" || text === notice.text));
    for (const notice of notices) if (!isAmong(notice, this.#logged)) logWarning(`${notice.id}: ${notice.text}`);
    for (const notice of this.#logged)
      if (!isAmong(notice, notices)) logInfo(`no longer holds: ${notice.id}: ${notice.text.split(";")[0] ?? ""}`);
    this.#logged = notices;
  }

  metrics(): string {
    const facts = this.#owner.facts();
    const lossCounts = new Gauge("unreachable_peers", "Peers that do not answer probes, by what is lost.", ["loss"]);
    for (const loss of ["all", "large", "checksum"]) lossCounts.add([loss], 0);
    for (const { loss } of facts.unreachable) lossCounts.add([loss], 1);
    const lostPeers = new Gauge("peer_unreachable", `Names up to ${MAX_LISTED} of those peers.`, ["peer", "loss"]);
    for (const { peer, loss } of facts.unreachable.slice(0, MAX_LISTED)) lostPeers.add([peer, loss], 1);
    const idsOf = (areWarnings: boolean): string[] =>
      this.#settled.filter(({ isWarning }) => isWarning === areWarnings).map(({ id }) => id);
    const gauges = [
      buildGauge(),
      single("daemon_ready", "1 if the daemon is ready.", facts.isReady ? 1 : 0),
      single("daemon_peers", "Other nodes that the daemon has accepted from its store.", facts.peerCount),
      single("direct_subnets", "Peers' subnets that DirectRouting leads past the tunnel.", facts.directCount),
      this.#mends,
      lossCounts,
      lostPeers,
      ...findingGauges(idsOf(false), idsOf(true)),
    ];
    return `${gauges.flatMap((gauge) => gauge.lines()).join("\n")}\n${facts.networkGauges}`;
  }
}
