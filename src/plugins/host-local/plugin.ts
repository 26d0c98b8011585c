// The plugin that runs under the name host-local. It cannot see who uses its addresses, so it frees one only when
// DEL or GC says so.
import { VethInventory } from "../../attachments/veths/inventory.ts";
import { podName, validateArguments } from "../../cni/args.ts";
import { banner } from "../../cni/banner.ts";
import type { Call } from "../../cni/call.ts";
import type { Result } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import { parseIpamConfig } from "../../config/host-local.ts";
import { allocateOrRefuse, releaseAllocation } from "../../ipam/allocate.ts";
import { requireLeases, warnOfFullRanges } from "../../ipam/lease-checks.ts";
import { requestedAddresses } from "../../ipam/requests.ts";
import { readResolvConf } from "../../ipam/resolv-conf.ts";
import { type AddressesInUse, unreadableInventory } from "../../ipam/store/addresses-in-use.ts";
import { LeaseFiles, leaseFilesOf } from "../../ipam/store/lease-files.ts";
import { recordedOwners, recordWithoutVeth, removeRecord, writeRecord } from "../../ipam/store/records.ts";
import { type LeaseStore, withLeaseStore, withStoreForCleanup } from "../../ipam/store/store.ts";
import { NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { EACCES, EAFNOSUPPORT, EPERM, EPROTONOSUPPORT, errnoOf, SystemError } from "../../sys/errno.ts";

/**
 * Finds addresses that are in use without a lease, as after a wipe. Like upstream's host-local, we work where netlink
 * is forbidden. But any other failure may be temporary, and fails an ADD.
 */
function readAddressesInUse(verb: string): AddressesInUse {
  try {
    using socket = openNetlink(NETLINK_ROUTE);
    return new VethInventory(socket, 0).addressesInUse("");
  } catch (error) {
    const isForbidden = [EPERM, EACCES, EAFNOSUPPORT, EPROTONOSUPPORT].includes(errnoOf(error));
    if (error instanceof SystemError && (isForbidden || verb !== "ADD")) return unreadableInventory();
    throw error;
  }
}

function withCleanupStore(call: Call, work: (store: LeaseStore) => void): void {
  withStoreForCleanup(leaseFilesOf(call.conf), () => readAddressesInUse(call.verb), work);
}

function add(call: Call): Result {
  validateArguments(call.args, ["IP"]);
  const config = parseIpamConfig(call.conf);
  const requested = requestedAddresses(call, config.sets);
  const dns = readResolvConf(config.resolvConf);
  const ips = withLeaseStore(
    new LeaseFiles(config.dataDir, config.network),
    () => readAddressesInUse(call.verb),
    (store) => {
      const owner = call.attachment;
      const allocation = allocateOrRefuse(store, { owner, sets: config.sets, requested, isExclusive: false });
      try {
        writeRecord(store.files, recordWithoutVeth("host-local", owner, podName(call.args)));
      } catch (error) {
        releaseAllocation(store, owner, allocation);
        throw error;
      }
      return allocation.ips;
    },
  );
  return { version: call.conf.version, interfaces: [], ips, routes: config.routes, dns };
}

function del(call: Call): string[] {
  const released: string[] = [];
  withCleanupStore(call, (store) => {
    for (const lease of store.leasesClaimedBy(call.attachment)) {
      store.remove(lease);
      released.push(lease.address.text);
    }
    removeRecord(store.files, call.attachment);
  });
  return released;
}

function check(call: Call): void {
  validateArguments(call.args, ["IP"]);
  withLeaseStore(
    leaseFilesOf(call.conf),
    () => readAddressesInUse(call.verb),
    (store) => requireLeases(store, call.attachment),
  );
}

/** Frees the unlisted leases. Without a list, it frees only empty lease files whose address is unused. */
function gc(call: Call): void {
  const valid = validAttachments(call.conf);
  withCleanupStore(call, (store) => {
    for (const lease of store.files.readAll()) {
      const isUnused = store.isUnused(lease.address);
      const isUnlisted = valid !== undefined && !valid.includes(lease.owner);
      if (lease.owner.containerId === "" ? isUnused && (lease.isEmpty || isUnlisted) : isUnlisted) store.remove(lease);
    }
    for (const owner of recordedOwners(store.files)) {
      if (valid !== undefined && !valid.includes(owner)) removeRecord(store.files, owner);
    }
  });
}

function status(call: Call): void {
  warnOfFullRanges(parseIpamConfig(call.conf));
}

export function hostLocalPlugin(): Plugin {
  return { about: banner("host-local"), add, del, check, gc, status };
}
