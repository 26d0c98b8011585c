// Compiles a rule from the words of iptables-save. iptables-nft's extensions are first put into the same words.
import { parseAddress } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { parsePrefix } from "../../ip/prefix.ts";
import { iptablesWords } from "../../rules/writer/parse.ts";
import { Load, type PacketField } from "./load.ts";
import { PROTOCOLS, TCP_FLAGS } from "./names.ts";
import { isNeighbourDiscovery } from "./packet.ts";
import type { Condition, FirewallRule } from "./rule.ts";
import type { RuleRun } from "./rule-run.ts";

interface Option {
  /** The option belongs to this match (-m), or to "" before the first. */
  readonly module: string;
  readonly name: string;
  readonly values: string[];
  readonly isNegated: boolean;
}

/** These matches hold for one ordinary packet, whatever their options. */
const PASSING_MATCHES: readonly string[] = ["comment", "limit", "nfacct"];
/** These matches ask for an IPv6 extension header, which no packet of ours has. */
const HEADER_MATCHES: readonly string[] = ["rt", "frag", "hbh", "dst", "ah", "mh", "srh"];
/** These targets change nothing that a later rule or a route depends on. */
const HARMLESS_TARGETS =
  " AUDIT CHECKSUM CLASSIFY CONNSECMARK DSCP ECN IDLETIMER LED LOG NFLOG RATEEST SECMARK SET TCPMSS TCPOPTSTRIP TEE TOS TRACE ULOG ";

/** Tells whether the value is free text, which iptables-save leaves unquoted even if it begins with a hyphen. */
function takesText(option: string): boolean {
  return option === "--comment" || option.endsWith("-prefix") || option === "-i" || option === "-o";
}

function optionsIn(words: readonly string[]): Option[] {
  const options: Option[] = [];
  let module = "";
  let isNegated = false;
  for (const word of words) {
    const last = options.at(-1);
    const awaitsText = last !== undefined && last.values.length === 0 && takesText(last.name);
    if (word === "!" && !awaitsText) isNegated = true;
    else if (word.startsWith("-") && !awaitsText) {
      options.push({ module, name: word, values: [], isNegated });
      isNegated = false;
    } else if (last !== undefined) {
      last.values.push(word);
      if (last.name === "-m") module = word;
    }
  }
  return options;
}

/** Parses a number in decimal or after "0x". */
function numberIn(text: string): number {
  return Number(text) >>> 0;
}

interface MaskedValue {
  readonly value: number;
  readonly mask: number;
}

function maskedValueIn(text: string): MaskedValue {
  const parts = text.split("/");
  return { value: numberIn(parts[0] ?? "0"), mask: numberIn(parts[1] ?? "0xffffffff") };
}

/** `list` is like "22,8000:8999". */
function listsPort(list: string, port: number): boolean {
  return list.split(",").some((item) => {
    const ends = item.split(":");
    return port >= parseDecimal(ends[0] ?? "") && port <= parseDecimal(ends.at(-1) ?? "");
  });
}

function matchesName(pattern: string, name: string | undefined): boolean {
  return name !== undefined && (pattern.endsWith("+") ? name.startsWith(pattern.slice(0, -1)) : name === pattern);
}

function hasState(run: RuleRun, states: readonly string[]): boolean {
  if (states.includes(run.state())) return true;
  if (!run.isTracked()) return false;
  return (
    (states.includes("dnat") && run.packet.hasDestinationNat()) ||
    (states.includes("snat") && run.packet.hasSourceNat())
  );
}

function hasMark(mark: number | undefined, wanted: MaskedValue): boolean | undefined {
  return mark === undefined ? undefined : (mark & wanted.mask) >>> 0 === wanted.value;
}

function hasTcpFlags(run: RuleRun, examined: string, wanted: string): boolean | undefined {
  const mask = TCP_FLAGS.bitsOf(examined);
  return mask === undefined ? undefined : (run.tcpFlags() & mask) === TCP_FLAGS.bitsOf(wanted);
}

