// The packets that a fix lets through, in no firewall's terms yet.
import type { Family } from "../../ip/address.ts";
import type { Protocol } from "../firewall/packet.ts";

/** An empty member matches every packet. */
export class Opening {
  readonly family: Family;
  incoming = "";
  outgoing = "";
  /** The addresses are prefixes, as text. */
  source = "";
  destination = "";
  protocol: Protocol | "" = "";
  port = 0;
  /** Limits the opening to the answers within a connection, or to connections that were, or were not, redirected. */
  connection: "" | "established" | "redirected" | "direct" = "";

  constructor(family: Family) {
    this.family = family;
  }

  /** Returns the opening for the answers to this one's packets. */
  forAnswers(): Opening {
    const answers = new Opening(this.family);
    answers.source = this.destination;
    answers.destination = this.source;
    answers.connection = "established";
    return answers;
  }

  /** Names the protocol as iptables, nft and firewalld all take it. */
  protocolWord(): string {
    // The name "ipip" stands for another number in /etc/protocols, and "ipv6-icmp" needs that file.
    if (this.protocol === "ipip") return "4";
    return this.protocol === "icmp" && this.family === 6 ? "58" : this.protocol;
  }
}

/** Returns the word and its value, or nothing if the value is empty. */
export function ifSet(word: string, value: string): string[] {
  return value === "" || value === "0" ? [] : [...word.split(" "), value];
}
