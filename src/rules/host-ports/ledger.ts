// The ledger lets an ADD see quickly that nobody has flushed or reloaded the rules of host ports since they were last
// compared with the live pods. It is one file for each host namespace, with two lines: the format and the boot, and then the
// fingerprint that the rules had at that comparison. Without a ledger of this version, the comparison is simply made again.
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
const SIZE_LIMIT = 1024 * 1024;

/** The fingerprint of a host that has no rules of host ports at all. */
export const NO_RULES = "none";
/** Stands for a fingerprint that is not known. It equals that of no rules. */
export const UNKNOWN_RULES = "unknown";
/** Ends the fingerprint if there are host ports in iptables-legacy, where only a program can tell whether they have changed. */
const LEGACY_MARK = " legacy";

function ledgerPath(): string {
  return `${HOST_PORT_DIRECTORY}/.ledger-${ownNamespaceInode()}`;
}

function heading(): string {
  return `${FORMAT_VERSION} ${bootId()}`;
}

export function readLedger(): string {
  try {
    const lines = (readTextIfPresent(ledgerPath(), SIZE_LIMIT) ?? "").split("\n");
    return lines.length > 2 && lines[0] === heading() ? (lines[1] ?? "") : UNKNOWN_RULES;
  } catch (error) {
    if (error instanceof SystemError) return UNKNOWN_RULES;
    throw error;
  }
}

/** A ledger that cannot be written costs the next call time, and nothing else. */
export function writeLedger(fingerprint: string): void {
  try {
    overwrite(ledgerPath(), `${heading()}\n${fingerprint}\n`);
  } catch (error) {
    if (!(error instanceof SystemError)) throw error;
  }
}

/**
 * The handles of each table that holds host ports, and of its jumps from PREROUTING. The kernel never hands out a table's
 * handle twice, nor a rule's within a table. So the text changes when someone flushes the table or loads a saved copy.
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
  if (hasLegacyPorts) text += LEGACY_MARK;
  return text === "" ? NO_RULES : text;
}

export function mentionsLegacy(fingerprint: string): boolean {
  return fingerprint.endsWith(LEGACY_MARK);
}
