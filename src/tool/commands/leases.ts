// flannelette leases
import { type Json, jsonList, jsonNumber, jsonObject, jsonString } from "../../json/value.ts";
import type { Directories } from "../node/directories.ts";
import { type LeaseReport, reportLeases, requireNetworks, type Usage, usageOf } from "../node/lease-report.ts";
import type { Network } from "../node/network.ts";
import { type Report, stringOrNull, tabulate } from "../report/report.ts";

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
  return jsonObject()
    .add("network", jsonString(owner.network))
    .add("address", jsonString(address.text))
    .add("namespace", stringOrNull(podNamespace(entry.pod)))
    .add("pod", stringOrNull(podName(entry.pod)))
    .add("container", stringOrNull(owner.containerId))
    .add("interface", stringOrNull(owner.ifName))
    .add("veth", stringOrNull(entry.veth))
    .add("state", jsonString(entry.state));
}

export function sayLeases(report: Report, entries: readonly LeaseReport[]): void {
  if (entries.length === 0) return;
  const rows = entries.map(({ lease, pod, veth, state }) => {
    const id = lease.owner.containerId.slice(0, SHORT_ID);
    const cells: string[] = [lease.address.text, podNamespace(pod), podName(pod), id, lease.owner.ifName, veth, state];
    return cells.map((cell) => cell || "-");
  });
  const titles = ["ADDRESS", "NAMESPACE", "POD", "CONTAINER", "INTERFACE", "VETH", "STATE"];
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
    sayLeases(report, entries);
    for (const entry of entries) items.push(leaseJson(entry));
  }
  report.set("ranges", jsonList(ranges));
  report.set("leases", jsonList(items));
}
