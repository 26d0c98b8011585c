// One look at the host's links, addresses, routes and neighbours, which every check then shares. It changes nothing.
import { VethInventory } from "../../attachments/veth-inventory.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { RT_TABLE_LOCAL, RT_TABLE_MAIN } from "../../netlink/route/abi.ts";
import { type LinkAddress, listAllAddresses } from "../../netlink/route/address.ts";
import type { Link } from "../../netlink/route/link.ts";
import { listNeighbours, type Neighbour } from "../../netlink/route/neighbour.ts";
import { type KernelRoute, listAllRoutes } from "../../netlink/route/route.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";

export class HostSnapshot {
  /** Stays open, for route look-ups. */
  readonly socket: Netlink;
  readonly inventory: VethInventory;
  readonly addresses: readonly LinkAddress[];
  /** Of every table but the local one. */
  readonly routes: readonly KernelRoute[];
  readonly neighbours: readonly Neighbour[];
  readonly #linksByIndex = new Map<number, Link>();
  readonly #linksByName = new Map<string, Link>();
  readonly #neighboursByPlace = new Map<string, Neighbour>();
  readonly #ownAddresses = new Set<string>();

  constructor() {
    const socket = openNetlink(NETLINK_ROUTE);
    this.socket = socket;
    this.inventory = new VethInventory(socket, 0);
    this.addresses = listAllAddresses(socket);
    this.routes = listAllRoutes(socket).filter((route) => route.table !== RT_TABLE_LOCAL);
    this.neighbours = [...listNeighbours(socket, 4), ...listNeighbours(socket, 6)];
    for (const link of this.inventory.links) {
      this.#linksByIndex.set(link.index, link);
      this.#linksByName.set(link.name, link);
    }
    for (const entry of this.neighbours) this.#neighboursByPlace.set(`${entry.address.text}%${entry.linkIndex}`, entry);
    for (const { prefix } of this.addresses) this.#ownAddresses.add(prefix.address.text);
  }

  [Symbol.dispose](): void {
    this.socket.close();
  }

  linkAt(index: number): Link | undefined {
    return this.#linksByIndex.get(index);
  }

  linkNamed(name: string): Link | undefined {
    return this.#linksByName.get(name);
  }

  /** Apart from link-local ones. */
  addressesOn(link: Link): Prefix[] {
    return this.addresses
      .filter((entry) => entry.linkIndex === link.index && entry.isGlobal)
      .map((entry) => entry.prefix);
  }

  hasAddress(address: Address): boolean {
    return this.#ownAddresses.has(address.text);
  }

  neighbour(link: Link, address: Address): Neighbour | undefined {
    return this.#neighboursByPlace.get(`${address.text}%${link.index}`);
  }

  mainRoutes(): KernelRoute[] {
    return this.routes.filter((route) => route.table === RT_TABLE_MAIN);
  }
}
