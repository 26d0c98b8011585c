// The checks of leases that bridge and host-local share, for CHECK and STATUS.
import type { Attachment } from "../cni/attachment.ts";
import { CHECK_FAILED, CniError } from "../cni/errors.ts";
import { warn } from "../cni/messages.ts";
import type { IpamConfig } from "../config/host-local.ts";
import { SystemError } from "../sys/errno.ts";
import { type Lease, LeaseFiles } from "./store/lease-files.ts";
import type { LeaseStore } from "./store/store.ts";

export function missingLease(files: LeaseFiles, owner: Attachment, addresses: string): CniError {
  const problem = `host-local: Failed to find address added by container ${owner.containerId}`;
  return new CniError(CHECK_FAILED, problem, `no lease in ${files.path} gives ${addresses} to its ${owner.ifName}`);
}

export function requireLeases(store: LeaseStore, owner: Attachment): Lease[] {
  const leases = store.leasesClaimedBy(owner);
  if (leases.length === 0) throw missingLease(store.files, owner, "any address");
  return leases;
}

/** Only warns, since a failed STATUS would evict healthy pods. It takes no lock, since STATUS is called often. */
export function warnOfFullRanges(config: IpamConfig): void {
  try {
    const leased = new LeaseFiles(config.dataDir, config.network).addresses();
    for (const set of config.sets) {
      if (leased.filter((address) => set.contains(address)).length < set.capacity()) continue;
      warn(`every address in ${set.text()} is leased: \`flannelette leases\` shows to whom`);
    }
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
    warn(error.message);
  }
}
