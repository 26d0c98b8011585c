// What the host's firewall does with a packet at one hook: nftables, iptables-nft and iptables-legacy together.
// A rate limit counts as not reached, and ebtables-legacy is not judged. ipsets under iptables-nft can be read from Linux 5.0.
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { NF_IP_PRI_CONNTRACK } from "../../netlink/nftables/abi.ts";
import { Nftables } from "../../netlink/nftables/connection.ts";
import { AddressClasses } from "./address-classes.ts";
import { Ipsets } from "./ipsets.ts";
import { readLegacyTables } from "./legacy.ts";
import { exemptionsIn } from "./nat-exemptions.ts";
import { readNftables } from "./nftables.ts";
import type { Endpoint, HookName, Hop, HostFacts, Packet } from "./packet.ts";
import { nftFamilyName, type RuleRef } from "./rule-ref.ts";
import type { HookState } from "./rule-run.ts";
import type { RuleContext } from "./rule.ts";
import { type BaseChain, FirewallTable, natPriority, translatesSource } from "./table.ts";
import { type Branch, type DeadEnd, haveSameDestinationAndState, haveSameMarks, merge, Walk } from "./walk.ts";

export interface Judgement {
  readonly verdict: "accept" | "drop" | "unknown";
  /** The packet has the marks and the NAT that the hook gave it. */
  readonly packet: Packet;
  /** This is the rule or policy that drops, or the rule that could not be judged. */
  readonly rule: RuleRef | undefined;
  readonly translatedBy: RuleRef | undefined;
  /** The translation is unsure if the new source depends on a rule that could not be judged. */
  readonly isTranslationUnsure: boolean;
}

interface HookedChain {
  readonly table: FirewallTable;
  readonly chain: BaseChain;
}

/** The kernel runs all NAT chains of a hook from one place. Their own priorities order them only among each other. */
function effectivePriority(chain: BaseChain): number {
  return chain.isNat ? natPriority(chain.hook) : chain.priority;
}

function chainsOn(hook: HookName, tables: readonly FirewallTable[]): HookedChain[] {
  const chains: HookedChain[] = [];
  for (const table of tables) {
    for (const chain of table.source.baseChains) {
      if (chain.hook === hook) chains.push({ table, chain });
    }
  }
  // Among chains with one priority, the newer runs first.
  chains.reverse();
  return chains.sort(
    (a, b) => effectivePriority(a.chain) - effectivePriority(b.chain) || a.chain.priority - b.chain.priority,
  );
}

function meetsNatChains(branch: Branch, hook: HookName): boolean {
  const { state, isReply, isSourceNatDone, isDestinationNatDone } = branch.packet;
  const isNatDone = translatesSource(hook) ? isSourceNatDone : isDestinationNatDone;
  return state === "new" && !isReply && !isNatDone && branch.translatedBy === undefined;
}

/** Translates a later packet as the connection's first one was, or undoes that for a reply. */
function withConnectionNat(branch: Branch, hook: HookName): Branch {
  if (branch.packet.state !== "established") return branch;
  const packet = branch.packet.copy();
  const opposite = packet.isReply ? packet.original : packet.replyTuple();
  if (translatesSource(hook)) packet.setEnd(true, opposite.destination, opposite.destinationPort);
  else packet.setEnd(false, opposite.source, opposite.sourcePort);
  return { packet, doubt: branch.doubt, translatedBy: branch.translatedBy };
}

/** Leaves out the interfaces that the kernel does not know yet, or any more, at this hook. */
function seenAt(hook: HookName, hop: Hop): Hop {
  const hasIncoming = hook !== "output";
  const hasOutgoing = hook !== "prerouting" && hook !== "input";
  return {
    incoming: hasIncoming ? hop.incoming : undefined,
    outgoing: hasOutgoing ? hop.outgoing : undefined,
    incomingPort: hasIncoming ? hop.incomingPort : undefined,
    outgoingPort: hasOutgoing ? hop.outgoingPort : undefined,
    masqueradeAs: hop.masqueradeAs,
  };
}

