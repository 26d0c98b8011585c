// Turning an nftables rule, as nft or iptables-nft wrote it, into steps and into words.
import { Address, addressSize, type Family } from "../../ip/address.ts";
import { IPPROTO_ICMP, IPPROTO_ICMPV6 } from "../../ip/protocol.ts";
import { textBeforeNul } from "../../netlink/codec.ts";
import {
  NF_ACCEPT,
  NF_DROP,
  NF_NAT_RANGE_NETMAP,
  NFPROTO_INET,
  NFT_BREAK,
  NFT_CMP_EQ,
  NFT_CMP_GT,
  NFT_CMP_GTE,
  NFT_CMP_LT,
  NFT_CMP_LTE,
  NFT_CMP_NEQ,
  NFT_CONTINUE,
  NFT_EXTHDR_F_PRESENT,
  NFT_EXTHDR_OP_IPV6,
  NFT_GOTO,
  NFT_JUMP,
  NFT_LIMIT_F_INV,
  NFT_LOOKUP_F_INV,
  NFT_NAT_SNAT,
  NFT_OBJECT_COUNTER,
  NFT_OBJECT_CT_HELPER,
  NFT_PAYLOAD_NETWORK_HEADER,
  NFT_PAYLOAD_TRANSPORT_HEADER,
  NFT_RANGE_EQ,
  NFT_RANGE_NEQ,
  NFT_REG_VERDICT,
  NFT_RETURN,
  NFT_SET_ANONYMOUS,
} from "../../netlink/nftables/abi.ts";
import {
  Expression,
  type Rule,
  type StoredElement,
  type StoredSet,
  type StoredVerdict,
} from "../../netlink/nftables/decode.ts";
import { nftFamily } from "../../netlink/nftables/expressions.ts";
import { allOnes, hostNumber } from "./bytes.ts";
import { commentWords, extensionWords } from "./extension-words.ts";
import { addIptablesWords } from "./iptables-rule.ts";
import { etherTypeOf, Load, type PacketField } from "./load.ts";
import { type Members, SetLookup } from "./members.ts";
import { PROTOCOLS } from "./names.ts";
import { asksForOtherFamily, conntrackLoad, fibLoad, metaLoad, payloadLoads, unknownLoad } from "./nft-loads.ts";
import { loadedValue, Registers, soleLoad } from "./nft-registers.ts";
import {
  type Comparison,
  constantText,
  iptablesComparisonText,
  joinIptablesPhrases,
  loadText,
  membersText,
  nftComparisonText,
  nftVerdictText,
  prefixOf,
} from "./nft-wording.ts";
import { OMISSION } from "./rule-ref.ts";
import { FirewallRule, type RuleContext } from "./rule.ts";
import type { SoleAddress } from "./table.ts";
import type { RuleDecision, RuleRun } from "./rule-run.ts";

export interface NftRuleScope {
  readonly context: RuleContext;
  readonly isIptables: boolean;
  /** In the bridge family the extensions are ebtables', whose structs we do not know. */
  readonly isBridge: boolean;
  readonly findSet: (name: string) => StoredSet | undefined;
  readonly membersOf: (set: StoredSet) => Members;
}

/** These expressions neither test nor change anything that matters here. */
const PASSIVE: readonly string[] = ["counter", "log", "last", "dup", "flow_offload"];
/** These expressions take the packet to where we cannot follow. */
const DIVERTING: readonly string[] = ["queue", "redir", "tproxy", "synproxy", "fwd"];

function decisionOf(verdict: StoredVerdict): RuleDecision | undefined {
  const { code, chain } = verdict;
  if (code === NFT_CONTINUE || code === NFT_BREAK) return undefined;
  if (code === NFT_JUMP || code === NFT_GOTO) return { action: code === NFT_JUMP ? "jump" : "goto", chain };
  if (code === NFT_RETURN) return { action: "return", chain };
  return { action: code === NF_ACCEPT ? "accept" : code === NF_DROP ? "drop" : "unknown", chain };
}