function conditionIfKnown(option: Option): Condition | undefined {
  const value = option.values[0] ?? "";
  const listed = value.toLowerCase().split(",");
  switch (option.name) {
    case "-p": {
      const protocol = PROTOCOLS.numberOf(value);
      return protocol === undefined ? undefined : (run) => run.protocolNumber() === protocol;
    }
    case "-f":
      return (_run) => false;
    case "--sport":
    case "--sports":
      return (run) => listsPort(value, run.packet.sourcePort);
    case "--dport":
    case "--dports":
      return (run) => listsPort(value, run.packet.destinationPort);
    case "--ports":
      return (run) => listsPort(value, run.packet.sourcePort) || listsPort(value, run.packet.destinationPort);
    case "--tcp-flags":
      return (run) => hasTcpFlags(run, value, option.values[1] ?? "");
    case "--icmp-type":
    case "--icmpv6-type":
      return (run) => ["any", `${run.packet.icmpType}`, `${run.packet.icmpType}/0`].includes(value);
    case "--state":
    case "--ctstate":
      return (run) => hasState(run, listed);
    case "--ctdir":
      return (run) => run.isTracked() && run.packet.isReply === (value === "REPLY");
    case "--ctproto":
      return (run) => run.isTracked() && run.protocolNumber() === PROTOCOLS.numberOf(value);
    case "--ctorigdstport":
      return (run) => run.isTracked() && listsPort(value, run.packet.original.destinationPort);
    case "--mark": {
      const wanted = maskedValueIn(value);
      if (option.module === "mark") return (run) => hasMark(run.mark(), wanted);
      return (run) => (run.isTracked() ? hasMark(run.connectionMark(), wanted) : option.isNegated);
    }
    case "--src-type":
      return (run) => listed.includes(run.addressType(run.packet.source));
    case "--dst-type":
      return (run) => listed.includes(run.addressType(run.packet.destination));
    case "--pkt-type":
      return (run) => value === (run.addressType(run.packet.destination) === "multicast" ? "multicast" : "unicast");
    case "--hl-eq":
      return (run) => (isNeighbourDiscovery(run.packet) ? value === "255" : undefined);
    case "--physdev-in":
      return (run) => matchesName(value, run.hookState.hop.incomingPort);
    case "--physdev-out":
      return (run) => matchesName(value, run.hookState.hop.outgoingPort);
    case "--physdev-is-in":
      return (run) => run.hookState.hop.incomingPort !== undefined;
    case "--physdev-is-out":
    case "--physdev-is-bridged":
      return (run) => run.hookState.hop.outgoingPort !== undefined;
    default:
      return undefined;
  }
}

function addressFieldOf(option: string): PacketField | undefined {
  if (option === "-s" || option === "--src-range") return "saddr";
  if (option === "-d" || option === "--dst-range") return "daddr";
  if (option === "--ctorigsrc") return "original saddr";
  return option === "--ctorigdst" ? "original daddr" : undefined;
}

/** `text` is a prefix, an address, a range "first-last", or "address/mask". */
function addAddressMatch(rule: FirewallRule, field: PacketField, text: string, isNegated: boolean): void {
  const prefix = parsePrefix(text);
  const ends = text.split(text.includes("/") ? "/" : "-");
  const first = parseAddress(ends[0] ?? "");
  const second = parseAddress(ends.at(-1) ?? "");
  if (prefix !== undefined && prefix.address.family === rule.context.family)
    rule.requirePrefix(field, prefix, isNegated);
  else if (first === undefined || second === undefined) rule.requireUnknown();
  else {
    const load = new Load(field, "", first.bytes.length);
    if (text.includes("/"))
      rule.requireRange(load.withMask(second.bytes, Buffer.alloc(0)), first.bytes, first.bytes, isNegated);
    else rule.requireRange(load, first.bytes, second.bytes, isNegated);
  }
}

function addSetMatch(rule: FirewallRule, option: Option): void {
  const lookup = rule.context.ipsets.lookup(option.values[0] ?? "", (option.values[1] ?? "").split(","), rule.context);
  if (lookup === undefined) rule.requireUnknown();
  else rule.require((run) => lookup.has(run), option.isNegated);
}

function addMatch(rule: FirewallRule, option: Option, all: readonly Option[]): void {
  const { module, name, isNegated } = option;
  const value = option.values[0] ?? "";
  const addressField = addressFieldOf(name);
  if (name === "-m") {
    const has = (wanted: string): boolean => all.some((other) => other.name === wanted);
    const hasOptions = all.some((other) => other.module === value && other.name !== "-m");
    if (HEADER_MATCHES.includes(value) && rule.context.family === 6) rule.neverMatch();
    else if (value === "rpfilter") {
      const isStrict = !has("--loose");
      rule.require((run) => run.hasReversePath(isStrict), has("--invert"));
    } else if (!hasOptions && !["tcp", "udp", "sctp"].includes(value)) rule.requireUnknown();
  } else if (PASSING_MATCHES.includes(module) || module === "rpfilter") return;
  else if (addressField !== undefined) {
    // A packet without a connection has no original addresses.
    if (module === "conntrack") rule.require((run) => run.isTracked(), false);
    addAddressMatch(rule, addressField, value, isNegated);
  } else if (name === "-i" || name === "-o") {
    const isWildcard = value.endsWith("+");
    rule.requireInterface(name === "-i", isWildcard ? value.slice(0, -1) : value, isWildcard, isNegated);
  } else if (name === "--match-set") addSetMatch(rule, option);
  else {
    const condition = conditionIfKnown(option);
    if (condition === undefined) rule.requireUnknown();
    else rule.require(condition, isNegated);
  }
}

