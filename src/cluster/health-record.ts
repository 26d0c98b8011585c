// How a daemon tells the cluster of its node's health: an annotation for `flannelette status`, and a condition for
// people and other programs. Both outlive the daemon, so the annotation also says which run of the daemon wrote it.
import { excerpt } from "../cni/messages.ts";
import { at, isTrueAt, textAt } from "../json/members.ts";
import { parseObjectIfWhole } from "../json/parse.ts";
import { JSON_NULL, type Json } from "../json/value.ts";
import {
  type Loss,
  MAX_LISTED,
  type Mended,
  type NodeHealth,
  type Trouble,
  type Unreachable,
} from "../overlay/health.ts";
import { conditionOf, NETWORK_UP_REASON } from "./node-object.ts";

/** It is True while something is wrong, like Kubernetes' own conditions other than Ready. No controller acts on it. */
export const HEALTH_CONDITION = "FlanneletteUnhealthy";

/** Raise it only if a reader of the present format would misread the new one. New members are ignored. */
const FORMAT = 1;

/** What tells one run of the daemon from whatever runs on the node later. Each part is empty if it is not known. */
export interface Reporter {
  readonly version: string;
  readonly bootId: string;
  /** NAMESPACE/NAME. */
  readonly pod: string;
  /** What `startMarkOf` gave for the Node. */
  readonly startMark: string;
}

export interface HealthRecord {
  readonly reporter: Reporter;
  readonly health: NodeHealth;
}

/** Returns a text that changes whenever a flanneld starts on the node, upstream's too: each stamps this condition. */
export function startMarkOf(node: Json): string {
  const condition = conditionOf(node, "NetworkUnavailable");
  return textAt(condition, "reason") === NETWORK_UP_REASON ? textAt(condition, "lastHeartbeatTime") : "";
}

export function isSameReporter(a: Reporter, b: Reporter): boolean {
  return a.version === b.version && a.bootId === b.bootId && a.pod === b.pod && a.startMark === b.startMark;
}

/** Texts are cut short, since every daemon of the cluster receives them. */
export function encodeHealthRecord({ reporter, health }: HealthRecord): string {
  const troubles: Trouble[] = [];
  for (const { id, summary } of health.troubles.slice(0, MAX_LISTED)) troubles.push({ id, summary: excerpt(summary) });
  const mended: Mended[] = [];
  for (const one of health.mended.slice(0, MAX_LISTED)) mended.push({ what: excerpt(one.what), at: one.at });
  const unreachable = health.unreachable.slice(0, MAX_LISTED);
  const { isPaused, unreachableCount } = health;
  return JSON.stringify({ format: FORMAT, reporter, isPaused, troubles, mended, unreachable, unreachableCount });
}

function countAt(object: Json, key: string): number {
  const count = Math.floor(Number(textAt(object, key)));
  return Number.isSafeInteger(count) && count > 0 ? count : 0;
}

function lossNamed(name: string): Loss {
  if (name === "large") return "large";
  return name === "checksum" ? "checksum" : "all";
}

/** Returns undefined for anything but this format. Whoever controls a node writes the text, so its size is bounded. */
export function decodeHealthRecord(text: string): HealthRecord | undefined {
  const json = parseObjectIfWhole(Buffer.from(text)) ?? JSON_NULL;
  if (textAt(json, "format") !== `${FORMAT}` || at(json, "troubles").kind !== "list") return undefined;
  const listAt = (key: string): Json[] => at(json, key).items.slice(0, MAX_LISTED);
  const shortAt = (object: Json, key: string): string => excerpt(textAt(object, key));
  const troubles: Trouble[] = [];
  for (const one of listAt("troubles")) troubles.push({ id: shortAt(one, "id"), summary: shortAt(one, "summary") });
  const mended: Mended[] = [];
  for (const one of listAt("mended")) mended.push({ what: shortAt(one, "what"), at: countAt(one, "at") });
  const unreachable: Unreachable[] = [];
  for (const one of listAt("unreachable")) {
    unreachable.push({ peer: shortAt(one, "peer"), loss: lossNamed(textAt(one, "loss")) });
  }
  const unreachableCount = Math.max(countAt(json, "unreachableCount"), unreachable.length);
  const reporter = at(json, "reporter");
  return {
    reporter: {
      version: shortAt(reporter, "version"),
      bootId: textAt(reporter, "bootId"),
      pod: textAt(reporter, "pod"),
      startMark: textAt(reporter, "startMark"),
    },
    health: { isPaused: isTrueAt(json, "isPaused"), troubles, mended, unreachable, unreachableCount },
  };
}
