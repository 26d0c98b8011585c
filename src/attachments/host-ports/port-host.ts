// Defines what this folder needs of the host, and tells a dead pod's host ports from a live pod's.
import type { Address } from "../../ip/address.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { Publication } from "../../rules/host-ports/publication.ts";
import type { PublishedPorts } from "../../rules/host-ports/published.ts";
import type { HostPortRecord } from "../../rules/host-ports/records.ts";
import type { HostTables } from "../../rules/writer/host-tables.ts";
import { AddressHolders, type KnownOwners } from "../veths/address-holders.ts";
import { isLiveVeth } from "../veths/peer-addresses.ts";

/** The sockets and tables of one call. The caller owns the sockets. */
export interface PortHost {
  readonly tables: HostTables;
  readonly routes: Netlink;
  readonly knownOwner: KnownOwners;
}

export function publishesTo(publication: Publication, target: Address): boolean {
  return publication.addresses.some(({ address }) => address.equals(target));
}

/** Whether the pod of a publication is proven dead. Without a recorded veth there is no proof. */
export function isPodGone(routes: Netlink, publication: Publication): boolean {
  if (publication.vethIndex === 0) return false;
  const veth = linkByIndex(routes, publication.vethIndex);
  return veth === undefined || veth.kind !== "veth" || !isLiveVeth(routes, veth);
}

/** Judges ports by their record or, without one, by who has their address. A missing record proves nothing. */
export class PortJudge {
  readonly #host: PortHost;
  readonly #holders: AddressHolders;
  /** The recorded publications, by pod address. */
  readonly #publications = new Map<string, Publication[]>();

  constructor(host: PortHost, records: readonly HostPortRecord[]) {
    this.#host = host;
    this.#holders = new AddressHolders(host.routes, host.knownOwner);
    for (const { publication } of records) {
      for (const { address } of publication.addresses) {
        this.#publications.set(address.text, [...(this.#publications.get(address.text) ?? []), publication]);
      }
    }
  }

  isDead(ports: PublishedPorts, target: Address): boolean {
    const all: Publication[] = this.#publications.get(target.text) ?? [];
    const recorded = all.filter((publication) => ports.isOf(publication.owner));
    if (recorded.length === 0 || this.#host.knownOwner(target) !== undefined) {
      return this.#holders.isGone(target, (owner) => ports.isOf(owner));
    }
    return recorded.every((publication) => isPodGone(this.#host.routes, publication));
  }

  deadTargets(ports: PublishedPorts): Address[] {
    return ports.targets().filter((target) => this.isDead(ports, target));
  }
}
