// Handing live host ports to upstream's portmap, whose DEL would never remove ours. Its rules are made first and come
// before ours, so at every instant one of the two serves a port, and connections that are open keep their translation.
import { attachmentTag } from "../../cni/attachment.ts";
import { asNetConf, type Call } from "../../cni/call.ts";
import { runPlugin } from "../../cni/delegate.ts";
import { PORTMAP } from "../../cni/plugin-names.ts";
import { jsonNumber } from "../../json/value.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { Sockets } from "../../plugins/portmap/sockets.ts";
import { upstreamConfigOf } from "../../plugins/portmap/upstream.ts";
import { listHostPorts } from "../../rules/host-ports/elements.ts";
import { restoreHostPorts } from "../../rules/host-ports/restore.ts";
import { describeForward } from "../../rules/host-ports/mapping.ts";
import { hasEnded, type HostPortRecord, listHostPortRecords, portsOf } from "../../rules/host-ports/records.ts";
import { removalOf, removeHostPorts } from "../../rules/host-ports/remove.ts";
import { listUpstreamHostPorts } from "../../rules/host-ports/upstream.ts";
import { onlyOwners } from "../../rules/owner-filter.ts";
import type { Findings } from "../report/findings.ts";
import type { Report } from "../report/report.ts";
import { counted, reasonOf, someOf } from "../report/wording.ts";

function replay(verb: string, binDir: string, record: HostPortRecord): void {
  const { owner, netns } = record.publication;
  const conf = asNetConf(upstreamConfigOf(record));
  const call: Call = { verb, conf, attachment: owner, netns, args: "", pluginPath: [binDir] };
  runPlugin(PORTMAP, verb, call);
}

interface Handover {
  /** Attachments whose ports are upstream's now. */
  readonly handedOver: number;
  /** Why others' are not, each cause once. */
  readonly failures: readonly string[];
}

/** Returns the records whose ports upstream has taken. Its word is not enough: it skips a family that it cannot serve. */
function replayAll(
  sockets: Sockets,
  binDir: string,
  records: readonly HostPortRecord[],
  failures: Set<string>,
): HostPortRecord[] {
  const replayed = records.filter((record) => {
    try {
      replay("ADD", binDir, record);
      return true;
    } catch (error) {
      failures.add(reasonOf(error));
      return false;
    }
  });
  const served = new Set<string>(listUpstreamHostPorts(sockets.nft, true).map((port) => describeForward(port.forward)));
  return replayed.filter((record) => {
    const ports = portsOf(record.publication, record.mappings).map((port) => describeForward(port.forward));
    const unserved = ports.find((port) => !served.has(port));
    if (unserved !== undefined) failures.add(`${PORTMAP} made no rule for ${unserved}`);
    return unserved === undefined;
  });
}

function removeOurs(sockets: Sockets, records: readonly HostPortRecord[]): void {
  const owners = records.map((record) => record.publication.owner);
  for (const network of new Set<string>(owners.map((owner) => owner.network))) {
    const filter = onlyOwners(
      network,
      owners.filter((owner) => owner.network === network),
    );
    removeHostPorts(sockets.nft, sockets.routes(), removalOf(filter, false));
  }
}

/** The directory's portmap must be upstream's by now. The ports of an attachment that it does not take stay ours. */
function handOver(sockets: Sockets, binDir: string): Handover {
  const failures = new Set<string>();
  const seen = new Set<string>();
  let handedOver = 0;
  // A call of our portmap that was under way may add a record at any time during the first round.
  for (;;) {
    const records = listHostPortRecords().filter((record) => !seen.has(attachmentTag(record.publication.owner)));
    if (records.length === 0) return { handedOver, failures: [...failures] };
    for (const record of records) seen.add(attachmentTag(record.publication.owner));
    const hasGone = (record: HostPortRecord): boolean => hasEnded(sockets.routes(), record);
    const live = records.filter((record) => !hasGone(record));
    const taken = replayAll(sockets, binDir, live, failures);
    removeOurs(sockets, [...taken, ...records.filter((record) => hasGone(record))]);
    // The runtime's DEL of such a pod may have come before our ADD, and there will be no other.
    for (const record of live) if (hasGone(record)) replay("DEL", binDir, record);
    handedOver += taken.length;
  }
}

function reportCount(report: Report, verb: string, count: number, binDir: string): void {
  report.set("handedOver", jsonNumber(count));
  if (count > 0) report.say(`${verb} the host ports of ${counted(count, "pod")} to ${binDir}/${PORTMAP}`);
}

/** Returns whether any ports are still in our tables. */
function warnOfRemaining(findings: Findings, nft: Nftables, cause: string): boolean {
  const left = listHostPorts(nft).map((port) => describeForward(port.forward));
  if (left.length === 0) return false;
  findings.warning(
    "host-ports-kept",
    `our tables keep ${counted(left.length, "host port")}, which no DEL will remove`,
    `${someOf(left)}: ${cause}`,
    "remove that cause and run uninstall again; or delete those pods, and then our tables",
  );
  return true;
}

/** For a directory that is left with upstream's portmap. Returns false if some ports are still ours. */
export function handOverHostPorts(report: Report, findings: Findings, binDir: string, isDryRun: boolean): boolean {
  using sockets = new Sockets();
  if (isDryRun) {
    const live = listHostPortRecords().filter((record) => !hasEnded(sockets.routes(), record));
    reportCount(report, "would hand", live.length, binDir);
    return true;
  }
  const { handedOver, failures } = handOver(sockets, binDir);
  reportCount(report, "handed", handedOver, binDir);
  // A dead pod's ports may have lost their record.
  if (listHostPorts(sockets.nft).length > 0) restoreHostPorts(sockets.nft, sockets.routes());
  return !warnOfRemaining(findings, sockets.nft, failures.length > 0 ? someOf(failures) : "their records are lost");
}

/** For a directory that is left with no portmap. */
export function warnOfOrphanedHostPorts(findings: Findings, binDir: string): void {
  using sockets = new Sockets();
  warnOfRemaining(findings, sockets.nft, `${binDir} has no ${PORTMAP} to take them`);
}
