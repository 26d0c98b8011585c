// flannelette leases
import { endpoint, protocolName } from "../../ip/protocol.ts";
import { type Json, JSON_NULL, jsonList, jsonNumber, jsonObject, jsonString } from "../../json/value.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import type { Forward } from "../../rules/host-ports/mapping.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { listPublishedPorts } from "../../node/spec/host-ports.ts";
import { type LeaseReport, reportLeases, requireNetworks, type Usage, usageOf } from "../../node/spec/leases.ts";
import type { Network } from "../../node/spec/network.ts";
import { type Report, stringOrNull, tabulate } from "../report.ts";
import { someOf } from "../../node/wording.ts";

const BAR_WIDTH = 20;

/** As runtimes show it. */
const SHORT_ID = 13;

function podNamespace(pod: string): string {
  return pod.slice(0, Math.max(pod.indexOf("/"), 0));
}

function podName(pod: string): string {
  return pod.slice(pod.indexOf("/") + 1);
}

export function leaseJson(entry: LeaseReport): Json {
  const { address, owner } = entry.lease;
  const json = jsonObject()
    .add("network", jsonString(owner.network))
    .add("address", jsonString(address.text))
    .add("namespace", stringOrNull(podNamespace(entry.pod)))
    .add("pod", stringOrNull(podName(entry.pod)))
    .add("container", stringOrNull(owner.containerId))
    .add("interface", stringOrNull(owner.ifName))
    .add("veth", stringOrNull(entry.veth))
    .add("state", jsonString(entry.state));
  return entry.doubt === undefined ? json : json.add("reason", jsonString(entry.doubt));
}

/** Each reason for which some of the leases are in the state unknown, once. */
export function doubtsOf(entries: readonly LeaseReport[]): string[] {
  const doubts = new Set<string>();
  for (const { doubt } of entries) {
    if (doubt !== undefined) doubts.add(doubt);
  }
  return [...doubts];
}

function singlePorts({ protocol, hostIP, hostPort, target, containerPort, count }: Forward): Forward[] {
  const ports: Forward[] = [];
  for (let i = 0; i < count; i++) {
    ports.push({ protocol, hostIP, hostPort: hostPort + i, target, containerPort: containerPort + i, count: 1 });
  }
  return ports;
}

/** Ours and upstream's, as the kernel has them. Undefined if we may not read the firewall. */
function readForwards(): Forward[] | undefined {
  try {
    using sockets = new Sockets();
    const all = listPublishedPorts(sockets.tables).flatMap(({ forward }) => singlePorts(forward));
    return all.sort((a, b) => a.hostPort - b.hostPort || a.protocol - b.protocol);
  } catch {
    return undefined;
  }
}

function forwardsTo(entry: LeaseReport, forwards: readonly Forward[]): Forward[] {
  return forwards.filter((forward) => forward.target.text === entry.lease.address.text);
}

function forwardJson(forward: Forward): Json {
  return jsonObject()
    .add("protocol", jsonString(protocolName(forward.protocol)))
    .add("hostIP", stringOrNull(forward.hostIP?.text ?? ""))
    .add("hostPort", jsonNumber(forward.hostPort))
    .add("containerPort", jsonNumber(forward.containerPort));
}

/** As runtimes show it: "8080->80/tcp". */
function forwardText({ protocol, hostIP, hostPort, containerPort }: Forward): string {
  return `${hostIP === undefined ? `${hostPort}` : endpoint(hostIP, hostPort)}->${containerPort}/${protocolName(protocol)}`;
}

export function sayLeases(report: Report, entries: readonly LeaseReport[], forwards: readonly Forward[] = []): void {
  if (entries.length === 0) return;
  const rows = entries.map((entry) => {
    const { lease, pod, veth, state } = entry;
    const id = lease.owner.containerId.slice(0, SHORT_ID);
    const cells: string[] = [lease.address.text, podNamespace(pod), podName(pod), id, lease.owner.ifName, veth, state];
    if (forwards.length > 0) cells.push(someOf(forwardsTo(entry, forwards).map((forward) => forwardText(forward))));
    return cells.map((cell) => cell || "-");
  });
  const titles = ["ADDRESS", "NAMESPACE", "POD", "CONTAINER", "INTERFACE", "VETH", "STATE"];
  if (forwards.length > 0) titles.push("HOST PORTS");
  const states = ["", ...entries.map((entry): string => entry.state)];
  tabulate([titles, ...rows]).forEach((line, position) => {
    report.say(line, states[position] === "dead" ? "warning" : "plain");
  });
}

function usageLine(usage: Usage): string {
  const { set, capacity, used, dead } = usage;
  const share = used / Math.max(capacity, 1);
  // Only a full range fills the bar.
  const filled = share >= 1 ? BAR_WIDTH : Math.min(Math.round(share * BAR_WIDTH), BAR_WIDTH - 1);
  const bar = `[${"#".repeat(filled)}${"-".repeat(BAR_WIDTH - filled)}]`;
  const size = capacity > 2 ** 32 ? `about 2^${Math.round(Math.log2(capacity))}` : `${capacity}`;
  return `${bar} ${used} of ${size} used${dead === 0 ? "" : `, ${dead} dead`}  ${set.text()}`;
}

function usageJson(network: Network, usage: Usage): Json {
  return jsonObject()
    .add("network", jsonString(network.conf.name))
    .add("range", jsonString(usage.set.text()))
    .add("capacity", jsonNumber(usage.capacity))
    .add("used", jsonNumber(usage.used))
    .add("dead", jsonNumber(usage.dead));
}

export function leases(report: Report, directories: Directories): void {
  const ranges: Json[] = [];
  const items: Json[] = [];
  const forwards = readForwards();
  for (const network of requireNetworks(directories)) {
    const entries = reportLeases(network);
    report.gap();
    report.say(`network ${network.conf.name} (${network.file.path})`);
    if (!network.hasLeases()) report.say("its addresses do not come from host-local, so it has no leases here");
    else if (network.sets.length === 0) report.say("its ranges are unknown: doctor tells why");
    for (const usage of usageOf(network, entries)) {
      report.say(usageLine(usage));
      ranges.push(usageJson(network, usage));
    }
    if (entries.length > 0) report.gap();
    sayLeases(report, entries, forwards ?? []);
    for (const doubt of doubtsOf(entries)) report.say(`unknown, because ${doubt}`);
    for (const entry of entries) {
      const ports = forwardsTo(entry, forwards ?? []).map((forward) => forwardJson(forward));
      items.push(leaseJson(entry).add("hostPorts", forwards === undefined ? JSON_NULL : jsonList(ports)));
    }
  }
  report.set("ranges", jsonList(ranges));
  report.set("leases", jsonList(items));
}
