// What uninstall does about rules in our own nftables table, which upstream's DEL does not know. Rules in iptables' tables
// are upstream's own, and need nothing.
import { noKnownOwners } from "../../attachments/veths/address-holders.ts";
import { healHostPorts } from "../../attachments/host-ports/heal.ts";
import { oldPublications } from "../../attachments/host-ports/migrate.ts";
import { hasEnded, type PortHost } from "../../attachments/host-ports/port-host.ts";
import { publishAgain } from "../../attachments/host-ports/publish.ts";
import { sameAttachment } from "../../cni/attachment.ts";
import { FAMILIES } from "../../ip/address.ts";
import { jsonNumber } from "../../json/value.ts";
import { parseBridgeConfig } from "../../config/bridge.ts";
import { moveMasqueradeToIptables } from "../../attachments/bridge/move-masquerade.ts";
import { Sockets } from "../../attachments/host-ports/sockets.ts";
import { UNKNOWN_RULES, writeLedger } from "../../rules/host-ports/ledger.ts";
import { describeForward } from "../../rules/host-ports/mapping.ts";
import type { Publication } from "../../rules/host-ports/publication.ts";
import { listAllPublished, type PublishedPorts } from "../../rules/host-ports/published.ts";
import { listHostPortRecords } from "../../rules/host-ports/records.ts";
import { ownTable, TABLE_NAME } from "../../rules/own-table.ts";
import { readConfDir } from "../../node/spec/conf-dir.ts";
import type { Directories } from "../../node/spec/directories.ts";
import { networkOf, ownConfigs } from "../../node/spec/network.ts";
import type { Findings } from "../../node/findings/findings.ts";
import type { Report } from "../report.ts";
import { counted, someOf } from "../../node/wording.ts";

function isInOwnTable(ports: PublishedPorts): boolean {
  return ports.table.name === TABLE_NAME;
}

/** The running pods whose ports are in our table, and could be in iptables. */
function movablePublications(host: PortHost): Publication[] {
  if (host.tables.backendFor("automatic") === "nftables") return [];
  const own = listAllPublished(host.tables, false).filter((ports) => isInOwnTable(ports));
  const all = listHostPortRecords()
    .map((record) => record.publication)
    .filter(({ owner }) => own.some((ports) => ports.isOf(owner)));
  for (const old of oldPublications(host)) {
    if (!all.some(({ owner }) => sameAttachment(owner, old.owner))) all.push(old);
  }
  return all.filter((publication) => publication.options.backend !== "nftables" && !hasEnded(host.routes, publication));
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
 * Moves to iptables what an earlier release, or a call on a host that had no iptables yet, put into our table. It also removes
 * the ports of pods that have gone. Returns false if running pods still have host ports there.
 */
export function vacateOwnTable(
  report: Report,
  findings: Findings,
  directories: Directories,
  isDryRun: boolean,
): boolean {
  using sockets = new Sockets();
  const host = sockets.portHost(noKnownOwners());
  report.set("handedOver", jsonNumber(0));
  if (!FAMILIES.some((family) => sockets.nft.hasTable(ownTable(family)))) return true;

  const movable = movablePublications(host);
  report.set("handedOver", jsonNumber(movable.length));
  if (movable.length > 0)
    report.say(`${isDryRun ? "would move" : "moved"} the host ports of ${counted(movable.length, "pod")} to iptables`);
  if (isDryRun) return true;
  // With no ledger to go by, healing also puts the guard of 127.0.0.1 where new rules go.
  writeLedger(UNKNOWN_RULES);
  healHostPorts(host);
  for (const publication of movable) {
    if (!hasEnded(host.routes, publication)) publishAgain(host, publication);
  }
  findings.attempt("our masquerade", () => {
    moveMasquerade(directories);
  });

  const left = listAllPublished(host.tables, false)
    .filter((ports) => isInOwnTable(ports))
    .flatMap((ports) => ports.forwards().map((forward) => describeForward(forward)));
  if (left.length === 0) return true;
  findings.warning(
    "host-ports-kept",
    `our nftables table keeps ${counted(left.length, "host port")}, which upstream's DEL will not remove`,
    `${someOf(left)}: the host has no iptables, or the config asks for nftables`,
    "recreate those pods, and then run uninstall again",
  );
  return false;
}
