// Runs each sync in a child, and tries again after one that failed. Without events, a routine sync catches what raises none.
import { at, isTrueAt, textAt } from "../json/members.ts";
import type { Json } from "../json/value.ts";
import type { KnownDevice, NearPeer } from "../node/spec/wanted-overlay.ts";
import type { EventLoop } from "../sys/event-loop.ts";
import { Job } from "./job.ts";
import { logDetail } from "./log.ts";
import { decodeOutcome, failedOutcome } from "./mender.ts";
import type { Options } from "./options.ts";
import { Retry } from "./retry.ts";
import { reportWithoutDevices, sync, type SyncReport, type WantedState } from "./sync.ts";

/** The kernel raises no event for a change of a WireGuard device, so its routine syncs are this frequent. */
const WIREGUARD_ROUTINE_MS = 800;

function decodeReport(answer: Json): SyncReport {
  const identity = at(answer, "identity");
  const devices: KnownDevice[] = [];
  for (const item of at(answer, "devices").items) {
    const index = Number(textAt(item, "index"));
    devices.push({ name: textAt(item, "name"), index, mac: textAt(item, "mac"), port: Number(textAt(item, "port")) });
  }
  const nearPeers: NearPeer[] = [];
  for (const item of at(answer, "nearPeers").items) {
    const linkIndex = Number(textAt(item, "linkIndex"));
    nearPeers.push({ subnet: textAt(item, "subnet"), linkIndex, isDirect: isTrueAt(item, "isDirect") });
  }
  return {
    mtu: Number(textAt(answer, "mtu")),
    identity: {
      mac: textAt(identity, "mac"),
      v6Mac: textAt(identity, "v6Mac"),
      publicKey: textAt(identity, "publicKey"),
    },
    devices,
    hasChangedDevice: isTrueAt(answer, "hasChangedDevice"),
    nearPeers,
    outcome: decodeOutcome(answer),
  };
}

export interface SyncOwner {
  /** Describes the state just before a sync starts. Undefined means that there is nothing to sync yet. */
  readonly wantedState: () => WantedState | undefined;
  readonly onReport: (wanted: WantedState, report: SyncReport) => void;
}

export class SyncRunner extends Job {
  readonly #options: Options;
  readonly #owner: SyncOwner;
  readonly #retry: Retry;
  #wanted: WantedState | undefined;
  #isRoutine = false;
  #startedAt = 0;

  constructor(loop: EventLoop, options: Options, owner: SyncOwner) {
    super(loop, { delayMs: 20, restMs: 100, share: 0.25, timeoutMs: options.timing.timeoutMs * 2 });
    this.#options = options;
    this.#owner = owner;
    this.#retry = new Retry(loop, options.timing.longestPauseMs, () => this.request());
  }

  protected prepare(isRoutine: boolean): boolean {
    const wanted = this.#owner.wantedState();
    if (wanted === undefined) return false;
    const count = wanted.peers?.list.length ?? 0;
    if (!isRoutine) logDetail(`sync starts, with ${count} peers${wanted.peers?.isWhole === true ? "" : " so far"}`);
    this.#wanted = wanted;
    this.#isRoutine = isRoutine;
    this.#startedAt = performance.now();
    this.#retry.cancel();
    return true;
  }

  protected work(): string {
    const wanted = this.#wanted;
    return wanted === undefined ? "null" : JSON.stringify(sync(wanted, this.#options));
  }

  protected finish(answer: Json, failure: string): void {
    const wanted = this.#wanted;
    if (wanted === undefined) return;
    const report = failure === "" ? decodeReport(answer) : reportWithoutDevices(failedOutcome(failure));
    const failures = report.outcome.failures.length;
    const tookMs = Math.round(performance.now() - this.#startedAt);
    if (!this.#isRoutine) logDetail(`sync ends after ${tookMs} ms, with ${failures} failures`);
    const isWireguard = wanted.node.config.backend.type === "wireguard";
    if (failures > 0) this.#retry.schedule(0);
    else this.repeatAfter(isWireguard ? WIREGUARD_ROUTINE_MS : this.#options.firewall.resyncSeconds * 1000);
    this.#owner.onReport(wanted, report);
  }
}