function decisionIn(element: StoredElement | undefined): RuleDecision | undefined {
  const verdict = element?.verdict;
  return verdict === undefined ? undefined : decisionOf(verdict);
}

/** Applies a verdict map. If the key is unknown, every verdict of the map is possible. */
function followVerdictMap(run: RuleRun, lookup: SetLookup): void {
  const members = lookup.members();
  const key = lookup.keyOf(run);
  if (key !== undefined) {
    const decision = decisionIn(members.find(key));
    if (decision !== undefined) run.decisions.push(decision);
    return;
  }
  run.isDoubtful = true;
  const seen = new Set<string>();
  for (const element of members.elements) {
    const decision = decisionIn(element);
    if (decision === undefined || seen.has(nftVerdictText(decision))) continue;
    seen.add(nftVerdictText(decision));
    run.decisions.push(decision);
  }
}

class Compiler {
  readonly rule: FirewallRule;
  readonly #scope: NftRuleScope;
  readonly #family: Family;
  readonly #registers = new Registers();
  #phrases: string[] = [];
  #protocol: number | undefined;
  /** Compiling stops once the rule turns out to be for the other IP family, whose headers we would misread. */
  isForOtherFamily = false;

  constructor(scope: NftRuleScope) {
    this.rule = new FirewallRule(scope.context);
    this.#scope = scope;
    this.#family = scope.context.family;
  }

