// A network's leases and their states, read without the lock or the index, so that looking changes nothing.
import { reclaimDead } from "../../attachments/reclaim.ts";
import type { VethInventory } from "../../attachments/veths/inventory.ts";
import type { RangeSet } from "../../config/range.ts";
import type { LeaseState } from "../../ipam/liveness.ts";
import { type Lease, leaseFilesOf } from "../../ipam/store/lease-files.ts";
import { readRecord } from "../../ipam/store/records.ts";
import { readConfDir } from "./conf-dir.ts";
import { type Directories, toolCommand } from "./directories.ts";
import { type Network, networkOf } from "./network.ts";
import { configsToWorkOn } from "./recovered.ts";
import { RuntimeCache } from "./runtime-cache.ts";

export interface LeaseReport {
  readonly lease: Lease;
  /** "namespace/name", or "" for a pod that has no name. */
  readonly pod: string;
  /** The name of the host veth, or "". */
  readonly veth: string;
  readonly state: LeaseState;
  /** Says why the state is unknown. */
  readonly doubt: string | undefined;
}

function vethsByAddress(inventory: VethInventory): Map<string, string> {
  const names = new Map<string, string>();
  for (const { link, alias, addresses } of inventory.ports) {
    for (const { address } of [...(alias?.addresses ?? []), ...addresses]) names.set(address.text, link.name);
  }
  return names;
}

/** Returns the leases in the order of their addresses. */
export function reportLeases(network: Network): LeaseReport[] {
  if (!network.hasLeases()) return [];
  const files = leaseFilesOf(network.delegate);
  // Files are read first: a pod gets its veth before its lease, so one that is being added is not taken for dead.
  const leases = files.readAll().sort((a, b) => a.address.compare(b.address));
  const before = leases.map((lease) => ({
    lease,
    identity: files.identity(lease.address),
    pod: readRecord(files, lease.owner)?.pod ?? "",
  }));
  using host = network.openHostNetwork();
  const inventory = host.inventory();
  const judge = host.judge(files, inventory.addressesInUse(host.bridge));
  const veths = vethsByAddress(inventory);
  const cache = new RuntimeCache();

  const reports: LeaseReport[] = [];
  for (const { lease, identity, pod } of before) {
    const { state, doubt } = judge.verdictOn(lease);
    if (identity === "" || files.identity(lease.address) !== identity) continue; // a DEL has come in between
    const veth = veths.get(lease.address.text) ?? inventory.vethOf(lease.owner, 0)?.link.name ?? "";
    reports.push({ lease, pod: pod || (cache.of(lease.owner)?.pod ?? ""), veth, state, doubt });
  }
  return reports;
}

export interface RangeUsage {
  readonly set: RangeSet;
  readonly capacity: number;
  readonly used: number;
  readonly dead: number;
  readonly unknown: number;
}

export function usageOf(network: Network, leases: readonly LeaseReport[]): RangeUsage[] {
  if (!network.hasLeases()) return [];
  return network.sets.map((set): RangeUsage => {
    const inside = leases.filter((entry) => set.contains(entry.lease.address));
    const count = (state: LeaseState): number => inside.filter((entry) => entry.state === state).length;
    return { set, capacity: set.capacity(), used: inside.length, dead: count("dead"), unknown: count("unknown") };
  });
}

/** Returns our networks, or throws if there is none. */
export function requireNetworks(directories: Directories): Network[] {
  const advice = `\`${toolCommand(directories, "doctor")}\` tells more`;
  const files = configsToWorkOn(readConfDir(directories.conf));
  if (files.length === 0)
    throw new Error(`there is no flannel config in ${directories.conf}, and no lease or pod of a bridge; ${advice}`);
  const networks: Network[] = [];
  for (const file of files) {
    const network = networkOf(file, undefined);
    if (network !== undefined) networks.push(network);
  }
  if (networks.length > 0) return networks;
  const broken = files.map((file) => `${file.path}: ${file.failure || "it describes no usable network"}`);
  throw new Error(`${broken.join("; ")}; ${advice}`);
}

/** Frees dead leases and returns them. Each is read and judged again, under the lock that ADD takes. */
export function reclaimLeases(network: Network, dead: readonly LeaseReport[]): LeaseReport[] {
  const nominated = new Set<string>(dead.map((entry) => entry.lease.address.text));
  using host = network.openHostNetwork();
  const reclaimed = reclaimDead(host, (lease) => nominated.has(lease.address.text));
  const taken = new Set<string>(reclaimed.map((lease) => lease.address.text));
  return dead.filter((entry) => taken.has(entry.lease.address.text));
}
