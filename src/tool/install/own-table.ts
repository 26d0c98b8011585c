// Empties our own nftables table for uninstall, because upstream's DEL does not know that table. Our rules in iptables
// are the same as upstream's, and can stay.
import { moveMasqueradeToIptables } from "../../attachments/bridge/move-masquerade.ts";
import { healHostPorts } from "../../attachments/host-ports/heal.ts";
import { oldPublications } from "../../attachments/host-ports/migrate.ts";
import { isPodGone, type PortHost } from "../../attachments/host-ports/port-host.ts";
import { republish } from "../../attachments/host-ports/publish.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { noKnownOwners } from "../../attachments/veths/address-holders.ts";
import { sameAttachment } from "../../cni/attachment.ts";
import { parseBridgeConfig } from "../../config/bridge.ts";
import { FAMILIES } from "../../ip/address.ts";
import type { Findings } from "../../node/findings/findings.ts";
import { readConfDir } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { networkOf, ownConfigs } from "../../node/spec/network.ts";
import { counted, someOf } from "../../node/wording.ts";
import { UNKNOWN_RULES, writeLedger } from "../../rules/host-ports/ledger.ts";
import { describeForward } from "../../rules/host-ports/mapping.ts";
import type { Publication } from "../../rules/host-ports/publication.ts";
import { listAllPublished, type PublishedPorts } from "../../rules/host-ports/published.ts";
import { listHostPortRecords } from "../../rules/host-ports/records.ts";
import { ownTable, TABLE_NAME } from "../../rules/own-table.ts";
import type { Report } from "../report.ts";

function portsInOwnTable(host: PortHost): PublishedPorts[] {
  return listAllPublished(host.tables, false).filter((ports) => ports.table.name === TABLE_NAME);
}

/** Returns the running pods' host ports that are in our table and could be in iptables. */
function movablePublications(host: PortHost): Publication[] {
  if (host.tables.backendFor("automatic") === "nftables") return [];
  const own = portsInOwnTable(host);
  const all = listHostPortRecords()
    .map((record) => record.publication)
    .filter(({ owner }) => own.some((ports) => ports.isOf(owner)));
  for (const old of oldPublications(host)) {
    if (!all.some(({ owner }) => sameAttachment(owner, old.owner))) all.push(old);
  }
  return all.filter(
    (publication) => publication.options.backend !== "nftables" && !isPodGone(host.routes, publication),
  );
}

function moveMasquerade(directories: Directories): void {
  for (const file of ownConfigs(readConfDir(directories.conf))) {
    const network = networkOf(file, undefined);
    if (network === undefined || !network.usesBridge()) continue;
    using host = network.openHostNetwork();
    moveMasqueradeToIptables(host, parseBridgeConfig(network.delegate, ""));
  }
}

/**
 * Moves our table's rules to iptables, and removes the host ports of deleted pods. The rules come from an earlier
 * release, or from a time when the host had no iptables. Returns false if host ports stay in the table.
 */
export function moveRulesToIptables(
  report: Report,
  findings: Findings,
  directories: Directories,
  isDryRun: boolean,
): boolean {
  using sockets = new Sockets();
  const host = sockets.portHost(noKnownOwners());
  report.set("handedOver", 0);
  if (!FAMILIES.some((family) => sockets.nft.hasTable(ownTable(family)))) return true;

  const movable = movablePublications(host);
  report.set("handedOver", movable.length);
  if (movable.length > 0)
    report.say(`${isDryRun ? "would move" : "moved"} the host ports of ${counted(movable.length, "pod")} to iptables`);
  if (isDryRun) return true;
  // Resetting the ledger makes healHostPorts also move the rule that guards 127.0.0.1 to where new rules go.
  writeLedger(UNKNOWN_RULES);
  healHostPorts(host);
  for (const publication of movable) {
    if (!isPodGone(host.routes, publication)) republish(host, publication);
  }
  findings.attempt("our masquerade", () => moveMasquerade(directories));

  const left = portsInOwnTable(host).flatMap((ports) => ports.forwards().map((forward) => describeForward(forward)));
  if (left.length === 0) return true;
  findings.warning(
    "host-ports-kept",
    `our nftables table keeps ${counted(left.length, "host port")}, which upstream's DEL will not remove`,
    `${someOf(left)}: the host has no iptables, or the config asks for nftables`,
    "recreate those pods, and then run uninstall again",
  );
  return false;
}
