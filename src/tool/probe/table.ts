// Formats a probe's outcomes as a table and as JSON.
import { counted } from "../../node/wording.ts";
import type { ProbeResultJson } from "../report-json.ts";
import type { Report, Tone } from "../report.ts";
import { isFailure, type ProbeOutcome } from "./outcome.ts";

/** A large cluster's table lists every peer that failed, but only this many of the others. */
const FINE_PEERS_SHOWN = 50;

export function outcomeJson(outcome: ProbeOutcome): ProbeResultJson {
  const { target, roundTripMs } = outcome;
  return {
    kind: target.kind,
    name: target.name || null,
    address: target.address.text,
    node: target.node?.text ?? null,
    result: outcome.result,
    sent: outcome.sent,
    received: outcome.received,
    roundTripMs: roundTripMs === undefined ? null : Math.round(roundTripMs * 100) / 100,
    largestPacket: outcome.largestPacket ?? null,
    note: outcome.note ?? null,
  };
}

function cellsOf(outcome: ProbeOutcome): string[] {
  const { target, roundTripMs, largestPacket, note } = outcome;
  const { kind, name, node } = target;
  const result: string = outcome.result;
  const verdict = result === "large-packets-lost" ? `large packets are lost: ${largestPacket ?? 0} bytes pass` : result;
  return [
    name === undefined ? kind : `${kind} ${name}`,
    target.address.text,
    node?.text ?? "-",
    outcome.sent === 0 ? "-" : `${Math.round(100 - (100 * outcome.received) / outcome.sent)}%`,
    roundTripMs === undefined ? "-" : `${roundTripMs.toFixed(2)} ms`,
    note === undefined ? verdict : `${verdict} (${note})`,
  ];
}

function toneOf(outcome: ProbeOutcome): Tone {
  if (isFailure(outcome)) return "bad";
  return outcome.received < outcome.sent ? "warning" : "plain";
}

export function sayOutcomes(report: Report, outcomes: readonly ProbeOutcome[]): void {
  let finePeers = 0;
  const shown = outcomes.filter((outcome) => {
    if (outcome.target.kind !== "peer" || toneOf(outcome) !== "plain") return true;
    finePeers++;
    return finePeers <= FINE_PEERS_SHOWN;
  });
  const titles = ["TARGET", "ADDRESS", "NODE", "LOSS", "ROUND TRIP", "RESULT"];
  const tones = shown.map((outcome) => toneOf(outcome));
  report.sayTable([titles, ...shown.map((outcome) => cellsOf(outcome))], ["plain", ...tones]);
  const hidden = outcomes.length - shown.length;
  if (hidden > 0) report.say(`and ${counted(hidden, "more peer")} without loss, which --json lists`);
}