function goesTo({ packet }: Branch, { address, port }: Endpoint): boolean {
  return packet.destination.equals(address) && packet.destinationPort === port;
}

/** Keeps the branches in which NAT has picked the chosen destination, if any has. That pick is then no doubt. */
function followChoice(branches: Branch[], chosen: Endpoint | undefined): Branch[] {
  if (chosen === undefined) return branches;
  const picked = branches.filter((branch) => branch.translatedBy !== undefined && goesTo(branch, chosen));
  if (picked.length === 0) return branches;
  return picked.map(({ packet, translatedBy }): Branch => ({ packet, doubt: undefined, translatedBy }));
}

function stopped(verdict: "drop" | "unknown", packet: Packet, rule: RuleRef | undefined): Judgement {
  return { verdict, packet, rule, translatedBy: undefined, isTranslationUnsure: verdict === "unknown" };
}

/** Combines the branches. A verdict stands only if every branch comes to it. */
function judge(entered: Packet, accepted: readonly Branch[], deadEnds: readonly DeadEnd[]): Judgement {
  const likely = accepted.find((branch) => branch.doubt === undefined) ?? accepted.at(0);
  const unfollowed = deadEnds.find((end) => !end.isDrop);
  const drop = deadEnds.find((end) => end.doubt === undefined) ?? deadEnds.at(0);
  if (unfollowed !== undefined) return stopped("unknown", likely?.packet ?? entered, unfollowed.rule);
  if (likely === undefined) return stopped("drop", entered, drop?.rule);
  if (drop !== undefined) return stopped("unknown", likely.packet, drop.doubt ?? likely.doubt);
  const diverging = accepted.find((branch) => !haveSameDestinationAndState(branch.packet, likely.packet));
  if (diverging !== undefined) return stopped("unknown", likely.packet, diverging.doubt);

  const packet = likely.packet.copy();
  if (!accepted.every((branch) => haveSameMarks(branch.packet, likely.packet))) packet.areMarksKnown = false;
  const isTranslationUnsure = accepted.some((branch) => !branch.packet.source.equals(packet.source));
  return { verdict: "accept", packet, rule: undefined, translatedBy: likely.translatedBy, isTranslationUnsure };
}

/** Reads each table, chain and set when a packet first meets it, and keeps it. */
export class Firewall {
  readonly #host: HostFacts;
  readonly #nft = new Nftables();
  readonly #ipsets = new Ipsets();
  readonly #classes = new AddressClasses();
  readonly #tables = new Map<string, FirewallTable[]>();
  readonly #chains = new Map<string, HookedChain[]>();

  constructor(host: HostFacts) {
    this.#host = host;
  }

  [Symbol.dispose](): void {
    this.#nft.close();
  }

