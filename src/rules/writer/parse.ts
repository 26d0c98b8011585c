// Parsing a line of iptables-save into an `IptablesRule`.
import { parseAddress } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { parsePrefix } from "../../ip/prefix.ts";
import { parseProtocol, PORT_MAX } from "../../ip/protocol.ts";
import {
  connectionStatesText,
  DESTINATION_TRANSLATED,
  IptablesRule,
  type PortRange,
  RELATED_OR_ESTABLISHED,
} from "./rule.ts";

/** Splits at spaces outside double quotes. The quotes stay, so that a comment is never taken for an option. */
export function iptablesWords(line: string): string[] {
  const words: string[] = [];
  let isQuoted = false;
  for (const piece of line.split(" ")) {
    if (isQuoted) words.push(`${words.pop() ?? ""} ${piece}`);
    else if (piece !== "") words.push(piece);
    if (!piece.includes('"')) continue;
    const quotes = piece.split("\\\\").join("").split('\\"').join("").split('"').length - 1;
    if (quotes % 2 === 1) isQuoted = !isQuoted;
  }
  return words;
}

function unquoted(word: string): string {
  return word.startsWith('"') && word.endsWith('"') ? word.slice(1, -1).split('\\"').join('"') : word;
}

function parsePorts(list: string): PortRange[] {
  return list.split(",").map((item): PortRange => {
    const bounds = item.split(":");
    return { first: parseDecimal(bounds[0] ?? ""), last: parseDecimal(bounds.at(-1) ?? "") };
  });
}

/** Returns the bits of a "value/mask" whose value equals its mask, or else 0. */
function parseBits(text: string): number {
  const parts = text.split("/");
  return parts[0] === parts[1] ? Number(parts[0] ?? "") >>> 0 : 0;
}

/** Reads "10.244.1.2:80" or "[fd00::2]:80", or an address alone. */
function readTranslation(rule: IptablesRule, text: string): void {
  rule.toAddress = parseAddress(text);
  if (rule.toAddress !== undefined) return;
  const parts = text.split(":");
  const address = parts.slice(0, -1).join(":");
  rule.toAddress = parseAddress(address.startsWith("[") ? address.slice(1, -1) : address);
  rule.toPort = parseDecimal(parts.at(-1) ?? "");
}

/** Records an option in the rule, or returns false if the model cannot express it. A negated option begins with "!". */
function readOption(rule: IptablesRule, option: string, value: string): boolean {
  if (option === "-s" || option === "!-s") {
    rule.source = parsePrefix(value);
    rule.negatesSource = option === "!-s";
  } else if (option === "-d" || option === "!-d") {
    rule.destination = parsePrefix(value);
    rule.negatesDestination = option === "!-d";
  } else if ((option === "-o" || option === "!-o") && !value.endsWith("+")) {
    rule.outInterface = value;
    rule.negatesOutInterface = option === "!-o";
  } else if (option === "--ctstate" && rule.connectionStates === 0) {
    const known = [RELATED_OR_ESTABLISHED, DESTINATION_TRANSLATED];
    rule.connectionStates = known.find((states) => connectionStatesText(states) === value) ?? 0;
    return rule.connectionStates !== 0;
  } else if (option === "!--ctorigdst" && rule.connectionStates !== 0) {
    rule.excludedOriginalDestination = parsePrefix(value);
    return value.includes("/");
  } else if (option === "-i") rule.inInterface = value;
  else if (option === "-p") rule.protocol = parseProtocol(value) ?? -1;
  else if (option === "--dport" || option === "--dports") {
    const ports = parsePorts(value);
    if (ports.some(({ first, last }) => first < 0 || last < first || last > PORT_MAX)) return false;
    rule.ports = ports;
    rule.usesMultiport = option === "--dports";
  } else if (option === "--dst-type" && value === "LOCAL") rule.isToHost = true;
  else if (option === "!--src-type" && value === "LOCAL") rule.isFromOtherHost = true;
  else if (option === "--mark" && parseBits(value) !== 0) rule.markBits = parseBits(value);
  else if (option === "--comment") rule.comment = unquoted(value);
  else if (option === "-j") rule.target = value;
  else if (option === "--set-xmark") rule.setsMarkBits = parseBits(value);
  else if (option === "--to-destination") readTranslation(rule, value);
  else return option === "-m";
  return true;
}

/** Parses what follows "-A ", such as `CNI-DN-… -p tcp -m tcp --dport 8080 -j DNAT --to-destination 10.244.1.2:80`. */
export function parseRule(line: string): IptablesRule {
  const words = iptablesWords(line);
  const rule = new IptablesRule(words[0] ?? "", "");
  for (let i = 1; i < words.length; i++) {
    const isNegated = words[i] === "!";
    if (isNegated) i++;
    if (words[i] === "--random-fully" && rule.target === "MASQUERADE") rule.isFullyRandom = true;
    else if (readOption(rule, `${isNegated ? "!" : ""}${words[i] ?? ""}`, words[i + 1] ?? "")) i++;
    else rule.hasUnknownMatch = true;
  }
  return rule;
}