  #addText(nftWords: string, iptablesWords: string = OMISSION): void {
    const words = this.#scope.isIptables ? iptablesWords : nftWords;
    if (words !== "") this.#phrases.push(words);
  }

  /** nft adds a test of the family or the protocol before it reads a header, and does not show that test. */
  #hideImpliedTest(implied: readonly string[]): void {
    this.#phrases = this.#phrases.filter((phrase) => !implied.includes(phrase));
  }

  text(comment: string): string {
    if (!this.#scope.isIptables)
      return [...this.#phrases, ...(comment === "" ? [] : [`comment "${comment}"`])].join(" ");
    return joinIptablesPhrases([...(comment === "" ? [] : [`-m comment ${commentWords(comment)}`]), ...this.#phrases]);
  }

  #require(comparison: Comparison): void {
    const { load, first, last, isNegated } = comparison;
    const field = load.field;
    const isPlain = first.equals(last) && load.mask.length === 0;
    const prefix = prefixOf(comparison, this.#family);
    if (prefix !== undefined) this.rule.requirePrefix(field, prefix, isNegated);
    else if (isPlain && (field === "iifname" || field === "oifname")) {
      this.rule.requireInterface(field === "iifname", textBeforeNul(first), !first.includes(0), isNegated);
    } else if (field.endsWith("reverse path") && hostNumber(last) > 1) this.rule.requireUnknown();
    else this.rule.requireRange(load, first, last, isNegated);

    if (isPlain && !isNegated) {
      if (field === "l4proto") this.#protocol = first.readUInt8(0);
      if (field === "ether type") this.isForOtherFamily = !first.equals(etherTypeOf(this.#family));
      if (field === "nfproto") this.isForOtherFamily = first.readUInt8(0) !== nftFamily(this.#family);
    }
    const spell = this.#scope.isIptables ? iptablesComparisonText : nftComparisonText;
    this.#phrases.push(spell(comparison, this.#family));
  }

  #compare(cmp: Expression): void {
    const content = this.#registers.read(cmp.source);
    const { key: operator, value } = cmp;
    if (operator === NFT_CMP_EQ && content.loads.length > 1) {
      let offset = 0;
      for (const load of content.loads) {
        const part = value.subarray(offset, offset + load.length);
        this.#require({ load, first: part, last: part, isNegated: false });
        offset += load.length;
      }
      return;
    }
    // "Less than" is "not from there up", and "greater than" is "not up to there".
    this.#require({
      load: soleLoad(content).cutTo(value.length),
      first: operator === NFT_CMP_LTE || operator === NFT_CMP_GT ? Buffer.alloc(value.length) : value,
      last: operator === NFT_CMP_GTE || operator === NFT_CMP_LT ? allOnes(value.length) : value,
      isNegated: operator === NFT_CMP_NEQ || operator === NFT_CMP_LT || operator === NFT_CMP_GT,
    });
  }

  #lookUp(expression: Expression): void {
    const { subject: name, source, destination } = expression;
    const set = this.#scope.findSet(name);
    if (set === undefined || source === undefined) {
      this.#addText(`@${name}`);
      this.#registers.forget();
      this.rule.requireUnknown();
      if (destination === NFT_REG_VERDICT) this.rule.decide("unknown");
      return;
    }
    const key = this.#registers.keyParts(source, set.keyLength);
    const lookup = new SetLookup(key, () => this.#scope.membersOf(set), this.#scope.context.classes);
    const keyText = key.map((load) => loadText(load)).join(" . ");
    const setText = (suffixOf: (element: StoredElement) => string): string =>
      (set.flags & NFT_SET_ANONYMOUS) === 0 ? `@${name}` : membersText(lookup, suffixOf);
    if (destination === NFT_REG_VERDICT) {
      this.rule.perform((run) => followVerdictMap(run, lookup));
      const members = setText((element) => {
        const decision = decisionIn(element);
        return ` : ${decision === undefined ? "continue" : nftVerdictText(decision)}`;
      });
      this.#addText(`${keyText} vmap ${members}`);
      return;
    }
    const isNegated = (expression.flags & NFT_LOOKUP_F_INV) !== 0;
    this.rule.require((run) => lookup.has(run), isNegated);
    if (destination === undefined) {
      this.#addText(`${keyText}${isNegated ? " !=" : ""} ${setText((_element) => "")}`);
      return;
    }
    const read = (run: RuleRun): Buffer | undefined => {
      const parts = lookup.keyOf(run);
      return parts === undefined ? undefined : lookup.members().find(parts)?.value;
    };
    const spell = (field: PacketField): string =>
      `${keyText} map ${setText((element) => ` : ${constantText(field, element.value)}`)}`;
    this.#registers.write(destination, { loads: [], length: set.valueLength, read, spell });
  }

  #immediate(immediate: Expression): void {
    const { verdict, value } = immediate;
    if (verdict === undefined) {
      const spell = (field: PacketField): string => constantText(field, value);
      const read = (_run: RuleRun): Buffer | undefined => value;
      this.#registers.write(immediate.destination, { loads: [], length: value.length, read, spell });
      return;
    }
    const decision = decisionOf(verdict);
    if (decision === undefined) return;
    this.rule.decide(decision.action, decision.chain);
    const target = decision.chain ?? decision.action.toUpperCase();
    this.#addText(nftVerdictText(decision), `${decision.action === "goto" ? "-g" : "-j"} ${target}`);
  }

  #nat(nat: Expression): void {
    const isSource = nat.key === NFT_NAT_SNAT;
    const { source, portSource } = nat;
    const address = source === undefined ? undefined : this.#registers.read(source);
    const port = portSource === undefined ? undefined : this.#registers.read(portSource);
    const size = addressSize(this.#family);
    // In an inet table, a NAT for one family lets the other's packets pass.
    if (nat.family !== NFPROTO_INET && nat.family !== nftFamily(this.#family)) this.rule.neverMatch();
    this.rule.perform((run) => {
      const unchanged = isSource ? run.packet.source : run.packet.destination;
      const bytes = address === undefined ? unchanged.bytes : address.read(run);
      const isKnown = bytes !== undefined && bytes.length >= size && (nat.flags & NF_NAT_RANGE_NETMAP) === 0;
      const translated = isKnown ? new Address(bytes.subarray(0, size)) : undefined;
      run.translate(isSource, translated, port?.read(run)?.readUInt16BE(0));
    });
    const host = address?.spell("daddr") ?? "";
    const service = port?.spell("dport") ?? OMISSION;
    const bracketed = size === 16 && !host.includes(" ") ? `[${host}]` : host;
    const separator = host.includes(" ") ? " : " : ":";
    const target = service === OMISSION ? host : `${bracketed}${separator}${service}`;
    this.#addText(`${isSource ? "snat" : "dnat"} to ${target}`);
  }

  /** Compiles a meta or ct expression that writes. */
  #assign(load: Load, register: number | undefined): void {
    const content = this.#registers.read(register);
    if (load.field.endsWith("mark")) {
      this.rule.setMark(load.field === "ct mark", (run) => {
        const value = content.read(run);
        return value === undefined ? undefined : hostNumber(value);
      });
    }
    this.#addText(`${load.text} set ${content.spell(load.field)}`);
  }

  #access(expression: Expression, load: Load): void {
    const { name, source, destination } = expression;
    // A packet without a connection has a state, but the rule ends if it asks for more.
    if (name === "ct" && load.field !== "ct state" && source === undefined) {
      this.rule.require((run) => run.isTracked(), false);
    }
    if (source === undefined) this.#registers.write(destination, loadedValue([load]));
    else this.#assign(load, source);
  }

  #payload(payload: Expression): void {
    const loads = payloadLoads(payload, this.#family, this.#protocol);
    const protocol = this.#protocol;
    if (payload.key === NFT_PAYLOAD_TRANSPORT_HEADER && protocol !== undefined) {
      this.#hideImpliedTest([`meta l4proto ${PROTOCOLS.wordFor(protocol)}`]);
    }
    if (payload.key === NFT_PAYLOAD_NETWORK_HEADER || protocol === IPPROTO_ICMP || protocol === IPPROTO_ICMPV6) {
      this.#hideImpliedTest(["meta nfproto ipv4", "meta nfproto ipv6", "meta protocol ip", "meta protocol ip6"]);
    }
    if (payload.source === undefined) {
      this.#registers.write(payload.destination, loadedValue(loads));
      return;
    }
    // Writing an address or a port is stateless NAT, which we do not follow.
    if (loads.some((load) => load.isAddress() || load.field.endsWith("port"))) this.rule.decide("unknown");
    this.#addText(`${loadedValue(loads).spell("unknown")} set ${OMISSION}`);
  }

  #extension(extension: Expression): void {
    const isTarget = extension.name === "target";
    const words = this.#scope.isBridge ? OMISSION : extensionWords(extension, this.#family);
    if (!this.#scope.isBridge) addIptablesWords(this.rule, words);
    else if (!isTarget) this.rule.requireUnknown();
    else this.rule.decide("unknown");
    this.#addText(`xt ${extension.name} "${extension.subject}"`, words);
  }

  /** Our packets have no IPv6 extension header. What TCP options they have, we do not know. */
  #extensionHeader(exthdr: Expression): void {
    const isIpv6Header = exthdr.key === NFT_EXTHDR_OP_IPV6;
    if (isIpv6Header && (exthdr.flags & NFT_EXTHDR_F_PRESENT) === 0) this.rule.neverMatch();
    const load = new Load(isIpv6Header ? "zero" : "unknown", `exthdr ${OMISSION}`, exthdr.length);
    this.#registers.write(exthdr.destination, loadedValue([load]));
  }

  #transform(expression: Expression): void {
    const load = soleLoad(this.#registers.read(expression.source));
    let result = unknownLoad(`${load.text} ${OMISSION}`, expression.length);
    if (expression.name === "byteorder" && expression.length === load.length) result = load.reversed();
    if (expression.name === "bitwise" && expression.value.length > 0)
      result = load.withMask(expression.value, expression.secondValue);
    this.#registers.write(expression.destination, loadedValue([result]));
  }

  /** Compiles a statement that needs no registers, or one that we do not know. */
  #statement(expression: Expression): void {
    const name = expression.name;
    if (name === "reject") this.rule.decide("drop");
    else if (name === "masq") this.rule.perform((run) => run.masquerade());
    else if (name === "notrack") this.rule.stopTracking();
    else if (DIVERTING.includes(name)) this.rule.decide("unknown");
    else if (name === "limit") {
      // One packet is under every limit.
      if ((expression.flags & NFT_LIMIT_F_INV) !== 0) this.rule.neverMatch();
    } else if (name === "objref") {
      if (expression.key !== NFT_OBJECT_COUNTER && expression.key !== NFT_OBJECT_CT_HELPER) this.rule.requireUnknown();
    } else if (!PASSIVE.includes(name)) {
      this.#registers.forget();
      this.rule.requireUnknown();
    }
    const isWhole = ["reject", "notrack", "counter", "log"].includes(name);
    const nftWords = name === "masq" ? "masquerade" : isWhole ? name : `${name} ${OMISSION}`;
    this.#addText(nftWords, name === "counter" ? "" : name === "limit" ? `-m limit ${OMISSION}` : OMISSION);
  }

  add(expression: Expression): void {
    const name = expression.name;
    if (name === "payload") this.#payload(expression);
    else if (name === "cmp") this.#compare(expression);
    else if (name === "meta") this.#access(expression, metaLoad(expression.key));
    else if (name === "ct" && asksForOtherFamily(expression, this.#family)) this.isForOtherFamily = true;
    else if (name === "ct") this.#access(expression, conntrackLoad(expression, this.#family));
    else if (name === "fib") this.#access(expression, fibLoad(expression));
    else if (name === "immediate") this.#immediate(expression);
    else if (name === "match" || name === "target") this.#extension(expression);
    else if (name === "bitwise" || name === "byteorder") this.#transform(expression);
    else if (name === "lookup") this.#lookUp(expression);
    else if (name === "nat") this.#nat(expression);
    else if (name === "exthdr") this.#extensionHeader(expression);
    else if (name === "range") {
      const load = soleLoad(this.#registers.read(expression.source));
      const { value: first, secondValue: last, key } = expression;
      this.#require({ load, first, last, isNegated: key === NFT_RANGE_NEQ });
    } else this.#statement(expression);
  }
}

/** Joins each pair of comparisons, >= and then <=, into the range that nft wrote them for. */
function withRangesJoined(expressions: readonly Expression[]): Expression[] {
  const joined: Expression[] = [];
  for (const expression of expressions) {
    const last = joined.at(-1);
    const isUpperEnd = expression.name === "cmp" && expression.key === NFT_CMP_LTE;
    const followsLowerEnd = last !== undefined && last.name === "cmp" && last.key === NFT_CMP_GTE;
    if (isUpperEnd && followsLowerEnd && last.source === expression.source) {
      const range = new Expression("range");
      range.source = last.source;
      range.key = NFT_RANGE_EQ;
      range.value = last.value;
      range.secondValue = expression.value;
      joined[joined.length - 1] = range;
    } else joined.push(expression);
  }
  return joined;
}

export function compileNftRule(stored: Rule, scope: NftRuleScope): FirewallRule {
  const compiler = new Compiler(scope);
  for (const expression of withRangesJoined(stored.expressions())) {
    if (!compiler.isForOtherFamily) compiler.add(expression);
  }
  const handle = stored.handle();
  compiler.rule.handle = handle.readUInt32BE(0) * 2 ** 32 + handle.readUInt32BE(4);
  compiler.rule.text = compiler.text(stored.comment());
  return compiler.rule;
}

/** Finds a test of a whole address among the rule's first plain tests, far more cheaply than compiling it. */
export function soleAddressOf(stored: Rule, family: Family): SoleAddress | undefined {
  const size = addressSize(family);
  const sourceOffset = family === 4 ? 12 : 8;
  let loadedOffset = -1;
  for (const { name, key, offset, length, source, value } of stored.expressions()) {
    const isAddress = loadedOffset === sourceOffset || loadedOffset === sourceOffset + size;
    if (name === "cmp" && key === NFT_CMP_EQ && isAddress && value.length === size) {
      return { isSource: loadedOffset === sourceOffset, bytes: value };
    }
    const isLoad = (name === "payload" || name === "meta") && source === undefined;
    if (!isLoad && name !== "cmp" && name !== "bitwise") return undefined;
    loadedOffset = name === "payload" && key === NFT_PAYLOAD_NETWORK_HEADER && length === size ? offset : -1;
  }
  return undefined;
}
