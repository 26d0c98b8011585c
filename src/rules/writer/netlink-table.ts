// A table that lives in nftables, and that we read and write over netlink: one of iptables-nft, or one that only nft knows.
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import type { Address, Family } from "../../ip/address.ts";
import { protocolName } from "../../ip/protocol.ts";
import type { Request } from "../../netlink/codec.ts";
import {
  NF_INET_LOCAL_OUT,
  NF_INET_PRE_ROUTING,
  NF_IP_PRI_FILTER,
  NF_IP_PRI_MANGLE,
  NF_IP_PRI_NAT_DST,
  NF_IP_PRI_NAT_SRC,
  NF_IP_PRI_RAW,
} from "../../netlink/nftables/abi.ts";
import { lacksNftables, type Nftables, PLAN_TIMEOUT_MS } from "../../netlink/nftables/connection.ts";
import { decodeChain, type Hook, Rule } from "../../netlink/nftables/decode.ts";
import type { RuleBody } from "../../netlink/nftables/expressions.ts";
import { declareProtocol, ipTable, sealRule, type Table } from "../../netlink/nftables/table.ts";
import {
  EAGAIN,
  EBUSY,
  EEXIST,
  EINVAL,
  ENOBUFS,
  ENOENT,
  ERESTART,
  errnoOf,
  messageOf,
  SystemError,
} from "../../sys/errno.ts";
import { decodeRule } from "./decode.ts";
import { encodeForIptables, encodeNatively, nativeComment } from "./encode.ts";
import { multiportRanges } from "./extensions.ts";
import { findFirewallProgram, restoreRules, runFirewallProgram } from "./programs.ts";
import { type EditStep, type FirewallBackend, RuleTable, StoredRule, TableEdit } from "./rule-table.ts";
import type { IptablesRule, PortRange } from "./rule.ts";

/** The size at which a batch is sent. It must fit a socket's buffer, which a user namespace cannot enlarge. */
const BATCH_BYTES = 128 * 1024;
/** How often a plan is made again because something that it relied on has come or gone. */
const CONFLICT_ATTEMPTS = 6;
/** Our own NAT chains run just after those of iptables and kube-proxy, whose rules therefore win. */
const OWN_DNAT_PRIORITY = -95;
const OWN_SNAT_PRIORITY = 95;

const BUILT_IN_CHAINS: readonly string[] = ["PREROUTING", "INPUT", "FORWARD", "OUTPUT", "POSTROUTING"];

/** Returns the hook of a built-in chain of iptables. A hook's number is its position in BUILT_IN_CHAINS. */
function hookOf(table: string, chain: string, isOwn: boolean): Hook {
  const number = BUILT_IN_CHAINS.indexOf(chain);
  if (table === "mangle") {
    return { type: number === NF_INET_LOCAL_OUT ? "route" : "filter", number, priority: NF_IP_PRI_MANGLE };
  }
  if (table !== "nat") return { type: "filter", number, priority: table === "raw" ? NF_IP_PRI_RAW : NF_IP_PRI_FILTER };
  if (number === NF_INET_PRE_ROUTING || number === NF_INET_LOCAL_OUT) {
    return { type: "nat", number, priority: isOwn ? OWN_DNAT_PRIORITY : NF_IP_PRI_NAT_DST };
  }
  return { type: "nat", number, priority: isOwn ? OWN_SNAT_PRIORITY : NF_IP_PRI_NAT_SRC };
}

class NetlinkRule extends StoredRule {
  readonly #body: Buffer;
  readonly #rule: Rule;
  readonly #chain: string;
  readonly #family: Family;

  constructor(body: Buffer, chain: string, family: Family) {
    super();
    this.#body = body;
    this.#rule = new Rule(body);
    this.#chain = chain;
    this.#family = family;
  }

  jumpsTo(chain: string): boolean {
    return this.#rule.jumpsTo(chain);
  }

  mayMention(address: Address): boolean {
    return this.#body.includes(address.bytes);
  }

  quickPorts(): PortRange[] {
    const info = this.#rule.matchInfo("multiport");
    return info === undefined ? this.decode().ports : multiportRanges(info);
  }

  isSealed(): boolean {
    return this.#rule.isSealed();
  }

  identity(): string {
    return this.#rule.handle().toString("hex");
  }

