// Upstream's choice of the interface that leads to the other nodes, and of this node's addresses on it.
import { type Address, type Family, parseAddress } from "../../ip/address.ts";
import { routeTo } from "../../netlink/route/route-lookup.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import type { NetworkConfig } from "../../overlay/network.ts";
import type { UplinkOptions } from "../options.ts";
import { defaultRouteLink, type HostLink, listHostLinks } from "./host-links.ts";
import { matchesPattern } from "./pattern.ts";

export interface Uplink {
  readonly index: number;
  readonly name: string;
  readonly mtu: number;
  /** The addresses to send from, one for each enabled family, IPv4 first. The link holds each of them. */
  readonly localAddresses: readonly Address[];
  /** The addresses to announce, likewise. Behind NAT they are not the host's. */
  readonly publicAddresses: readonly Address[];
}

/** What the store knows of this node's addresses. */
export interface UplinkHints {
  /** The operator's public addresses. They win over the flags. */
  readonly publicAddresses: readonly Address[];
  /** What the node has announced before. */
  readonly announcedAddresses: readonly Address[];
  /** The InternalIPs that its kubelet reports. */
  readonly internalAddresses: readonly Address[];
  /** Whether those win over the default route, since that does not lead to the other nodes. */
  readonly prefersInternal: boolean;
}

/** A link, and the addresses by which it was chosen. */
interface Match {
  readonly link: HostLink;
  readonly addresses: readonly Address[];
}

function inFamily(addresses: readonly Address[], family: Family): Address | undefined {
  for (const address of addresses) if (address.family === family) return address;
  return undefined;
}

function holds(link: HostLink, address: Address): boolean {
  return link.addresses.some((held) => held.equals(address));
}

class UplinkSearch {
  readonly #socket: Netlink;
  readonly #links: readonly HostLink[];
  readonly #families: readonly Family[];
  readonly #publicAddresses: readonly Address[];

  constructor(socket: Netlink, families: readonly Family[], publicAddresses: readonly Address[]) {
    this.#socket = socket;
    this.#links = listHostLinks(socket);
    this.#families = families;
    this.#publicAddresses = publicAddresses;
  }

  /** Returns undefined unless the link has an address in every enabled family. */
  #uplinkOf({ link, addresses }: Match): Uplink | undefined {
    const localAddresses: Address[] = [];
    const publicAddresses: Address[] = [];
    for (const family of this.#families) {
      const given = inFamily(this.#publicAddresses, family);
      // A tunnel whose local address is not the host's sends nothing, so a public address behind NAT is only announced.
      const isHeld = given !== undefined && holds(link, given);
      const local = isHeld ? given : (inFamily(addresses, family) ?? inFamily(link.preferred, family));
      if (local === undefined) return undefined;
      localAddresses.push(local);
      publicAddresses.push(given ?? local);
    }
    return { index: link.index, name: link.name, mtu: link.mtu, localAddresses, publicAddresses };
  }

