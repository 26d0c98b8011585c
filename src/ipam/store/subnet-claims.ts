// Which network last handed out addresses from a subnet. An index knows only its own directory, so a network that is
// renamed, and later renamed back, would not know of the pods that were added in between.
import { OWN_DIRECTORY } from "../../cni/attachment.ts";
import { SystemError } from "../../sys/errno.ts";
import { overwrite, readTextIfPresent } from "../../sys/files.ts";
import type { RangeSet } from "../range.ts";
import type { LeaseStore } from "./store.ts";

const FORMAT = "flannelette subnet 1";

function readClaim(path: string): string {
  try {
    return readTextIfPresent(path, 1024) ?? "";
  } catch (error) {
    if (error instanceof SystemError) return "";
    throw error;
  }
}

/** Looks at the kernel afresh if another network has used one of the subnets since this one did. */
export function claimSubnets(store: LeaseStore, sets: readonly RangeSet[]): void {
  const claim = `${FORMAT} ${store.files.network}\n`;
  for (const set of sets) {
    for (const { subnet } of set.ranges) {
      const path = `${store.files.dataDir}/${OWN_DIRECTORY}/.subnets/${subnet.address.text}_${subnet.length}`;
      if (readClaim(path) === claim) continue;
      // The claim comes second, so that a kill cannot leave it beside an index that has not seen the other's pods.
      store.refresh();
      store.checkpoint();
      if (store.addressesInUse().isComplete) overwrite(path, claim);
    }
  }
}
