// portmap's CHECK changes nothing, and passes a pod that waits for a port behind another.
import { describeDamage } from "../../attachments/host-ports/heal.ts";
import { findPortsOf } from "../../attachments/host-ports/withdraw.ts";
import { attachmentTag } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { CHECK_FAILED, CniError } from "../../cni/errors.ts";
import { previousResult } from "../../cni/result-parse.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { forwardsMissing } from "../../rules/host-ports/mapping.ts";
import { listOldPorts } from "../../rules/host-ports/old-maps.ts";
import { forwardsOf, type Publication } from "../../rules/host-ports/publication.ts";
import { parsePortmapConfig } from "../../config/portmap.ts";
import { publicationOf } from "./pod.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";

/** Whether the pod's ports are still in the maps of release 0.2.0, because no later call has moved them. */
function isInOldMaps(nft: Nftables, publication: Publication): boolean {
  const tag = attachmentTag(publication.owner);
  const old = listOldPorts(nft).find((ports) => ports.tag === tag);
  return old !== undefined && forwardsMissing(forwardsOf(publication), old.forwards()).length === 0;
}

export function checkPortmap(call: Call): void {
  const config = parsePortmapConfig(call.conf);
  const result = previousResult(call.conf);
  if (result === undefined) {
    throw call.conf.root.get("prevResult").invalid("Required prevResult missing", "pass the result of ADD");
  }
  if (config.mappings.length === 0) return;
  using sockets = new Sockets();
  const publication = publicationOf(call, config, result, 0);
  const damage = describeDamage(findPortsOf(sockets.tables, [call.attachment], true), publication);
  if (damage === undefined || isInOldMaps(sockets.nft, publication)) return;
  const problem = `could not check ipv${damage.family} dnat: ${damage.problem}`;
  throw new CniError(CHECK_FAILED, problem, "`flannelette repair` restores host ports");
}
