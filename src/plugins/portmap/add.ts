// portmap's ADD checks everything before its first change, and removes the pod's ports again if it fails.
import { healIfChanged } from "../../attachments/host-ports/heal.ts";
import { publishPorts } from "../../attachments/host-ports/publish.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { withdrawPorts } from "../../attachments/host-ports/withdraw.ts";
import { onlyKnownOwner } from "../../attachments/veths/address-holders.ts";
import { findChainedVeth } from "../../attachments/veths/chained-veth.ts";
import { vethMac } from "../../attachments/veths/identity.ts";
import { attachmentTag } from "../../cni/attachment.ts";
import type { Call } from "../../cni/call.ts";
import { warn } from "../../cni/messages.ts";
import { chainedResult } from "../../cni/result-parse.ts";
import type { Result } from "../../cni/result.ts";
import { bestEffort, withContext } from "../../cni/steps.ts";
import { parsePortmapConfig } from "../../config/portmap.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { NO_RULES, readLedger, UNKNOWN_RULES, writeLedger } from "../../rules/host-ports/ledger.ts";
import type { Publication } from "../../rules/host-ports/publication.ts";
import { activeRecordOf, removeRecordFile, writeHostPortRecord } from "../../rules/host-ports/records.ts";
import { onlyOwners } from "../../rules/owner-filter.ts";
import { statusIfPresent } from "../../sys/files.ts";
import { executablePath } from "../../sys/outside-text.ts";
import { findProgram } from "../../sys/process.ts";
import { podAddresses, publicationOf, siblingTest } from "./pod.ts";

/** Whether bandwidth is another binary than this one. Upstream's fails on a veth that already has a qdisc. */
function hasForeignBandwidth(call: Call): boolean {
  const path = findProgram("bandwidth", call.pluginPath);
  return path !== undefined && statusIfPresent(path)?.size !== statusIfPresent(executablePath())?.size;
}

function warnOfWaiting(heldPorts: readonly string[]): void {
  const first = heldPorts.at(0);
  if (first === undefined) return;
  const more = heldPorts.length > 1 ? `, and ${heldPorts.length - 1} more` : "";
  warn(`a live container keeps its host port, so this one waits behind ${first}${more}`);
}

/** Records the ports, so that they can be restored after a flush. A repeated ADD keeps its place among waiting pods. */
function recordPorts(publication: Publication): void {
  const tag = attachmentTag(publication.owner);
  bestEffort("record the host ports, so they will not be restored after a flush of the firewall", () => {
    const addedAt = activeRecordOf(publication.owner)?.addedAt ?? Date.now();
    try {
      writeHostPortRecord({ publication, addedAt, isClosing: false });
    } catch (error) {
      removeRecordFile(tag);
      throw error;
    }
  });
  // A call that writes NO_RULES looks for records afterwards. So either it sees ours, or we see what it wrote.
  if (readLedger() === NO_RULES) writeLedger(UNKNOWN_RULES);
}

function addPorts(sockets: Sockets, call: Call, publication: Publication): void {
  const { owner, addresses } = publication;
  const knownOwner = onlyKnownOwner(owner, addresses);
  const isSibling = siblingTest(call, (): Prefix[] => []);
  recordPorts(publication);
  try {
    const context = { isSibling, mayAddQdisc: !hasForeignBandwidth(call), isRestoring: false };
    warnOfWaiting(publishPorts(sockets.portHost(knownOwner), publication, context));
  } catch (error) {
    bestEffort("take back the host ports of the failed ADD", () => {
      // The failure may have left a dump unfinished, and its socket then refuses another.
      using fresh = new Sockets();
      withdrawPorts(fresh.portHost(knownOwner), {
        filter: onlyOwners(owner.network, [owner]),
        mayBeInLegacy: true,
        isSpared: (_ports, target) => isSibling(target),
        isAddedAgain: undefined,
      });
    });
    throw error;
  }
}

export function addPortmap(call: Call): Result {
  const config = withContext("failed to parse config", () => parsePortmapConfig(call.conf));
  const result = chainedResult(call.conf);
  const owner = call.attachment;
  const addresses = podAddresses(result, owner.ifName);
  const hasPorts = config.mappings.length > 0 && addresses.length > 0;
  using sockets = new Sockets();
  // A veth with the owner's MAC shows that our bridge has just checked iptables-legacy.
  const suspectsLegacy =
    hasPorts || !result.interfaces.some((entry) => entry.mac.startsWith("fe:") && entry.mac === vethMac(owner));
  healIfChanged(sockets.tables, suspectsLegacy, () => sockets.portHost(onlyKnownOwner(owner, addresses)));
  if (!hasPorts) return result;
  const veth = findChainedVeth(sockets.routes(), call, result.interfaces);
  addPorts(sockets, call, publicationOf(call, config, result, veth?.index ?? 0));
  return result;
}
