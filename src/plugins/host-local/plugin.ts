// The plugin that runs under the name host-local. It cannot see who uses its addresses, so it frees one only when
// DEL or GC says so.
import { podName, validateArguments } from "../../cni/args.ts";
import type { Attachment } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError, warn } from "../../cni/errors.ts";
import type { Result } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import type { Evidence } from "../../ipam/addresses-in-use.ts";
import { Allocation } from "../../ipam/allocate.ts";
import { type IpamConfig, leaseFilesOf, parseIpamConfig } from "../../ipam/config.ts";
import { requestedAddresses } from "../../ipam/requests.ts";
import { readResolvConf } from "../../ipam/resolv-conf.ts";
import type { Lease, LeaseFiles } from "../../ipam/store/lease-files.ts";
import { recordedOwners, recordWithoutVeth, removeRecord, writeRecord } from "../../ipam/store/records.ts";
import { type LeaseStore, withExistingLeaseStore, withLeaseStore } from "../../ipam/store/store.ts";
import { claimSubnets } from "../../ipam/store/subnet-claims.ts";
import { SystemError } from "../../sys/errno.ts";
import { VERSION } from "../../version.ts";

export function missingLease(files: LeaseFiles, owner: Attachment, addresses: string): CniError {
  const problem = `host-local: Failed to find address added by container ${owner.containerId}`;
  return new CniError(CHECK_FAILED, problem, `no lease in ${files.path} gives ${addresses} to its ${owner.ifName}`);
}

export function requireLeases(store: LeaseStore, owner: Attachment): Lease[] {
  const leases = store.leasesClaimedBy(owner);
  if (leases.length === 0) throw missingLease(store.files, owner, "any address");
  return leases;
}

/** For STATUS, where an error would evict the node's healthy pods. It takes no lock, since it is called often. */
export function warnOfFullRanges(config: IpamConfig): void {
  try {
    const leased = config.files.addresses();
    for (const set of config.sets) {
      if (leased.filter((address) => set.contains(address)).length < set.capacity()) continue;
      warn(`every address in ${set.text()} is leased: \`flannelette leases\` shows to whom`);
    }
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    warn(error.message);
  }
}

function add(call: Call, observe: () => Evidence): Result {
  validateArguments(call.args, ["IP"]);
  const config = parseIpamConfig(call.conf);
  const requests = requestedAddresses(call, config.sets);
  const dns = readResolvConf(config.resolvConf);
  const ips = withLeaseStore(config.files, observe, (store) => {
    claimSubnets(store, config.sets);
    const allocation = new Allocation(store, call.attachment, (_isInTheWay) => {});
    allocation.run(config.sets, requests, () => {
      writeRecord(config.files, recordWithoutVeth("host-local", call.attachment, podName(call.args)));
    });
    return allocation.ips;
  });
  return { version: call.conf.version, interfaces: [], ips, routes: config.routes, dns };
}

function del(call: Call, observe: () => Evidence): string[] {
  const released: string[] = [];
  withExistingLeaseStore(leaseFilesOf(call.conf), observe, (store) => {
    for (const lease of store.leasesClaimedBy(call.attachment)) {
      store.remove(lease);
      released.push(lease.address.text);
    }
    removeRecord(store.files, call.attachment);
  });
  return released;
}

function check(call: Call, observe: () => Evidence): void {
  validateArguments(call.args, ["IP"]);
  withLeaseStore(parseIpamConfig(call.conf).files, observe, (store) => requireLeases(store, call.attachment));
}

/** Without a list, all that is known to be dead is an empty file whose address nobody shows. */
function gc(call: Call, observe: () => Evidence): void {
  const valid = validAttachments(call.conf);
  withExistingLeaseStore(leaseFilesOf(call.conf), observe, (store) => {
    for (const lease of store.files.readAll()) {
      const isUnused = store.evidence().isComplete && !store.isHeld(lease.address);
      const isUnlisted = valid !== undefined && !valid.includes(lease.owner);
      if (lease.owner.containerId === "" ? isUnused && (lease.isEmpty || isUnlisted) : isUnlisted) store.remove(lease);
    }
    for (const owner of recordedOwners(store.files)) {
      if (valid !== undefined && !valid.includes(owner)) removeRecord(store.files, owner);
    }
  });
}

/** `observe` finds addresses that are in use without a lease, as after the directory was wiped. */
export function hostLocalPlugin(observe: () => Evidence): Plugin {
  return {
    about: `CNI host-local plugin flannelette ${VERSION}`,
    add: (call) => add(call, observe),
    del: (call) => del(call, observe),
    check: (call) => {
      check(call, observe);
    },
    gc: (call) => {
      gc(call, observe);
    },
    status: (call) => {
      warnOfFullRanges(parseIpamConfig(call.conf));
    },
  };
}
