// Looks inside pods' network namespaces, one at a time, so that a full node needs no more descriptors than an empty one.
import { NamespaceFinder } from "../../attachments/veths/namespace-finder.ts";
import { type Address, FAMILIES } from "../../ip/address.ts";
import { type LinkAddress, listAddresses } from "../../netlink/route/address.ts";
import { type Link, linkByIndex, LOOPBACK_INDEX, NO_NAMESPACE } from "../../netlink/route/link.ts";
import { listNeighbours, type Neighbour } from "../../netlink/route/neighbour.ts";
import { lookUpRoute, type RouteAnswer } from "../../netlink/route/route-lookup.ts";
import { type KernelRoute, listAllRoutes } from "../../netlink/route/route.ts";
import type { Netlink } from "../../netlink/socket.ts";

/** A pod's end of its veth, and what surrounds it. */
export interface Interior {
  readonly link: Link;
  readonly addresses: readonly LinkAddress[];
  /** The routes of all tables, since a later plugin may have moved them. */
  readonly routes: readonly KernelRoute[];
  readonly neighbours: readonly Neighbour[];
  readonly isLoopbackUp: boolean;
}

function readInterior(socket: Netlink, index: number): Interior | undefined {
  const link = linkByIndex(socket, index);
  // A pod that runs a virtual machine bridges its interface to the guest, which has the addresses and routes.
  if (link === undefined || link.master !== 0) return undefined;
  return {
    link,
    addresses: listAddresses(socket, index),
    routes: listAllRoutes(socket).filter((route) => route.linkIndex === index),
    neighbours: FAMILIES.flatMap((family) => listNeighbours(socket, family)).filter(
      (entry) => entry.linkIndex === index,
    ),
    isLoopbackUp: linkByIndex(socket, LOOPBACK_INDEX)?.isUp === true,
  };
}

export class PodVisitor {
  readonly #namespaces: NamespaceFinder;
  readonly #interiors = new Map<number, Interior>();
  #socket: Netlink | undefined;
  /** The index of the host veth whose pod the socket is in. */
  #visited = 0;

  constructor(host: Netlink) {
    this.#namespaces = new NamespaceFinder(host);
  }

  close(): void {
    this.#socket?.close();
    this.#socket = undefined;
  }

  #socketIn(port: Link): Netlink | undefined {
    if (port.index !== this.#visited) {
      this.close();
      this.#visited = port.index;
      this.#socket = this.#namespaces.routeSocketIn(port.peerNamespace ?? NO_NAMESPACE);
    }
    return this.#socket;
  }

  /** Reads the pod behind a host veth. Returns undefined where we cannot look. */
  interiorOf(port: Link): Interior | undefined {
    const known = this.#interiors.get(port.index);
    if (known !== undefined) return known;
    const socket = this.#socketIn(port);
    const interior = socket === undefined ? undefined : readInterior(socket, port.peerIndex);
    if (interior !== undefined) this.#interiors.set(port.index, interior);
    return interior;
  }

  /** Returns the route that the pod's own kernel tables give to a packet of the pod's. */
  routeFrom(port: Link, source: Address, destination: Address): RouteAnswer | undefined {
    const socket = this.#socketIn(port);
    if (socket === undefined) return undefined;
    return lookUpRoute(socket, { source, destination, incomingIndex: 0, boundIndex: 0, mark: 0 });
  }
}
