// DEL and GC. Neither checks the config, and DEL needs no mappings: it looks for the owner's ports in every backend.
import { attachmentTag } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import { runAll } from "../../cni/steps.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import { FAMILIES, unspecifiedAddress } from "../../ip/address.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { holderOf } from "../../rules/host-ports/elements.ts";
import { restoreHostPorts } from "../../rules/host-ports/restore.ts";
import { forwardTo, type PortMapping } from "../../rules/host-ports/mapping.ts";
import { hasRecordFile } from "../../rules/host-ports/records.ts";
import { removalOf, removeHostPorts } from "../../rules/host-ports/remove.ts";
import { removeUpstreamHostPorts, type UpstreamHostPort } from "../../rules/host-ports/upstream.ts";
import { ownTable } from "../../rules/own-table.ts";
import { allOwnersExcept, onlyOwners } from "../../rules/owner-filter.ts";
import { usableMappings } from "./config.ts";
import { podAddresses, siblingAddresses } from "./pod.ts";
import { Sockets } from "./sockets.ts";

/** Without its record, the ports of an attachment can still be found under the keys that the runtime repeats. */
function holdsAnyOf(nft: Nftables, tag: string, mappings: readonly PortMapping[]): boolean {
  return FAMILIES.some((family) => {
    const anywhere = unspecifiedAddress(family);
    return mappings.some((mapping) => {
      const forward = forwardTo(mapping, anywhere);
      return forward !== undefined && holderOf(nft, forward) === tag;
    });
  });
}

function addressesInResult(call: Call): string[] {
  try {
    const result = previousResult(call.conf);
    return result === undefined
      ? []
      : podAddresses(result, call.attachment.ifName).map((prefix) => prefix.address.text);
  } catch (error) {
    if (error instanceof CniError) return [];
    throw error;
  }
}

/** Upstream's rules name only the container. A port stays if it leads to another of the container's interfaces. */
function siblingTest(call: Call): (port: UpstreamHostPort) => boolean {
  let hasLooked = false;
  let siblings: string[] | undefined;
  let own: string[] = [];
  return (port) => {
    if (!hasLooked) {
      siblings = siblingAddresses(call);
      own = addressesInResult(call);
      hasLooked = true;
    }
    const target = port.forward.target.text;
    return siblings?.includes(target) ?? (own.length > 0 && !own.includes(target));
  };
}

export function delPortmap(call: Call): void {
  const owner = call.attachment;
  const filter = onlyOwners(owner.network, [owner]);
  const tag = attachmentTag(owner);
  const hasRecord = hasRecordFile(tag);
  const unrecorded: PortMapping[] = hasRecord ? [] : usableMappings(call.conf);
  using sockets = new Sockets();
  runAll([
    () => {
      if (hasRecord || holdsAnyOf(sockets.nft, tag, unrecorded)) {
        removeHostPorts(sockets.nft, sockets.routes(), removalOf(filter, !hasRecord));
      }
    },
    () => {
      removeUpstreamHostPorts(sockets.nft, filter, unrecorded.length > 0, siblingTest(call));
      // Pods are often deleted together, and where we have a table the other DELs delete from it.
      if (!hasRecord && sockets.nft.hasTable(ownTable(4))) sockets.nft.expectSlowClose();
    },
  ]);
}

/** With a list, the ports of this network that are not on it go. Without one, only those of pods that are proven dead. */
export function gcPortmap(call: Call): void {
  const valid = validAttachments(call.conf);
  using sockets = new Sockets();
  if (valid === undefined) {
    restoreHostPorts(sockets.nft, sockets.routes());
    return;
  }
  const filter = allOwnersExcept(call.conf.name, valid.list);
  runAll([
    () => {
      removeHostPorts(sockets.nft, sockets.routes(), removalOf(filter, true));
    },
    () => {
      removeUpstreamHostPorts(sockets.nft, filter, true, (_port) => false);
    },
  ]);
}