  #firstUsable(matches: readonly Match[]): Uplink | undefined {
    for (const match of matches) {
      const uplink = this.#uplinkOf(match);
      if (uplink !== undefined) return uplink;
    }
    return undefined;
  }

  #where(isWanted: (link: HostLink) => boolean, addresses: readonly Address[]): Match[] {
    const matches: Match[] = [];
    for (const link of this.#links) if (isWanted(link)) matches.push({ link, addresses });
    return matches;
  }

  #byNameOrAddress(text: string): Match[] {
    const address = parseAddress(text);
    if (address === undefined) return this.#where((link) => link.name === text, []);
    return this.#where((link) => holds(link, address), [address]);
  }

  /** Links with a matching address in every enabled family come before links with a matching name. */
  #byPattern(pattern: string): Match[] {
    const matches: Match[] = [];
    for (const link of this.#links) {
      const addresses = link.preferred.filter((address) => matchesPattern(pattern, address.text));
      if (this.#families.every((family) => inFamily(addresses, family) !== undefined))
        matches.push({ link, addresses });
    }
    return matches.concat(this.#where((link) => matchesPattern(pattern, link.name), []));
  }

  #byRoute(destination: Address): Match[] {
    const route = routeTo(this.#socket, destination);
    const source = route.preferredSource;
    return this.#where((link) => link.index === route.linkIndex, source === undefined ? [] : [source]);
  }

  #describeLinks(): string {
    const addressed = this.#links.filter((link) => link.preferred.length > 0).slice(0, 8);
    const texts = addressed.map((link) => `${link.name} (${link.preferred.map((address) => address.text).join(" ")})`);
    return texts.length === 0 ? "no interface has an address" : `this host has ${texts.join(", ")}`;
  }

  #familyNames(): string {
    return this.#families.map((family) => `IPv${family}`).join(" and ");
  }

  byOptions({ interfaces, patterns, canReach }: UplinkOptions): Uplink {
    let matches: Match[] = [];
    for (const text of interfaces) matches = matches.concat(this.#byNameOrAddress(text));
    for (const pattern of patterns) matches = matches.concat(this.#byPattern(pattern));
    if (canReach !== undefined) matches = matches.concat(this.#byRoute(canReach));
    const uplink = this.#firstUsable(matches);
    if (uplink !== undefined) return uplink;
    const given = interfaces.map((text) => `--iface=${text}`).concat(patterns.map((text) => `--iface-regex=${text}`));
    if (canReach !== undefined) given.push(`--iface-can-reach=${canReach.text}`);
    const problem = `no interface with an ${this.#familyNames()} address matches ${given.join(" ")}`;
    throw new Error(`${problem}; bring it up or mend the flag: ${this.#describeLinks()}`);
  }

  /** Returns the first link that holds one of the addresses, with that address. */
  byAddresses(addresses: readonly Address[]): Uplink | undefined {
    let matches: Match[] = [];
    for (const address of addresses) {
      for (const link of this.#links) {
        if (holds(link, address))
          matches = matches.concat([{ link, addresses: addresses.filter((held) => holds(link, held)) }]);
      }
    }
    return this.#firstUsable(matches);
  }

  /** Returns an earlier uplink's link as it is now. It keeps each address that the link still has. */
  again(earlier: Uplink): Uplink | undefined {
    const link = this.#links.find((candidate) => candidate.name === earlier.name);
    if (link === undefined) return undefined;
    return this.#uplinkOf({ link, addresses: earlier.localAddresses.filter((address) => holds(link, address)) });
  }

  /** Takes the link that holds a public address, or else the default route's, or else one that the store knows of. */
  byDefault(hints: UplinkHints): Uplink {
    const given = this.#publicAddresses.filter((address) => this.#families.includes(address.family));
    const holder = this.#firstUsable(this.#where((link) => given.some((address) => holds(link, address)), []));
    if (holder !== undefined) return holder;
    const internal = hints.prefersInternal ? this.byAddresses(hints.internalAddresses) : undefined;
    if (internal !== undefined) return internal;

    const indexes: number[] = [];
    for (const family of this.#families) {
      const index = defaultRouteLink(this.#socket, family);
      const known =
        index === 0 ? this.byAddresses(hints.announcedAddresses.concat(hints.internalAddresses)) : undefined;
      if (known !== undefined) return known;
      if (index === 0) throw new Error(`there is no IPv${family} default route; add one, or give --iface`);
      indexes.push(index);
    }
    const matches = this.#where((link) => indexes.includes(link.index), []);
    const names = matches.map((match) => match.link.name).join(" and ");
    if (matches.length > 1)
      throw new Error(`the default routes of IPv4 and IPv6 use ${names}; give --iface one of them`);
    const uplink = this.#firstUsable(matches);
    if (uplink !== undefined) return uplink;
    throw new Error(`${names}, which has the default route, needs an ${this.#familyNames()} address; or give --iface`);
  }
}

export function isBehindNat(uplink: Uplink): boolean {
  return uplink.publicAddresses.some((address) => !uplink.localAddresses.some((local) => local.equals(address)));
}

export function describeUplink(uplink: Uplink): string {
  const list = (addresses: readonly Address[]): string => addresses.map((address) => address.text).join(" and ");
  const nat = isBehindNat(uplink) ? `, reached at ${list(uplink.publicAddresses)}` : "";
  return `${uplink.name} with ${list(uplink.localAddresses)} and MTU ${uplink.mtu}${nat}`;
}

/** One look at the host's links, which changes nothing. */
export class UplinkChoice {
  readonly #socket: Netlink = openNetlink(NETLINK_ROUTE);
  readonly #options: UplinkOptions;
  readonly #config: NetworkConfig;
  readonly #hints: UplinkHints;
  #search: UplinkSearch | undefined;

  constructor(options: UplinkOptions, config: NetworkConfig, hints: UplinkHints) {
    this.#options = options;
    this.#config = config;
    this.#hints = hints;
  }

  [Symbol.dispose](): void {
    this.#socket.close();
  }

  #links(): UplinkSearch {
    const families = this.#config.networks.map((network) => network.address.family);
    const given = this.#hints.publicAddresses.concat(this.#options.publicAddresses);
    const search = this.#search ?? new UplinkSearch(this.#socket, families, given);
    this.#search = search;
    return search;
  }

  /** Returns an earlier uplink's link as it is now, or undefined if it is gone or lacks an address. */
  again(earlier: Uplink): Uplink | undefined {
    return this.#links().again(earlier);
  }

  /** Chooses as at a start. Throws with the cause and the remedy if there is no uplink. */
  afresh(): Uplink {
    const options = this.#options;
    const isNamed = options.interfaces.length > 0 || options.patterns.length > 0 || options.canReach !== undefined;
    const uplink = isNamed ? this.#links().byOptions(options) : this.#links().byDefault(this.#hints);
    if (this.#config.backend.type !== "host-gw" || !isBehindNat(uplink)) return uplink;
    const remedy = "give a public address that the interface holds, or use vxlan or wireguard";
    throw new Error(`host-gw does not work behind NAT, and the uplink is ${describeUplink(uplink)}; ${remedy}`);
  }

  /**
   * Whether the peer with this address lies behind the InternalIP's link, and not behind the uplink. That is also so if it
   * has the uplink's own address, as virtual machines do whose first interface is a private NAT.
   */
  isBehindInternalLink(uplink: Uplink, peer: Address): boolean {
    const internal = this.#links().byAddresses(this.#hints.internalAddresses);
    if (internal === undefined || internal.index === uplink.index) return false;
    const isTwin = uplink.localAddresses.some((own) => own.equals(peer));
    return isTwin || routeTo(this.#socket, peer).linkIndex === internal.index;
  }
}
