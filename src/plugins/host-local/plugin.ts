// The plugin that runs under the name host-local. It cannot see who uses its addresses, so it frees one only when
// DEL or GC says so.
import { podName, validateArguments } from "../../cni/args.ts";
import type { Call } from "../../cni/call.ts";
import type { Result } from "../../cni/result.ts";
import type { Plugin } from "../../cni/serve.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import type { AddressesInUse } from "../../ipam/addresses-in-use.ts";
import { Allocation } from "../../ipam/allocate.ts";
import { leaseFilesOf, parseIpamConfig } from "../../ipam/config.ts";
import { requireLeases, warnOfFullRanges } from "../../ipam/lease-checks.ts";
import { requestedAddresses } from "../../ipam/requests.ts";
import { readResolvConf } from "../../ipam/resolv-conf.ts";
import { recordedOwners, recordWithoutVeth, removeRecord, writeRecord } from "../../ipam/store/records.ts";
import { withLeaseStore, withStoreForCleanup } from "../../ipam/store/store.ts";
import { claimSubnets } from "../../ipam/store/subnet-claims.ts";
import { VERSION } from "../../version.ts";

function add(call: Call, readAddressesInUse: () => AddressesInUse): Result {
  validateArguments(call.args, ["IP"]);
  const config = parseIpamConfig(call.conf);
  const requests = requestedAddresses(call, config.sets);
  const dns = readResolvConf(config.resolvConf);
  const ips = withLeaseStore(config.files, readAddressesInUse, (store) => {
    claimSubnets(store, config.sets);
    const allocation = new Allocation(store, call.attachment, (_isInTheWay) => {});
    allocation.run(config.sets, requests, () => {
      writeRecord(config.files, recordWithoutVeth("host-local", call.attachment, podName(call.args)));
    });
    return allocation.ips;
  });
  return { version: call.conf.version, interfaces: [], ips, routes: config.routes, dns };
}

function del(call: Call, readAddressesInUse: () => AddressesInUse): string[] {
  const released: string[] = [];
  withStoreForCleanup(leaseFilesOf(call.conf), readAddressesInUse, (store) => {
    for (const lease of store.leasesClaimedBy(call.attachment)) {
      store.remove(lease);
      released.push(lease.address.text);
    }
    removeRecord(store.files, call.attachment);
  });
  return released;
}

function check(call: Call, readAddressesInUse: () => AddressesInUse): void {
  validateArguments(call.args, ["IP"]);
  withLeaseStore(parseIpamConfig(call.conf).files, readAddressesInUse, (store) =>
    requireLeases(store, call.attachment),
  );
}

/** Without a list, all that is known to be dead is an empty file whose address nobody shows. */
function gc(call: Call, readAddressesInUse: () => AddressesInUse): void {
  const valid = validAttachments(call.conf);
  withStoreForCleanup(leaseFilesOf(call.conf), readAddressesInUse, (store) => {
    for (const lease of store.files.readAll()) {
      const isUnused = store.addressesInUse().isComplete && !store.isHeld(lease.address);
      const isUnlisted = valid !== undefined && !valid.includes(lease.owner);
      if (lease.owner.containerId === "" ? isUnused && (lease.isEmpty || isUnlisted) : isUnlisted) store.remove(lease);
    }
    for (const owner of recordedOwners(store.files)) {
      if (valid !== undefined && !valid.includes(owner)) removeRecord(store.files, owner);
    }
  });
}

/** `observe` finds addresses that are in use without a lease, as after the directory was wiped. */
export function hostLocalPlugin(readAddressesInUse: () => AddressesInUse): Plugin {
  return {
    about: `CNI host-local plugin flannelette ${VERSION}`,
    add: (call) => add(call, readAddressesInUse),
    del: (call) => del(call, readAddressesInUse),
    check: (call) => {
      check(call, readAddressesInUse);
    },
    gc: (call) => {
      gc(call, readAddressesInUse);
    },
    status: (call) => {
      warnOfFullRanges(parseIpamConfig(call.conf));
    },
  };
}
