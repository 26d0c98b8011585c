// portmap's DEL and GC. Neither checks the config, and DEL needs no mappings: it searches every backend.
import { noKnownOwners } from "../../attachments/veths/address-holders.ts";
import { healHostPorts } from "../../attachments/host-ports/heal.ts";
import { migrateOldPorts } from "../../attachments/host-ports/migrate.ts";
import { withdrawPorts } from "../../attachments/host-ports/withdraw.ts";
import type { Call } from "../../cni/call.ts";
import { CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { NO_RULES, readLedger } from "../../rules/host-ports/ledger.ts";
import { allOwnersExcept, onlyOwners } from "../../rules/owner-filter.ts";
import { hasMappings } from "../../config/portmap.ts";
import { podAddresses, siblingTest } from "./pod.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";

function addressesInResult(call: Call): Prefix[] {
  try {
    const result = previousResult(call.conf);
    return result === undefined ? [] : podAddresses(result, call.attachment.ifName);
  } catch (error) {
    if (error instanceof CniError) return [];
    throw error;
  }
}

export function delPortmap(call: Call): string[] {
  const owner = call.attachment;
  using sockets = new Sockets();
  const host = sockets.portHost(noKnownOwners());
  const isSibling = siblingTest(call, () => addressesInResult(call));
  // Pods are often deleted together, and closing the socket waits for what the other DELs have just deleted.
  if (readLedger() !== NO_RULES) sockets.nft.expectSlowClose();
  migrateOldPorts(host);
  withdrawPorts(host, {
    filter: onlyOwners(owner.network, [owner]),
    mayBeInLegacy: hasMappings(call.conf),
    isSpared: (_ports, target) => isSibling(target),
    isAddedAgain: undefined,
  });
  return [];
}

/** Removes this network's unlisted ports. Without a list, it heals the ports, which removes those of dead pods. */
export function gcPortmap(call: Call): void {
  const valid = validAttachments(call.conf);
  using sockets = new Sockets();
  const host = sockets.portHost(noKnownOwners());
  if (valid === undefined) {
    healHostPorts(host);
    return;
  }
  migrateOldPorts(host);
  withdrawPorts(host, {
    filter: allOwnersExcept(call.conf.name, valid.list),
    mayBeInLegacy: true,
    isSpared: (_ports, _target) => false,
    isAddedAgain: undefined,
  });
}
