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

  /** Takes the link that holds a public address, or else the default route's. */
  byDefault(): Uplink {
    const given = this.#publicAddresses.filter((address) => this.#families.includes(address.family));
    const holder = this.#firstUsable(this.#where((link) => given.some((address) => holds(link, address)), []));
    if (holder !== undefined) return holder;

    const indexes: number[] = [];
    for (const family of this.#families) {
      const index = defaultRouteLink(this.#socket, family);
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

/**
 * Reads the kernel and changes nothing. `storedAddresses` are public addresses from the store, which win over the flags.
 * Throws with the cause and the remedy if there is no uplink yet.
 */
export function chooseUplink(
  options: UplinkOptions,
  config: NetworkConfig,
  storedAddresses: readonly Address[],
): Uplink {
  using socket = openNetlink(NETLINK_ROUTE);
  const families = config.networks.map((network) => network.address.family);
  const search = new UplinkSearch(socket, families, storedAddresses.concat(options.publicAddresses));
  const isNamed = options.interfaces.length > 0 || options.patterns.length > 0 || options.canReach !== undefined;
  const uplink = isNamed ? search.byOptions(options) : search.byDefault();
  if (config.backend.type !== "host-gw" || !isBehindNat(uplink)) return uplink;
  const remedy = "give a public address that the interface holds, or use vxlan or wireguard";
  throw new Error(`host-gw does not work behind NAT, and the uplink is ${describeUplink(uplink)}; ${remedy}`);
}
