// What `status --json` prints. Scripts rely on it, and docs/edge.md describes it.
import { timestampOf } from "../../cluster/node-object.ts";
import { printable } from "../report.ts";
import type { NodeStatus } from "./node-status.ts";
import type { Outage } from "./outages.ts";
import type { Survey } from "./survey.ts";

interface NodeJson {
  name: string;
  state: string;
  note: string | null;
  daemonVersion: string | null;
  backend: string | null;
  addresses: string[];
  subnets: string[];
  paused: boolean;
  troubles: { id: string; summary: string }[];
  mended: { what: string; time: string }[];
  unreachablePeers: number;
}

interface StatusJson {
  ok: boolean;
  server: string;
  warnings: string[];
  nodes: NodeJson[];
  outages: { from: string[]; to: string[]; unnamedPeers: number; loss: string }[];
}

/** The last second that has a year of four digits. A node's clock may say anything. */
const LATEST_SECOND = 253402300799;

function nodeJson(node: NodeStatus): NodeJson {
  const json: NodeJson = {
    name: node.name,
    state: node.state,
    note: node.note === "" ? null : node.note,
    daemonVersion: node.version === "" ? null : node.version,
    backend: node.backend === "" ? null : node.backend,
    addresses: node.addresses,
    subnets: node.subnets,
    paused: node.health.isPaused,
    troubles: [],
    mended: [],
    unreachablePeers: node.health.unreachableCount,
  };
  for (const { id, summary } of node.health.troubles) json.troubles.push({ id, summary });
  for (const one of node.health.mended) {
    json.mended.push({ what: one.what, time: timestampOf(new Date(Math.min(one.at, LATEST_SECOND) * 1000)) });
  }
  return json;
}

export function statusJson(survey: Survey, outages: readonly Outage[], isFine: boolean): string {
  const json: StatusJson = { ok: isFine, server: survey.url, warnings: survey.warnings, nodes: [], outages: [] };
  for (const node of survey.nodes) json.nodes.push(nodeJson(node));
  for (const outage of outages) {
    json.outages.push({ from: outage.from, to: outage.to, unnamedPeers: outage.unnamed, loss: outage.loss });
  }
  const lines = JSON.stringify(json, null, 4).split("\n");
  return lines.map((line) => `${printable(line)}\n`).join("");
}
