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

function portText({ first, last }: PortRange): string {
  return first === last ? `${first}` : `${first}:${last}`;
}

/** Quotes any text as one word for iptables-restore. The text must hold no line break. */
function restoreWord(text: string): string {
  return `"${text.split("\\").join("\\\\").split('"').join('\\"')}"`;
}

/** A field that is left at its default matches every packet. */
export class IptablesRule {
  readonly chain: string;
  /** ACCEPT, DROP, RETURN, MASQUERADE, MARK, DNAT, or the chain to jump to. */
  target: string;

  source: Prefix | undefined = undefined;
  destination: Prefix | undefined = undefined;
  /** Whether the rule matches what is outside `destination` instead. */
  negatesDestination = false;
  /** A link's name, or the start of one and a "+". */
  inInterface = "";
  protocol = 0;
  /** Destination ports. Without `usesMultiport` there is at most one range. */
  ports: PortRange[] = [];
  usesMultiport = false;
  /** Matches packets to any address of this host. */
  isToHost = false;
  /** Matches packets from any address that is not this host's. */
  isFromElsewhere = false;
  /** Matches packets whose mark has all of these bits. */
  markBits = 0;
  comment = "";
  /** Further words from a config, which only the backend's own program can read. */
  conditions: readonly string[] = [];

  /** The bits that a MARK target sets. */
  setsMarkBits = 0;
  /** Where a DNAT target leads. Port 0 keeps the packet's port. */
  toAddress: Address | undefined = undefined;
  toPort = 0;

  /** Asks for a seal on the rule, where the backend has them: see `StoredRule.isSealed`. */
  wantsSeal = false;
  /** Set on a rule that was read back, if it has a match that this model cannot express. */
  hasUnknownMatch = false;

  constructor(chain: string, target: string) {
    this.chain = chain;
    this.target = target;
  }

  #headerWords(): string {
    const { source, destination } = this;
    let text = source === undefined ? "" : ` -s ${source.text}`;
    if (destination !== undefined) text += `${this.negatesDestination ? " !" : ""} -d ${destination.text}`;
    if (this.inInterface !== "") text += ` -i ${restoreWord(this.inInterface)}`;
    return this.protocol === 0 ? text : `${text} -p ${protocolName(this.protocol)}`;
  }

  /** `iptables --check` compares matches in their order, so they come in the order that upstream gives them. */
  #matchWords(comment: string): string {
    let text = this.isToHost ? " -m addrtype --dst-type LOCAL" : "";
    if (this.isFromElsewhere) text += " -m addrtype ! --src-type LOCAL";
    if (this.markBits !== 0) text += ` -m mark --mark 0x${formatHex(this.markBits)}/0x${formatHex(this.markBits)}`;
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
    const bits = `0x${formatHex(this.setsMarkBits)}`;
    return this.target === "MARK" ? ` -j MARK --set-xmark ${bits}/${bits}` : ` -j ${this.target}`;
  }

  /** The words for iptables-restore, from the chain's name on. */
  text(): string {
    return `${this.chain}${this.#headerWords()}${this.#matchWords(this.comment)}${this.#targetWords()}`;
  }

  /** Equal for two rules that do the same. It leaves the comment out, which is lost when nft saves iptables' tables. */
  effect(): string {
    const unknown = this.hasUnknownMatch ? " ?" : "";
    const matches = this.#matchWords("")
      .split("-m multiport --dports")
      .join(`-m ${protocolName(this.protocol)} --dport`);
    return `${this.chain}${this.#headerWords()}${matches}${unknown}${this.#targetWords()}`;
  }
}
