// One firewall rule, in the terms of iptables. Every backend is written from this model, and read back into it.
import type { Address } from "../../ip/address.ts";
import { formatHex } from "../../ip/digits.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { endpoint, protocolName } from "../../ip/protocol.ts";

/** Ports from `first` to `last`, both included. */
export interface PortRange {
  readonly first: number;
  readonly last: number;
}

/** The longest comment that iptables keeps. */
export const IPTABLES_COMMENT_MAX = 255;

/** The states of a connection that a rule can match, as the bits of iptables' conntrack match. */
export const RELATED_OR_ESTABLISHED = 0x6;
export const DESTINATION_TRANSLATED = 0x80;

export function connectionStatesText(states: number): string {
  return states === DESTINATION_TRANSLATED ? "DNAT" : "RELATED,ESTABLISHED";
}

function portText({ first, last }: PortRange): string {
  return first === last ? `${first}` : `${first}:${last}`;
}

/** Quotes any text as one word for iptables-restore. The text must hold no line break. */
function restoreWord(text: string): string {
  return `"${text.split("\\").join("\\\\").split('"').join('\\"')}"`;
}

/** A rule's matches and target. A match that is left at its default accepts every packet. */
export class IptablesRule {
  readonly chain: string;
  /** ACCEPT, DROP, RETURN, MASQUERADE, MARK, DNAT, or the chain to jump to. */
  target: string;

  source: Prefix | undefined = undefined;
  /** Whether the rule matches what is outside `source` instead. */
  negatesSource = false;
  destination: Prefix | undefined = undefined;
  /** Whether the rule matches what is outside `destination` instead. */
  negatesDestination = false;
  /** The input link's name, or a prefix of it followed by "+". */
  inInterface = "";
  /** The output link's name. */
  outInterface = "";
  /** Whether the rule matches what leaves by any other link instead. */
  negatesOutInterface = false;
  /** RELATED_OR_ESTABLISHED, DESTINATION_TRANSLATED, or 0 for any connection. */
  connectionStates = 0;
  /** With `connectionStates`, excludes connections that were made to these addresses. Only iptables' form has it. */
  excludedOriginalDestination: Prefix | undefined = undefined;
  protocol = 0;
  /** Destination ports. Without `usesMultiport` there is at most one range. */
  ports: PortRange[] = [];
  usesMultiport = false;
  /** Matches packets to any address of this host. */
  isToHost = false;
  /** Matches packets from any address that is not this host's. */
  isFromOtherHost = false;
  /** Matches packets whose mark has all of these bits. */
  markBits = 0;
  /** Whether the mark may have no other bit. Only native rules can say so. */
  isWholeMark = false;
  comment = "";
  /** Further matches from a config, as words that only the backend's own program can read. */
  conditions: readonly string[] = [];

  /** The bits that a MARK target sets. */
  setsMarkBits = 0;
  /** Where a DNAT target leads. Port 0 keeps the packet's port. */
  toAddress: Address | undefined = undefined;
  toPort = 0;
  /** Whether a MASQUERADE target picks every source port at random, so that two new flows do not race for one. */
  isFullyRandom = false;

  /** Asks for a seal on the rule, where the backend has them: see `StoredRule.isSealed`. */
  wantsSeal = false;
  /** Whether a decoded rule has a match that this model cannot express. */
  hasUnknownMatch = false;

  constructor(chain: string, target: string) {
    this.chain = chain;
    this.target = target;
  }

  #headerWords(): string {
    const { source, destination } = this;
    let text = source === undefined ? "" : `${this.negatesSource ? " !" : ""} -s ${source.text}`;
    if (destination !== undefined) text += `${this.negatesDestination ? " !" : ""} -d ${destination.text}`;
    if (this.inInterface !== "") text += ` -i ${restoreWord(this.inInterface)}`;
    if (this.outInterface !== "")
      text += `${this.negatesOutInterface ? " !" : ""} -o ${restoreWord(this.outInterface)}`;
    return this.protocol === 0 ? text : `${text} -p ${protocolName(this.protocol)}`;
  }

  /** Returns the matches in upstream's order, since `iptables --check` compares them in order. */
  #matchWords(comment: string): string {
    let text = this.isToHost ? " -m addrtype --dst-type LOCAL" : "";
    if (this.isFromOtherHost) text += " -m addrtype ! --src-type LOCAL";
    const excluded = this.excludedOriginalDestination;
    if (this.connectionStates !== 0) text += ` -m conntrack --ctstate ${connectionStatesText(this.connectionStates)}`;
    if (excluded !== undefined) text += ` ! --ctorigdst ${excluded.text}`;
    const mark = `0x${formatHex(this.markBits)}`;
    if (this.markBits !== 0) text += ` -m mark --mark ${mark}/${this.isWholeMark ? "0xffffffff" : mark}`;
    const ports = this.ports.map((range) => portText(range)).join(",");
    if (ports !== "" && !this.usesMultiport) text += ` -m ${protocolName(this.protocol)} --dport ${ports}`;
    if (comment !== "") text += ` -m comment --comment ${restoreWord(comment)}`;
    if (ports !== "" && this.usesMultiport) text += ` -m multiport --dports ${ports}`;
    for (const word of this.conditions) text += ` ${restoreWord(word)}`;
    return text;
  }

  #targetWords(): string {
    const address = this.toAddress;
    if (address !== undefined) {
      return ` -j DNAT --to-destination ${this.toPort === 0 ? address.text : endpoint(address, this.toPort)}`;
    }
    if (this.isFullyRandom) return " -j MASQUERADE --random-fully";
    const bits = `0x${formatHex(this.setsMarkBits)}`;
    return this.target === "MARK" ? ` -j MARK --set-xmark ${bits}/${bits}` : ` -j ${this.target}`;
  }

  /** Returns the rule for iptables-restore, from the chain's name on. */
  text(): string {
    return `${this.chain}${this.#headerWords()}${this.#matchWords(this.comment)}${this.#targetWords()}`;
  }

  /**
   * Returns a text that is equal for rules that do the same. It omits the comment, which nft drops when it saves rules.
   */
  effect(): string {
    const unknown = this.hasUnknownMatch ? " ?" : "";
    const matches = this.#matchWords("")
      .split("-m multiport --dports")
      .join(`-m ${protocolName(this.protocol)} --dport`);
    return `${this.chain}${this.#headerWords()}${matches}${unknown}${this.#targetWords()}`;
  }
}
