// A probe's outcomes, for a person and as JSON.
import { type Json, JSON_NULL, jsonNumber, jsonObject, jsonString } from "../../json/value.ts";
import { type Report, stringOrNull, tabulate, type Tone } from "../report.ts";
import { counted } from "../../node/wording.ts";
import { isFailure, type ProbeOutcome } from "./outcome.ts";

/** A large cluster's table lists every peer that failed, but only this many of the others. */
const FINE_PEERS_SHOWN = 50;

function rounded(milliseconds: number): number {
  return Math.round(milliseconds * 100) / 100;
}

function lossPercent(outcome: ProbeOutcome): number {
  return Math.round(100 - (100 * outcome.received) / outcome.sent);
}

function numberOrNull(value: number | undefined): Json {
  return value === undefined ? JSON_NULL : jsonNumber(value);
}

export function outcomeJson(outcome: ProbeOutcome): Json {
  const { target, roundTripMs } = outcome;
  return jsonObject()
    .add("kind", jsonString(target.kind))
    .add("name", stringOrNull(target.name ?? ""))
    .add("address", jsonString(target.address.text))
    .add("node", stringOrNull(target.node?.text ?? ""))
    .add("result", jsonString(outcome.result))
    .add("sent", jsonNumber(outcome.sent))
    .add("received", jsonNumber(outcome.received))
    .add("roundTripMs", numberOrNull(roundTripMs === undefined ? undefined : rounded(roundTripMs)))
    .add("largestPacket", numberOrNull(outcome.largestPacket))
    .add("note", stringOrNull(outcome.note ?? ""));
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
    `${lossPercent(outcome)}%`,
    roundTripMs === undefined ? "-" : `${roundTripMs.toFixed(2)} ms`,
    note === undefined ? verdict : `${verdict} (${note})`,
  ];
}

function toneOf(outcome: ProbeOutcome): Tone {
  if (isFailure(outcome)) return "bad";
  return outcome.received < outcome.sent ? "warning" : "plain";
}

export function sayTable(report: Report, outcomes: readonly ProbeOutcome[]): void {
  let finePeers = 0;
  const shown = outcomes.filter((outcome) => {
    if (outcome.target.kind !== "peer" || toneOf(outcome) !== "plain") return true;
    finePeers++;
    return finePeers <= FINE_PEERS_SHOWN;
  });
  const titles = ["TARGET", "ADDRESS", "NODE", "LOSS", "ROUND TRIP", "RESULT"];
  const lines = tabulate([titles, ...shown.map((outcome) => cellsOf(outcome))]);
  report.say(lines[0] ?? "");
  shown.forEach((outcome, position) => {
    report.say(lines[position + 1] ?? "", toneOf(outcome));
  });
  const hidden = outcomes.length - shown.length;
  if (hidden > 0) report.say(`and ${counted(hidden, "more peer")} without loss, which --json lists`);
}
