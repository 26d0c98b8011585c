// Plays a script of test/unit/support/allocator-model.ts on a real lease directory.
import type { Attachment } from "../../../src/cni/attachment.ts";
import { CniError } from "../../../src/cni/errors.ts";
import type { Address } from "../../../src/ip/address.ts";
import { allocateOrRefuse } from "../../../src/ipam/allocate.ts";
import { parseIpamConfig } from "../../../src/config/host-local.ts";
import { LeaseFiles } from "../../../src/ipam/store/lease-files.ts";
import type { RangeSet } from "../../../src/config/range.ts";
import { type LeaseStore, withLeaseStore } from "../../../src/ipam/store/store.ts";
import type { Field } from "../../../src/cni/config-field.ts";
import { noAddressesInUse, parseNetConf } from "./stand-ins.ts";
import { makeDirectories, removeIfPresent } from "../../../src/sys/files.ts";

function allocate(store: LeaseStore, sets: readonly RangeSet[], owner: Attachment, wish: Address | undefined): string {
  const requested: Address[] = [];
  if (wish !== undefined) requested.push(wish);
  try {
    const allocation = allocateOrRefuse(store, { owner, sets, requested, isExclusive: false });
    return allocation.ips.map((ip) => ip.address.address.text).join(" ");
  } catch (error) {
    if (error instanceof CniError) return `error ${error.cniCode}`;
    throw error;
  }
}

function release(store: LeaseStore, owner: Attachment): string {
  const leases = store.leasesOf(owner);
  for (const lease of leases) store.remove(lease);
  const released = leases.map((lease) => lease.address.text);
  return released.sort().join(" ");
}

function play(step: Field, files: LeaseFiles, sets: readonly RangeSet[]): string {
  const verb = step.get("verb").string();
  const owner: Attachment = { network: files.network, containerId: step.get("owner").string(), ifName: "eth0" };
  const address = step.get("address").address();
  if (verb === "add") return withLeaseStore(files, noAddressesInUse, (store) => allocate(store, sets, owner, address));
  if (verb === "del") return withLeaseStore(files, noAddressesInUse, (store) => release(store, owner));
  if (verb === "lose index") removeIfPresent(`${files.ownPath}/index`);
  else if (verb === "create file" && address !== undefined) files.create(address, owner);
  else if (verb === "remove file" && address !== undefined) files.remove(address);
  return "";
}

/** The outcome of each step, and then the leases that remain. */
export function runAllocatorScript(script: Buffer, directory: string): string[] {
  const conf = parseNetConf(script);
  const files = new LeaseFiles(directory, conf.name);
  const sets = parseIpamConfig(conf).sets;
  makeDirectories(files.path, 0o700);
  const steps = conf.root.get("steps").items();
  const outcomes = steps.map((step) => play(step, files, sets));
  const leases = files.readAll().map((lease) => `${lease.address.text}=${lease.owner.containerId}`);
  return [...outcomes, leases.sort().join(" ")];
}
