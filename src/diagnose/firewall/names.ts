// The words that nft and iptables have for the numbers in a rule.
import { parseDecimal } from "../../ip/digits.ts";

/** Maps words to numbers and back. The list, such as "tcp=6 udp=17", is parsed on first use. */
export class Names {
  readonly #list: string;
  readonly #numbers = new Map<string, number>();

  constructor(list: string) {
    this.#list = list;
  }

  #entries(): Map<string, number> {
    if (this.#numbers.size > 0) return this.#numbers;
    for (const entry of this.#list.split(" ")) {
      const equals = entry.indexOf("=");
      this.#numbers.set(entry.slice(0, equals), parseDecimal(entry.slice(equals + 1)));
    }
    return this.#numbers;
  }

  /** Takes a word in either case, or a decimal number. */
  numberOf(word: string): number | undefined {
    const decimal = parseDecimal(word);
    return decimal >= 0 ? decimal : this.#entries().get(word.toLowerCase());
  }

  /** Returns the union of flags that commas separate. */
  bitsOf(words: string): number | undefined {
    let bits = 0;
    for (const word of words.split(",")) {
      const bit = this.numberOf(word);
      if (bit === undefined) return undefined;
      bits |= bit;
    }
    return bits;
  }

  wordFor(value: number): string {
    for (const [word, known] of this.#entries()) {
      if (known === value) return word;
    }
    return `${value}`;
  }

  wordsFor(bits: number): string {
    const words: string[] = [];
    for (const [word, bit] of this.#entries()) {
      if ((bits & bit) !== 0) words.push(word);
    }
    return words.length === 0 ? "none" : words.join(",");
  }
}

export const PROTOCOLS = new Names(
  "icmp=1 igmp=2 ipencap=4 tcp=6 udp=17 dccp=33 ipv6=41 gre=47 esp=50 ah=51 ipv6-icmp=58 icmpv6=58 ospf=89 ipip=94 " +
    "pim=103 vrrp=112 l2tp=115 sctp=132 mobility-header=135 udplite=136",
);
export const TCP_FLAGS = new Names("fin=1 syn=2 rst=4 psh=8 ack=16 urg=32 none=0");
export const NFT_STATES = new Names("invalid=1 established=2 related=4 new=8 untracked=64");
export const IPTABLES_STATES = new Names("invalid=1 new=8 related=4 established=2 untracked=256 snat=64 dnat=128");
export const CONNECTION_STATUSES = new Names("expected=1 seen-reply=2 assured=4 confirmed=8 snat=16 dnat=32");
export const ADDRESS_TYPES = new Names(
  "unspec=0 unicast=1 local=2 broadcast=3 anycast=4 multicast=5 blackhole=6 unreachable=7 prohibit=8",
);
export const PACKET_TYPES = new Names("host=0 unicast=0 broadcast=1 multicast=2 other=3");
export const ICMP_TYPES = new Names("echo-reply=0 destination-unreachable=3 echo-request=8 time-exceeded=11");
export const ICMPV6_TYPES = new Names(
  "destination-unreachable=1 packet-too-big=2 time-exceeded=3 echo-request=128 echo-reply=129 " +
    "nd-router-solicit=133 nd-router-advert=134 nd-neighbor-solicit=135 nd-neighbor-advert=136",
);
