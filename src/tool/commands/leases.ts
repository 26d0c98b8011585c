// `flannelette leases` lists the addresses in use, and their pods.
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { endpoint, protocolName } from "../../ip/protocol.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { listPublishedPorts } from "../../node/spec/host-ports.ts";
import { type LeaseReport, reportLeases, requireNetworks, type RangeUsage, usageOf } from "../../node/spec/leases.ts";
import { distinct, someOf } from "../../node/wording.ts";
import type { Forward } from "../../rules/host-ports/mapping.ts";
import type { HostPortJson, LeaseJson, RangeJson } from "../report-json.ts";
import type { Report, Tone } from "../report.ts";

const BAR_WIDTH = 20;
const SHORT_ID_LENGTH = 13;

function podNamespace(pod: string): string {
  return pod.slice(0, Math.max(pod.indexOf("/"), 0));
}

function podName(pod: string): string {
  return pod.slice(pod.indexOf("/") + 1);
}

export function leaseJson(entry: LeaseReport, hostPorts: HostPortJson[] | null | undefined): LeaseJson {
  const { address, owner } = entry.lease;
  return {
    network: owner.network,
    address: address.text,
    namespace: podNamespace(entry.pod) || null,
    pod: podName(entry.pod) || null,
    container: owner.containerId || null,
    interface: owner.ifName || null,
    veth: entry.veth || null,
    state: entry.state,
    reason: entry.doubt,
    hostPorts,
  };
}

/** Returns the distinct reasons for which leases are in the state unknown. */
export function unknownReasons(entries: readonly LeaseReport[]): string[] {
  return distinct(entries.map((entry) => entry.doubt ?? "")).filter((reason) => reason !== "");
}

function singlePorts({ protocol, hostIP, hostPort, target, containerPort, count }: Forward): Forward[] {
  const ports: Forward[] = [];
  for (let i = 0; i < count; i++) {
    ports.push({ protocol, hostIP, hostPort: hostPort + i, target, containerPort: containerPort + i, count: 1 });
  }
  return ports;
}

/** Returns the host ports in the kernel, ours and upstream's, or undefined if the firewall cannot be read. */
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

function forwardJson({ protocol, hostIP, hostPort, containerPort }: Forward): HostPortJson {
  return { protocol: protocolName(protocol), hostIP: hostIP?.text ?? null, hostPort, containerPort };
}

/** Formats a host port as runtimes do: "8080->80/tcp". */
function forwardText({ protocol, hostIP, hostPort, containerPort }: Forward): string {
  return `${hostIP === undefined ? `${hostPort}` : endpoint(hostIP, hostPort)}->${containerPort}/${protocolName(protocol)}`;
}

export function sayLeases(report: Report, entries: readonly LeaseReport[], forwards: readonly Forward[]): void {
  if (entries.length === 0) return;
  const rows = entries.map((entry) => {
    const { lease, pod, veth, state } = entry;
    const id = lease.owner.containerId.slice(0, SHORT_ID_LENGTH);
    const cells: string[] = [lease.address.text, podNamespace(pod), podName(pod), id, lease.owner.ifName, veth, state];
    if (forwards.length > 0) cells.push(someOf(forwardsTo(entry, forwards).map((forward) => forwardText(forward))));
    return cells.map((cell) => cell || "-");
  });
  const titles = ["ADDRESS", "NAMESPACE", "POD", "CONTAINER", "INTERFACE", "VETH", "STATE"];
  if (forwards.length > 0) titles.push("HOST PORTS");
  const tones = entries.map((entry): Tone => (entry.state === "dead" ? "warning" : "plain"));
  report.sayTable([titles, ...rows], ["plain", ...tones]);
}

function usageLine({ set, capacity, used, dead }: RangeUsage): string {
  const share = used / Math.max(capacity, 1);
  // Only a full range fills the bar.
  const filled = share >= 1 ? BAR_WIDTH : Math.min(Math.round(share * BAR_WIDTH), BAR_WIDTH - 1);
  const bar = `[${"#".repeat(filled)}${"-".repeat(BAR_WIDTH - filled)}]`;
  const size = capacity > 2 ** 32 ? `about 2^${Math.round(Math.log2(capacity))}` : `${capacity}`;
  return `${bar} ${used} of ${size} used${dead === 0 ? "" : `, ${dead} dead`}  ${set.text()}`;
}

export function leases(report: Report, directories: Directories): void {
  const ranges: RangeJson[] = [];
  const items: LeaseJson[] = [];
  const forwards = readForwards();
  for (const network of requireNetworks(directories)) {
    const entries = reportLeases(network);
    report.gap();
    report.say(`network ${network.conf.name} (${network.file.path})`);
    if (!network.hasLeases()) report.say("its addresses do not come from host-local, so it has no leases here");
    else if (network.sets.length === 0) report.say("its ranges are unknown: doctor tells why");
    for (const usage of usageOf(network, entries)) {
      report.say(usageLine(usage));
      const { set, capacity, used, dead } = usage;
      ranges.push({ network: network.conf.name, range: set.text(), capacity, used, dead });
    }
    if (entries.length > 0) report.gap();
    sayLeases(report, entries, forwards ?? []);
    for (const reason of unknownReasons(entries)) report.say(`unknown, because ${reason}`);
    for (const entry of entries) {
      const ports = forwardsTo(entry, forwards ?? []).map((forward) => forwardJson(forward));
      items.push(leaseJson(entry, forwards === undefined ? null : ports));
    }
  }
  report.set("ranges", ranges);
  report.set("leases", items);
}
