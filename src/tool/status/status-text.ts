// What `status` prints for people: a row for each node, and then what matters, each thing once however many nodes have it.
import { counted, someOf } from "../../node/wording.ts";
import type { Report, Tone } from "../report.ts";
import type { NodeState, NodeStatus } from "./node-status.ts";
import type { Outage } from "./outages.ts";
import type { Survey } from "./survey.ts";

/** The most lines of one kind. --json has them all. */
const MAX_LINES = 20;

const STATES: readonly NodeState[] = ["fine", "trouble", "unknown", "unreported", "absent"];

/** Texts, each with the nodes that it is true of. */
class Tally {
  readonly #nodes = new Map<string, string[]>();

  add(text: string, node: string): void {
    const nodes = this.#nodes.get(text) ?? [];
    nodes.push(node);
    this.#nodes.set(text, nodes);
  }

  lines(): string[] {
    const lines: string[] = [];
    for (const [text, nodes] of this.#nodes) lines.push(`${someOf(nodes)}: ${text}`);
    return lines;
  }
}

function ageOf(seconds: number): string {
  const minutes = Math.max(Math.floor((Date.now() / 1000 - seconds) / 60), 0);
  if (minutes < 120) return minutes === 0 ? "just now" : `${minutes} min ago`;
  return minutes < 48 * 60 ? `${Math.floor(minutes / 60)} h ago` : `${Math.floor(minutes / 1440)} days ago`;
}

function toneOf({ state }: NodeStatus): Tone {
  if (state === "trouble" || state === "unknown") return "bad";
  return state === "absent" ? "warning" : "plain";
}

function sayNodes(report: Report, nodes: readonly NodeStatus[]): void {
  const rows = [["NODE", "STATE", "DAEMON", "BACKEND", "ADDRESS", "SUBNET", "MENDED"]];
  const tones: Tone[] = ["plain"];
  for (const node of nodes) {
    const latest = node.health.mended[0];
    const state = node.health.isPaused ? `${node.state},paused` : `${node.state}`;
    const daemon = node.state === "unreported" ? "other" : node.version;
    const mended = latest === undefined ? "" : ageOf(latest.at);
    const cells = [node.name, state, daemon, node.backend, node.addresses.join(","), node.subnets.join(","), mended];
    rows.push(cells.map((cell) => (cell === "" ? "-" : cell)));
    tones.push(toneOf(node));
  }
  report.sayTable(rows, tones);
}

function sayLines(report: Report, label: string, lines: readonly string[], tone: Tone): void {
  if (lines.length > 0) report.gap();
  for (const line of lines.slice(0, MAX_LINES)) report.say(`${label}: ${line}`, tone);
  if (lines.length > MAX_LINES) report.say(`${label}: ${lines.length - MAX_LINES} more, which --json lists`, tone);
}

function describeOutage({ from, to, unnamed, loss }: Outage): string {
  const some = to.length === 0 ? "" : `, such as ${to.slice(0, 3).join(", ")}`;
  const pairs = `${someOf(from)} cannot reach ${unnamed === 0 ? someOf(to) : `${counted(to.length + unnamed, "peer")}${some}`}`;
  if (loss === "large") return `${pairs} with full-size packets; check the MTU between them`;
  return loss === "checksum" ? `${pairs} over TCP or UDP, though pings arrive; check checksum offload` : pairs;
}

function summaryOf(nodes: readonly NodeStatus[], outages: number): string {
  const counts: string[] = [];
  for (const state of STATES) {
    const count = nodes.filter((node) => node.state === state).length;
    if (count > 0) counts.push(`${count} ${state === "trouble" ? "in trouble" : state}`);
  }
  const states = counts.length === 0 ? "" : `: ${counts.join(", ")}`;
  return `${counted(nodes.length, "node")}${states}${outages === 0 ? "" : `; ${counted(outages, "outage")}`}`;
}

export function sayStatus(report: Report, { nodes, warnings }: Survey, outages: readonly Outage[]): void {
  const problems = new Tally();
  const remarks = new Tally();
  const mended = new Tally();
  for (const node of nodes) {
    for (const { id, summary } of node.health.troubles) problems.add(`${summary} [${id}]`, node.name);
    for (const one of node.health.mended) mended.add(one.what, `${node.name} (${ageOf(one.at)})`);
    if (node.note !== "") (node.state === "unknown" ? problems : remarks).add(node.note, node.name);
    if (node.health.isPaused) remarks.add("healing is paused", node.name);
  }
  const unreachable: string[] = [];
  for (const outage of outages) unreachable.push(describeOutage(outage));
  sayNodes(report, nodes);
  sayLines(report, "mended", mended.lines(), "plain");
  sayLines(report, "warning", warnings.concat(remarks.lines()), "warning");
  sayLines(report, "problem", problems.lines(), "bad");
  sayLines(report, "outage", unreachable, "bad");
  report.gap();
  report.say(summaryOf(nodes, outages.length), report.isFine ? "good" : "bad");
  if (nodes.some((node) => node.state === "trouble")) report.say('"flannelette doctor" on a node gives the fixes.');
}
