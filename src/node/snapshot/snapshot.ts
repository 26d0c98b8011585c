// What the kernel holds at one moment, which all parts and checks share. Everything is read on first use, and nothing is
// changed. The daemon's parts read single devices and streams of entries through its socket, and so never pay for the pods.
import type { VethInventory } from "../../attachments/veths/inventory.ts";
import type { Address, Family } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { Nftables } from "../../netlink/nftables/connection.ts";
import {
  RT_TABLE_LOCAL,
  RT_TABLE_MAIN,
  RTN_BLACKHOLE,
  RTN_PROHIBIT,
  RTN_THROW,
  RTN_UNICAST,
  RTN_UNREACHABLE,
} from "../../netlink/route/abi.ts";
import type { LinkAddress } from "../../netlink/route/address.ts";
import { type Link, linkMessage, NO_NAMESPACE } from "../../netlink/route/link.ts";
import { listNeighbours, type Neighbour } from "../../netlink/route/neighbour.ts";
import { type RouteAnswer, routeTo } from "../../netlink/route/route-lookup.ts";
import { type KernelRoute, listAllRoutes } from "../../netlink/route/route.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { HostTables } from "../../rules/writer/host-tables.ts";
import { readSysctl } from "../../sys/sysctl.ts";
import { shellWord } from "../wording.ts";
import { AllLinks } from "./all-links.ts";
import { type Listener, readListeners, readPodListeners } from "./listeners.ts";
import { type Interior, PodVisitor } from "./pod-interior.ts";

function routeTypeName(type: number): string | undefined {
  if (type === RTN_BLACKHOLE) return "blackhole";
  if (type === RTN_UNREACHABLE) return "unreachable";
  if (type === RTN_THROW) return "throw";
  return type === RTN_PROHIBIT ? "prohibit" : undefined;
}

export class Snapshot {
  /** The socket stays open, for route look-ups. */
  readonly socket: Netlink;
  readonly nft = new Nftables();
  readonly tables = new HostTables(this.nft);
  readonly visitor: PodVisitor;
  #links: AllLinks | undefined = undefined;
  readonly #sysctls = new Map<string, string>();
  readonly #vanished = new Map<number, boolean>();
  #routes: KernelRoute[] | undefined = undefined;
  readonly #mainDestinations = new Set<string>();
  #neighbours: Neighbour[] | undefined = undefined;
  readonly #neighboursByPlace = new Map<string, Neighbour>();
  #listeners: Listener[] | undefined = undefined;
  #podListeners = new Map<number, Listener[]>();
  #hasPodListeners = false;

  constructor() {
    const socket = openNetlink(NETLINK_ROUTE);
    this.socket = socket;
    this.visitor = new PodVisitor(socket);
  }

  [Symbol.dispose](): void {
    this.visitor.close();
    this.nft.close();
    this.socket.close();
  }

