// The ledger lets an ADD see quickly that nobody has flushed or reloaded the host-port rules since they were last
// compared with the live pods. It is the file /run/flannelette/portmap/.ledger-<inode of the host's network namespace>,
// with two lines:
//
//   <format version, 2> <boot id>
//   <fingerprint of the rules at that comparison>
//
// The fingerprint is "none", "unknown", or a list of these items, each after a space. Handles are in hexadecimal.
//
//   <4 or 6>:<table handle>:<handles of the jumps from PREROUTING, between commas>   iptables' nat table, or ours
//   the same, and ":old"                                                             ours, with 0.2.0's maps
//   <4 or 6>:<table handle>                                                          upstream's nftables table
//   legacy                                                                           iptables-legacy has host ports
//
// A ledger that is missing, cut short, or of another version or boot reads as "unknown", which forces a comparison.
import { FAMILIES } from "../../ip/address.ts";
import { NFPROTO_UNSPEC } from "../../netlink/nftables/abi.ts";
import { nftFamily } from "../../netlink/nftables/expressions.ts";
import { SystemError } from "../../sys/errno.ts";
import { overwrite, readTextIfPresent } from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { TABLE_NAME } from "../own-table.ts";
import type { HostTables } from "../writer/host-tables.ts";
import { DISPATCH_CHAIN } from "./layout.ts";
import { OLD_DISPATCH_CHAIN } from "./old-maps.ts";
import { UPSTREAM_TABLE } from "./published.ts";
import { HOST_PORT_DIRECTORY } from "./records.ts";

const FORMAT_VERSION = 2;
const MAX_LEDGER_BYTES = 1024 * 1024;

/** The fingerprint of a host that has no rules of host ports at all. */
export const NO_RULES = "none";
/** Stands for a fingerprint that is not known. No ruleset has this fingerprint. */
export const UNKNOWN_RULES = "unknown";
/** The fingerprint's last item if iptables-legacy has host ports. Only iptables-save can tell if those have changed. */
const LEGACY_SUFFIX = " legacy";

function ledgerPath(): string {
  return `${HOST_PORT_DIRECTORY}/.ledger-${ownNamespaceInode()}`;
}

function heading(): string {
  return `${FORMAT_VERSION} ${bootId()}`;
}

export function readLedger(): string {
  try {
    const lines = (readTextIfPresent(ledgerPath(), MAX_LEDGER_BYTES) ?? "").split("\n");
    return lines.length > 2 && lines[0] === heading() ? (lines[1] ?? "") : UNKNOWN_RULES;
  } catch (error) {
    if (error instanceof SystemError) return UNKNOWN_RULES;
    throw error;
  }
}

/** Stores a fingerprint. A failure is ignored, since it only costs the next call time. */
export function writeLedger(fingerprint: string): void {
  try {
    overwrite(ledgerPath(), `${heading()}\n${fingerprint}\n`);
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
  }
}

/**
 * Returns the fingerprint of the present rules. The kernel never reuses a table's handle, nor a rule's within a table,
 * so the fingerprint changes when someone flushes the table or loads a saved copy.
 */
export function fingerprintRules(host: HostTables, hasLegacyPorts: boolean): string {
  let text = "";
  const tables = host.nft.tables(NFPROTO_UNSPEC);
  for (const family of FAMILIES) {
    for (const { name, handle } of tables.filter((table) => table.family === nftFamily(family))) {
      if (name === UPSTREAM_TABLE) text += ` ${family}:${handle}`;
      if (name !== "nat" && name !== TABLE_NAME) continue;
      const table = host.open(name === "nat" ? "iptables-nft" : "nftables", family, "nat");
      const entries = table.jumps("PREROUTING", DISPATCH_CHAIN);
      const hasOldMaps = name === TABLE_NAME && table.hasChain(OLD_DISPATCH_CHAIN);
      if (entries.length === 0 && !hasOldMaps) continue;
      const rules = entries.map((rule) => rule.identity());
      text += ` ${family}:${handle}:${rules.join(",")}${hasOldMaps ? ":old" : ""}`;
    }
  }
  if (hasLegacyPorts) text += LEGACY_SUFFIX;
  return text === "" ? NO_RULES : text;
}

export function mentionsLegacy(fingerprint: string): boolean {
  return fingerprint.endsWith(LEGACY_SUFFIX);
}