/** `text` is "address", "address:port", "[address]:port" or ":port". A range counts as its first value. */
function addTranslation(rule: FirewallRule, isSource: boolean, text: string): void {
  const hasPort = text.includes("]:") || text.split(":").length === 2;
  const pieces = text.split(":");
  const port = hasPort ? parseDecimal((pieces.pop() ?? "").split("-")[0] ?? "") : -1;
  const written = pieces.join(":").split("[").join("").split("]").join("");
  const address = parseAddress(written.split("-")[0] ?? "");
  rule.perform((run) => {
    const unchanged = isSource ? run.packet.source : run.packet.destination;
    run.translate(isSource, text.startsWith(":") ? unchanged : address, port < 0 ? undefined : port);
  });
}

function changedMark(mark: number | undefined, clear: number, xor: number | undefined): number | undefined {
  return mark === undefined || xor === undefined ? undefined : (mark & ~clear) ^ xor;
}

/** Adds a MARK or CONNMARK target. `valueOf` gives undefined for an option that is absent. */
function addMarking(
  rule: FirewallRule,
  isOfConnection: boolean,
  valueOf: (option: string) => string | undefined,
): void {
  const xmark = valueOf("--set-xmark");
  const packetMask = numberIn(valueOf("--nfmask") ?? "0xffffffff");
  const connectionMask = numberIn(valueOf("--ctmask") ?? "0xffffffff");
  if (xmark !== undefined) {
    const { value, mask } = maskedValueIn(xmark);
    rule.setMark(isOfConnection, (run) => changedMark(isOfConnection ? run.connectionMark() : run.mark(), mask, value));
  } else if (valueOf("--save-mark") !== undefined) {
    rule.setMark(true, (run) =>
      changedMark(run.connectionMark(), connectionMask, changedMark(run.mark(), ~packetMask, 0)),
    );
  } else if (valueOf("--restore-mark") !== undefined) {
    rule.setMark(false, (run) =>
      run.isTracked()
        ? changedMark(run.mark(), packetMask, changedMark(run.connectionMark(), ~connectionMask, 0))
        : run.mark(),
    );
  } else rule.setMark(isOfConnection, (_run) => undefined);
}

function addTarget(rule: FirewallRule, jump: Option, options: readonly Option[]): void {
  const target = jump.values[0] ?? "";
  const valueOf = (name: string): string | undefined =>
    options.find((option) => option.name === name)?.values.join(" ");
  if (jump.name === "-g") rule.decide("goto", target);
  else if (target === "ACCEPT") rule.decide("accept");
  else if (target === "DROP" || target === "REJECT") rule.decide("drop");
  else if (target === "RETURN") rule.decide("return");
  else if (target === "MARK" || target === "CONNMARK") addMarking(rule, target === "CONNMARK", valueOf);
  else if (target === "MASQUERADE") rule.perform((run) => run.masquerade());
  else if (target === "SNAT") addTranslation(rule, true, valueOf("--to-source") ?? "");
  else if (target === "DNAT") addTranslation(rule, false, valueOf("--to-destination") ?? "");
  else if (target === "NOTRACK" || (target === "CT" && valueOf("--notrack") !== undefined)) rule.stopTracking();
  // Any other extension reads as a jump to a chain that does not exist, which cannot be judged.
  else if (target !== "CT" && !HARMLESS_TARGETS.includes(` ${target} `)) rule.decide("jump", target);
}

/** `text` is a whole rule without "-A <chain>", or one match or target of it. */
export function addIptablesWords(rule: FirewallRule, text: string): void {
  const options = optionsIn(iptablesWords(text));
  const jumpAt = options.findIndex((option) => option.name === "-j" || option.name === "-g");
  const matches = jumpAt < 0 ? options : options.slice(0, jumpAt);
  for (const option of matches) addMatch(rule, option, matches);
  const jump = jumpAt < 0 ? undefined : options.at(jumpAt);
  if (jump !== undefined) addTarget(rule, jump, options.slice(jumpAt + 1));
}