  decode(): IptablesRule {
    return decodeRule(this.#rule, this.#chain, this.#family);
  }
}

/** The kernel lacks nftables, or a kind of expression or chain that a rule needs. */
export class UnsupportedRules extends CniError {}

export class NetlinkTable extends RuleTable {
  readonly #nft: Nftables;
  readonly #table: Table;
  /** The iptables table that our own table stands in for, such as "nat". It is "" in any other table. */
  readonly #standsFor: string;

  constructor(nft: Nftables, backend: FirewallBackend, family: Family, name: string, standsFor: string) {
    super(backend, family, name);
    this.#nft = nft;
    this.#table = ipTable(family, name);
    this.#standsFor = standsFor;
  }

  /** Returns a chain's name in the kernel. In our own table, nat's PREROUTING is "nat-prerouting". */
  #kernelName(chain: string): string {
    return this.#standsFor !== "" && BUILT_IN_CHAINS.includes(chain)
      ? `${this.#standsFor}-${chain.toLowerCase()}`
      : chain;
  }

  hasChain(chain: string): boolean {
    return this.#nft.hasChain(this.#table, this.#kernelName(chain));
  }

  /** Runs a query. It finds nothing if the chain is missing, or the kernel has no nftables. */
  #read(query: (operation: string) => void): void {
    try {
      query(`read nftables table ${this.name}`);
    } catch (error) {
      if (errnoOf(error) !== ENOENT && !lacksNftables(error)) throw error;
    }
  }

  dropsForwarded(): boolean {
    let drops = false;
    this.#read((operation) => {
      const body = this.#nft.socket().get(operation, this.#table.getChain(this.#kernelName("FORWARD")), ENOENT);
      drops = body !== undefined && decodeChain(body).dropsByDefault;
    });
    return drops;
  }

  rules(chain: string): StoredRule[] {
    const rules: StoredRule[] = [];
    this.#read((operation) => {
      const dump = this.#nft.socket().dump(operation, this.#table.listRules(this.#kernelName(chain)));
      if (!dump.isConsistent) throw new SystemError(operation, EAGAIN, "it keeps changing");
      for (const body of dump.bodies) rules.push(new NetlinkRule(body, chain, this.family));
    });
    return rules;
  }

  scan(chain: string, visit: (rule: StoredRule) => void): void {
    this.#read((operation) => {
      this.#nft.socket().scan(operation, this.#table.listRules(this.#kernelName(chain)), (body) => {
        visit(new NetlinkRule(body, chain, this.family));
      });
    });
  }

  #newRule(rule: IptablesRule, isFirst: boolean): Request {
    const isNative = this.backend === "nftables";
    const chain = this.#kernelName(rule.chain);
    const comment = isNative ? nativeComment(rule) : "";
    const fill = (body: RuleBody): void => {
      if (isNative) encodeNatively(body, rule, this.family);
      else encodeForIptables(body, rule, this.family);
    };
    const request = isFirst
      ? this.#table.insertRule(chain, comment, fill)
      : this.#table.appendRule(chain, comment, fill);
    if (!isNative && rule.protocol !== 0) declareProtocol(request, rule.protocol);
    if (rule.wantsSeal && comment === "") sealRule(request);
    return request;
  }

  #encode({ action, chain, rule, identity }: EditStep): Request {
    if (rule !== undefined) return this.#newRule(rule, action === "insert");
    if (action === "create chain") return this.#table.createChain(chain);
    if (action === "flush chain") return this.#table.flushChain(chain);
    if (action === "delete chain") return this.#table.deleteChain(chain);
    return this.#table.deleteRule(this.#kernelName(chain), Buffer.from(identity, "hex"));
  }

  /**
   * Returns requests for the missing table and built-in chains that the steps need. Declaring a base chain that exists
   * would count as changing it, after which closing the socket waits.
   */
  #missingBaseChains(steps: readonly EditStep[]): Request[] {
    const needed = new Set<string>();
    const missing: string[] = [];
    let createsChain = false;
    for (const { action, chain, rule } of steps) {
      if (action === "create chain") createsChain = true;
      else if (rule !== undefined) needed.add(chain);
    }
    for (const chain of needed) {
      if (BUILT_IN_CHAINS.includes(chain) && !this.hasChain(chain)) missing.push(chain);
    }
    const requests: Request[] = createsChain || missing.length > 0 ? [this.#table.ensure()] : [];
    for (const chain of missing) {
      const hook = hookOf(this.#standsFor || this.name, chain, this.#standsFor !== "");
      requests.push(this.#table.ensureBaseChain(this.#kernelName(chain), hook));
    }
    return requests;
  }

  /** Commits the steps in batches. The first fails if the ruleset has left `generation`, unless that is empty. */
  #commit(generation: Buffer, operation: string, steps: readonly EditStep[]): void {
    let batch = this.#missingBaseChains(steps);
    let size = 0;
    let condition = generation;
    for (const step of steps) {
      const request = this.#encode(step);
      batch.push(request);
      size += request.size();
      if (size < BATCH_BYTES) continue;
      this.#nft.commitAt(condition, operation, batch);
      batch = [];
      size = 0;
      condition = Buffer.alloc(0);
    }
    this.#nft.commitAt(condition, operation, batch);
  }

  /** Appends the rules that have conditions. Only nft and iptables can turn those words into expressions. */
  #appendThroughProgram(rules: readonly IptablesRule[]): void {
    if (this.backend !== "nftables") {
      const lines = rules.map((rule) => `-A ${rule.text()}`);
      restoreRules(this.family, "nft", this.name, lines);
      return;
    }
    const program = findFirewallProgram("nft");
    if (program === undefined) throw new CniError(IO_FAILURE, "failed to locate nft", "put it on the runtime's PATH");
    const commands = rules.map((rule) => {
      const ports = rule.ports.map(({ first, last }) => (first === last ? `${first}` : `${first}-${last}`)).join("");
      const place = `${this.family === 4 ? "ip" : "ip6"} ${this.name} ${rule.chain}`;
      const matches = `${rule.conditions.join(" ")} ${protocolName(rule.protocol)} dport ${ports}`;
      return `add rule ${place} ${matches} jump ${rule.target} comment "${nativeComment(rule)}"\n`;
    });
    runFirewallProgram(program, ["-f", "-"], commands.join(""));
  }

  #editOnce(operation: string, plan: (edit: TableEdit) => void): boolean {
    const generation = this.#nft.generation();
    const edit = new TableEdit();
    plan(edit);
    const direct: EditStep[] = [];
    const withConditions: IptablesRule[] = [];
    const created = new Set<string>();
    let isSelfContained = true;
    for (const step of edit.steps) {
      const rule = step.rule;
      if (rule !== undefined && rule.conditions.length > 0) withConditions.push(rule);
      else direct.push(step);
      if (step.action === "create chain") created.add(step.chain);
      else if (rule === undefined || rule.wantsSeal || !(created.has(rule.chain) || created.has(rule.target)))
        isSelfContained = false;
    }
    // An edit that only creates chains, fills them and jumps to them needs no generation check: of two such edits, the
    // second gets EEXIST. With the check, short edits could starve a long one.
    this.#commit(isSelfContained ? Buffer.alloc(0) : generation, operation, direct);
    if (withConditions.length > 0) this.#appendThroughProgram(withConditions);
    return edit.steps.length > 0;
  }

  edit(operation: string, plan: (edit: TableEdit) => void): boolean {
    const deadline = performance.now() + PLAN_TIMEOUT_MS;
    let conflicts = 0;
    for (;;) {
      try {
        return this.#editOnce(operation, plan);
      } catch (error) {
        const errno = errnoOf(error);
        if ((errno === ERESTART || errno === EAGAIN) && performance.now() < deadline) continue;
        // ENOBUFS means that there were more refusals than the socket can hold.
        if ([ENOENT, EEXIST, EBUSY, ENOBUFS].includes(errno) && ++conflicts < CONFLICT_ATTEMPTS) continue;
        // An ENOENT that outlasts so many plans means that the kernel lacks a kind of expression or chain.
        if (errno !== ENOENT && (errno === EINVAL || !lacksNftables(error))) throw error;
        const modules = this.backend === "nftables" ? "nft_nat, nft_masq and nft_fib" : "nft_compat and xt_nat";
        throw new UnsupportedRules(IO_FAILURE, messageOf(error), `the kernel needs nf_tables with ${modules}`);
      }
    }
  }
}