  #tablesFor(family: Family, isOnBridge: boolean): FirewallTable[] {
    const key = `${family} ${isOnBridge}`;
    const known = this.#tables.get(key);
    if (known !== undefined) return known;
    const context: RuleContext = { family, classes: this.#classes, ipsets: this.#ipsets };
    const sources = isOnBridge
      ? readNftables(this.#nft, "bridge", context)
      : [
          ...readLegacyTables(context),
          ...readNftables(this.#nft, nftFamilyName(family), context),
          ...readNftables(this.#nft, "inet", context),
        ];
    const tables = sources.map((source) => new FirewallTable(source, this.#classes));
    this.#tables.set(key, tables);
    return tables;
  }

  #chainsFor(hook: HookName, family: Family, isOnBridge: boolean): HookedChain[] {
    const key = `${hook} ${family} ${isOnBridge}`;
    const chains = this.#chains.get(key) ?? chainsOn(hook, this.#tablesFor(family, isOnBridge));
    this.#chains.set(key, chains);
    return chains;
  }

  /** Returns the branches that the hook accepts, and adds the others to `deadEnds`. */
  #walk(
    hook: HookName,
    packet: Packet,
    wholeHop: Hop,
    isOnBridge: boolean,
    sourceMac: string | undefined,
    deadEnds: DeadEnd[],
  ): Branch[] {
    const hop = seenAt(hook, wholeHop);
    let isNatDue = packet.state === "established" && hook !== "forward" && !isOnBridge;
    let branches: Branch[] = [{ packet, doubt: undefined, translatedBy: undefined }];
    for (const { table, chain } of this.#chainsFor(hook, packet.source.family, isOnBridge)) {
      if (isNatDue && effectivePriority(chain) >= natPriority(hook)) {
        branches = branches.map((branch) => withConnectionNat(branch, hook));
        isNatDue = false;
      }
      const isEntry = hook === "prerouting" || hook === "output";
      const isBeforeConntrack = isEntry && effectivePriority(chain) < NF_IP_PRI_CONNTRACK;
      const hookState: HookState = { hop, host: this.#host, isOnBridge, sourceMac, isBeforeConntrack };
      const accepted: Branch[] = [];
      const walk = new Walk(table, chain, hookState, accepted, deadEnds);
      for (const branch of branches) {
        if (!chain.isNat || meetsNatChains(branch, hook)) walk.start(branch);
        else merge(accepted, branch);
      }
      branches = chain.isNat ? followChoice(accepted, packet.chosen) : accepted;
    }
    return isNatDue ? branches.map((branch) => withConnectionNat(branch, hook)) : branches;
  }

  #trace(hook: HookName, packet: Packet, hop: Hop, isOnBridge: boolean, sourceMac: string | undefined): Judgement {
    const deadEnds: DeadEnd[] = [];
    return judge(packet, this.#walk(hook, packet, hop, isOnBridge, sourceMac, deadEnds), deadEnds);
  }

  /** Lists the destinations that NAT at prerouting may give a packet, such as a Service's endpoints. */
  destinationsOf(packet: Packet, hop: Hop): Endpoint[] {
    const found: Endpoint[] = [];
    const deadEnds: DeadEnd[] = [];
    for (const branch of this.#walk("prerouting", packet, hop, false, undefined, deadEnds)) {
      const isKnown = found.some((other) => goesTo(branch, other));
      if (branch.translatedBy !== undefined && !isKnown)
        found.push({ address: branch.packet.destination, port: branch.packet.destinationPort });
    }
    return found;
  }

  /** Returns the tables that a family's routed packets pass. */
  tables(family: Family): FirewallTable[] {
    return this.#tablesFor(family, false);
  }

  /** Returns the table of a rule that a packet of this family has met. */
  tableOf(rule: RuleRef, family: Family): FirewallTable {
    const table = this.#tablesFor(family, rule.family === "bridge").find(
      ({ source }) => source.backend === rule.backend && source.family === rule.family && source.name === rule.table,
    );
    if (table === undefined) throw new Error(`the table ${rule.table} was not read`);
    return table;
  }

  /** Runs one hook; the caller routes between hooks. Throws if iptables-legacy is in use and cannot be read. */
  trace(hook: HookName, packet: Packet, hop: Hop): Judgement {
    const judgement = this.#trace(hook, packet, hop, false, undefined);
    if (judgement.verdict !== "accept" || hook === "forward") return judgement;
    if (translatesSource(hook)) judgement.packet.isSourceNatDone = true;
    else judgement.packet.isDestinationNatDone = true;
    return judgement;
  }

  /** Runs one hook of nftables' bridge family, which ebtables-nft writes to as well. */
  traceBridge(hook: HookName, packet: Packet, hop: Hop, sourceMac: string | undefined): Judgement {
    return this.#trace(hook, packet, hop, true, sourceMac);
  }

  /**
   * Returns a key that is equal for addresses that no rule read so far tells apart, so call it after tracing. The key
   * ignores what `HostFacts` says of an address.
   */
  classOf(address: Address): string {
    return this.#classes.classOf(address);
  }

  /** Lists iptables' rules that would have kept upstream from masquerading some of the pods' traffic. */
  natExemptions(family: Family, subnet: Prefix | undefined, bridge: string): RuleRef[] {
    return this.#tablesFor(family, false)
      .filter((table) => table.source.backend !== "nftables" && table.source.name === "nat")
      .flatMap((table) => exemptionsIn(table, subnet, bridge));
  }
}
