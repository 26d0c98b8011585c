// The three places where upstream's portmap keeps rules, behind one interface.
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import type { Family } from "../../ip/address.ts";
import type { Request } from "../../netlink/codec.ts";
import type { Nftables } from "../../netlink/nftables/connection.ts";
import { nftFamily } from "../../netlink/nftables/expressions.ts";
import { ipTable, type Table } from "../../netlink/nftables/table.ts";
import { runProgram } from "../../sys/outside-text.ts";
import { runWithInput } from "../../sys/process.ts";
import type { Outcome } from "../../sys/spawn-api.ts";
import { findLegacySave, hasLegacyNat, LOCK_WAIT_SECONDS } from "../iptables.ts";
import { decodeUpstreamRule, parseUpstreamRule, type UpstreamRule } from "./upstream-rule.ts";

export type UpstreamBackend = "iptables-nft" | "iptables-legacy" | "nftables";

/** What to delete of one container: single rules, and then perhaps its whole chain. */
export interface Deletion {
  readonly rules: readonly UpstreamRule[];
  readonly chain: string | undefined;
}

export abstract class UpstreamTable {
  readonly backend: UpstreamBackend;
  readonly family: Family;

  constructor(backend: UpstreamBackend, family: Family) {
    this.backend = backend;
    this.family = family;
  }

  /** None if there is no such chain. */
  abstract rules(chain: string): UpstreamRule[];

  /** `plan` reads the table. It is asked again if someone else changes the rules meanwhile. */
  abstract remove(plan: () => Deletion[]): void;
}

const OPERATION = "remove the rules of upstream's portmap";

/** A batch has to fit into the socket's buffer. */
const REQUESTS_PER_BATCH = 1000;

class NetlinkTable extends UpstreamTable {
  readonly #nft: Nftables;
  readonly #table: Table;

  constructor(backend: UpstreamBackend, family: Family, nft: Nftables, name: string) {
    super(backend, family);
    this.#nft = nft;
    this.#table = ipTable(family, name);
  }

  rules(chain: string): UpstreamRule[] {
    return this.#nft.rules(this.#table, chain).map((rule) => decodeUpstreamRule(rule, chain, this.family));
  }

  /** A chain goes in the same batch as the last rule that leads to it, or it could not be found again. */
  remove(plan: () => Deletion[]): void {
    const table = this.#table;
    let isComplete = false;
    const nextBatch = (): Request[] => {
      const requests: Request[] = [];
      isComplete = false;
      for (const { rules, chain } of plan()) {
        for (const rule of rules) {
          if (requests.length >= REQUESTS_PER_BATCH) return requests;
          requests.push(table.deleteRule(rule.chain, rule.handle));
        }
        if (chain !== undefined) requests.push(table.flushChain(chain), table.deleteChain(chain));
      }
      isComplete = true;
      return requests;
    };
    while (!isComplete) this.#nft.commitPlanned(OPERATION, nextBatch);
  }
}

const LEGACY_TIMEOUT_MS = 30000;
const LEGACY_ATTEMPTS = 8;

/** How iptables-restore refuses to delete a rule that someone else has just deleted: with its chain (2) or without (1). */
const GONE_STATUSES: readonly number[] = [1, 2];

/** One run of iptables-save reads every chain, and one of iptables-restore makes every change. */
class LegacyTable extends UpstreamTable {
  /** The path of the two programs, up to the hyphen before "save" and "restore". */
  readonly #programs: string;
  readonly #lines = new Map<string, string[]>();

  constructor(family: Family, programs: string) {
    super("iptables-legacy", family);
    this.#programs = programs;
    this.#list();
  }

  #failure(verb: string, outcome: Outcome): CniError {
    return new CniError(
      IO_FAILURE,
      `failed to run ${this.#programs}-${verb}`,
      `${outcome.failure} ${outcome.stderr}`.trim(),
    );
  }

  #list(): void {
    const outcome = runProgram(`${this.#programs}-save`, ["-t", "nat"], LEGACY_TIMEOUT_MS);
    if (outcome.status !== 0) throw this.#failure("save", outcome);
    this.#lines.clear();
    for (const line of outcome.stdout.split("\n")) {
      if (!line.startsWith("-A CNI-")) continue;
      const chain = line.split(" ")[1] ?? "";
      const lines = this.#lines.get(chain) ?? [];
      lines.push(line);
      this.#lines.set(chain, lines);
    }
  }

  rules(chain: string): UpstreamRule[] {
    return (this.#lines.get(chain) ?? []).map((line) => parseUpstreamRule(line, chain));
  }

  remove(plan: () => Deletion[]): void {
    for (let attempt = 1; ; attempt++) {
      const commands: string[] = [];
      for (const { rules, chain } of plan()) {
        for (const rule of rules) commands.push(`-D${rule.line.slice("-A".length)}`);
        if (chain !== undefined) commands.push(`-F ${chain}`, `-X ${chain}`);
      }
      if (commands.length === 0) return;
      const input = Buffer.from(`*nat\n${commands.join("\n")}\nCOMMIT\n`);
      const args = ["--noflush", "--wait", LOCK_WAIT_SECONDS];
      const outcome = runWithInput(`${this.#programs}-restore`, input, LEGACY_TIMEOUT_MS, args);
      if (outcome.status === 0) return;
      if (!GONE_STATUSES.includes(outcome.status) || attempt === LEGACY_ATTEMPTS)
        throw this.#failure("restore", outcome);
      this.#list();
    }
  }
}

/** The tables that exist. Reading iptables-legacy takes a process, so the caller says whether there is reason to. */
export function upstreamTables(nft: Nftables, family: Family, checksLegacy: boolean): UpstreamTable[] {
  const tables: UpstreamTable[] = [];
  for (const { name } of nft.tables(nftFamily(family))) {
    if (name === "nat") tables.push(new NetlinkTable("iptables-nft", family, nft, name));
    if (name === "cni_hostport") tables.push(new NetlinkTable("nftables", family, nft, name));
  }
  const save = checksLegacy && hasLegacyNat(family) ? findLegacySave(family) : undefined;
  if (save !== undefined) tables.push(new LegacyTable(family, save.slice(0, -"-save".length)));
  return tables;
}
