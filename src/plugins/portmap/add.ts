// ADD. It checks everything before the first change, and a failure takes the pod's ports away again.
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { chainedResult } from "../../cni/result-parse.ts";
import type { Result } from "../../cni/result.ts";
import { bestEffort, withContext } from "../../cni/steps.ts";
import { restoreHostPortsIfDisturbed } from "../../rules/host-ports/restore.ts";
import { publishHostPorts } from "../../rules/host-ports/publish.ts";
import { hasRecordFile } from "../../rules/host-ports/records.ts";
import { removalOf, removeHostPorts } from "../../rules/host-ports/remove.ts";
import { NftablesMissing } from "../../rules/host-ports/shared-rules.ts";
import { onlyOwners } from "../../rules/owner-filter.ts";
import { parsePortmapConfig, type PortmapConfig } from "./config.ts";
import { findPodVeth, podAddresses, publicationOf } from "./pod.ts";
import { Sockets } from "./sockets.ts";
import { requireKeptPortmap, runKeptPortmap } from "./upstream.ts";

function removeOwnPorts(sockets: Sockets, owner: Attachment): void {
  if (!hasRecordFile(attachmentTag(owner))) return;
  removeHostPorts(sockets.nft, sockets.routes(), removalOf(onlyOwners(owner.network, [owner]), false));
}

/** A reloaded ruleset may lead a deleted pod's port to this pod's address, so even a pod with no ports looks. */
function addWithoutPorts(sockets: Sockets): void {
  bestEffort("restore the host ports of other pods", () => {
    restoreHostPortsIfDisturbed(sockets.nft, () => sockets.routes());
  });
}

function addThroughUpstream(sockets: Sockets, call: Call, reason: string, remedy: string): void {
  runKeptPortmap(requireKeptPortmap(call, reason, remedy), "ADD", call);
  // Those of an earlier ADD would answer the clients that a condition is meant to keep out.
  removeOwnPorts(sockets, call.attachment);
}

function addPorts(sockets: Sockets, call: Call, config: PortmapConfig, result: Result): void {
  const publication = publicationOf(call, config, result, findPodVeth(sockets.routes(), call, result));
  try {
    publishHostPorts(sockets.nft, sockets.routes(), publication, config.mappings);
  } catch (error) {
    bestEffort("take back the host ports of the failed ADD", () => {
      // The failure may have left a listing unfinished, and until it ends its socket refuses another.
      using fresh = new Sockets();
      removeOwnPorts(fresh, call.attachment);
    });
    if (!(error instanceof NftablesMissing)) throw error;
    const reason = `a kernel that lacks nftables, its NAT or its fib (${error.message})`;
    addThroughUpstream(sockets, call, reason, "load nf_tables, nft_nat, nft_masq, nft_ct and nft_fib");
  }
}

export function addPortmap(call: Call): Result {
  const config = withContext("failed to parse config", () => parsePortmapConfig(call.conf));
  const result = chainedResult(call.conf);
  using sockets = new Sockets();
  const option = config.needsUpstream;
  if (config.mappings.length === 0 || podAddresses(result, call.attachment.ifName).length === 0)
    addWithoutPorts(sockets);
  else if (option === undefined) addPorts(sockets, call, config, result);
  else addThroughUpstream(sockets, call, option.path, `remove ${option.path} from the config`);
  return result;
}