  #allLinks(): AllLinks {
    const links = this.#links ?? new AllLinks(this.socket);
    this.#links = links;
    return links;
  }

  get inventory(): VethInventory {
    return this.#allLinks().inventory;
  }

  get addresses(): readonly LinkAddress[] {
    return this.#allLinks().addresses;
  }

  /** The routes of every table but the local one. */
  get routes(): readonly KernelRoute[] {
    const routes = this.#routes ?? listAllRoutes(this.socket).filter((route) => route.table !== RT_TABLE_LOCAL);
    this.#routes = routes;
    return routes;
  }

  get neighbours(): readonly Neighbour[] {
    const known = this.#neighbours;
    if (known !== undefined) return known;
    const entries = [...listNeighbours(this.socket, 4), ...listNeighbours(this.socket, 6)];
    for (const entry of entries) this.#neighboursByPlace.set(`${entry.address.text}%${entry.linkIndex}`, entry);
    this.#neighbours = entries;
    return entries;
  }

  /** Reads the pod behind a host veth. Returns undefined where we cannot look. */
  interiorOf(veth: Link): Interior | undefined {
    return this.visitor.interiorOf(veth);
  }

  get listeners(): readonly Listener[] {
    const listeners = this.#listeners ?? readListeners();
    this.#listeners = listeners;
    return listeners;
  }

  /** Returns the listeners of the pod behind a host veth. There are none where we cannot look. */
  listenersBehind(veth: Link): Listener[] {
    if (!this.#hasPodListeners) this.#podListeners = readPodListeners(this.socket);
    this.#hasPodListeners = true;
    return this.#podListeners.get(veth.peerNamespace ?? NO_NAMESPACE) ?? [];
  }

  /** Whether a link has been deleted since the snapshot was taken. */
  hasVanished(link: Link): boolean {
    const isGone = this.#vanished.get(link.index) ?? linkMessage(this.socket, link.index) === undefined;
    this.#vanished.set(link.index, isGone);
    return isGone;
  }

  linkAt(index: number): Link | undefined {
    return this.#allLinks().byIndex.get(index);
  }

  linkNamed(name: string): Link | undefined {
    return this.#allLinks().byName.get(name);
  }

  /** Returns a link's addresses, apart from link-local ones. */
  addressesOn(link: Link): Prefix[] {
    return this.#allLinks().addressesByLink.get(link.index) ?? [];
  }

  /** Returns the address that masquerade picks: an address of the link, or failing that any of the host's. */
  sourceAddressOn(linkName: string | undefined, family: Family): Address | undefined {
    const index = this.linkNamed(linkName ?? "")?.index ?? 0;
    const own = (this.#allLinks().addressesByLink.get(index) ?? []).find((prefix) => prefix.address.family === family);
    if (own !== undefined) return own.address;
    return this.addresses.find((entry) => entry.isGlobal && entry.prefix.address.family === family)?.prefix.address;
  }

  hasAddress(address: Address): boolean {
    return this.#allLinks().linksByAddress.has(address.text);
  }

  isAddressOn(address: Address, linkIndex: number): boolean {
    return this.#allLinks().linksByAddress.get(address.text) === linkIndex;
  }

  neighbour(link: Link, address: Address): Neighbour | undefined {
    return this.neighbours.length === 0 ? undefined : this.#neighboursByPlace.get(`${address.text}%${link.index}`);
  }

  mainRoutes(): KernelRoute[] {
    return this.routes.filter((route) => route.table === RT_TABLE_MAIN);
  }

  /** Whether the main table has a route with exactly this destination. */
  hasMainRoute(destination: string): boolean {
    const all = this.#mainDestinations;
    if (all.size === 0) for (const route of this.mainRoutes()) all.add(route.dst.text);
    return all.has(destination);
  }

  /** Whether the host has a way out. A VPN makes its default route of two halves. */
  hasDefaultRoute(family: Family): boolean {
    return this.routes.some(
      ({ dst, type }) => dst.length <= 1 && dst.address.family === family && type === RTN_UNICAST,
    );
  }

  /** Whether a route other than a default one leads to the address. */
  hasRouteOfItsOwn(address: Address): boolean {
    return this.routes.some(({ dst }) => dst.length > 1 && dst.contains(address));
  }

  /** Asks the kernel how it would route a packet of the host's own. */
  routeTo(destination: Address): RouteAnswer {
    return routeTo(this.socket, destination);
  }

  /** Spells a route as `ip route` does, so that it can follow `ip route del`. */
  routeText(route: KernelRoute): string {
    const { dst, gateway, table, type, metric } = route;
    const link = type === RTN_UNICAST ? this.linkAt(route.linkIndex) : undefined;
    const words = [routeTypeName(type) ?? "", dst.text];
    if (gateway !== undefined) words.push(`via ${gateway.text}`);
    if (link !== undefined) words.push(`dev ${shellWord(link.name)}`);
    if (table !== RT_TABLE_MAIN) words.push(`table ${table}`);
    if (metric !== 0) words.push(`metric ${metric}`);
    return words.join(" ").trim();
  }

  /** Reads a sysctl on first use, and remembers it. */
  sysctl(path: string): string | undefined {
    const value = this.#sysctls.get(path) ?? readSysctl(path);
    if (value !== undefined) this.#sysctls.set(path, value);
    return value;
  }
}
