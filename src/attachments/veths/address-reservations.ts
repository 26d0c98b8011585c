// An ADD reserves each address in the kernel before it leases it. A lease keeps the address only from its own network,
// while a reservation keeps it from every network of the node, whatever its subnet, directory or bridge.
//
// The reservation is an alternative name of the pod's host veth, `flannelette-<address>`. The kernel gives a name to
// one link only, and drops it with the link, so it needs no lock and no clean-up.
import type { Attachment } from "../../cni/attachment.ts";
import type { Address } from "../../ip/address.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { deleteLinkIfPresent } from "../../netlink/route/link-removal.ts";
import { addAlternativeName, deleteAlternativeName, setAliasByIndex } from "../../netlink/route/link-requests.ts";
import { type Link, linkByAlternativeName, listLinksOfKind } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { EEXIST, EOPNOTSUPP, SystemError } from "../../sys/errno.ts";
import { formatAlias, parseAlias } from "./alias.ts";
import { isOurVeth } from "./identity.ts";
import { isLiveVeth } from "./peer-addresses.ts";

/** Further addresses are only leased: a link's messages list its names, and some readers have small buffers. */
const MAX_RESERVATIONS = 16;

function nameOf(address: Address): string {
  return `flannelette-${address.text}`;
}

export class AddressReservations {
  readonly #host: Netlink;
  readonly #owner: Attachment;
  readonly #vethIndex: number;
  #reserved: Prefix[] = [];
  /** Whether the veth's alias holds the reservations. Kernels before Linux 5.5 have no alternative names. */
  #usesAlias = false;

  constructor(host: Netlink, owner: Attachment, vethIndex: number) {
    this.#host = host;
    this.#owner = owner;
    this.#vethIndex = vethIndex;
  }

  #isDying(veth: Link): boolean {
    return isOurVeth(veth) && !isLiveVeth(this.#host, veth);
  }

  /**
   * Reserves an address by name. The kernel is slow to delete an ended namespace's veth, so such a holder is deleted
   * here.
   */
  #tryName(address: Address): boolean {
    const name = nameOf(address);
    const add = (): boolean =>
      this.#host.changeUnless(EEXIST, `reserve ${address.text}`, addAlternativeName(this.#vethIndex, name));
    if (add()) return true;
    const holder = linkByAlternativeName(this.#host, name);
    if (holder !== undefined && !this.#isDying(holder)) return false;
    if (holder !== undefined) deleteLinkIfPresent(this.#host, holder.index);
    return add();
  }

  #writeAlias(addresses: readonly Prefix[]): void {
    const alias = addresses.length === 0 ? "" : formatAlias(this.#owner, addresses, []);
    this.#host.change("reserve addresses", setAliasByIndex(this.#vethIndex, alias));
  }

  /**
   * Reserves an address by alias. It writes ours before it reads the others, so of two rivals at least one sees the
   * other.
   */
  #tryAlias(wanted: Prefix): boolean {
    this.#writeAlias([...this.#reserved, wanted]);
    const isTaken = listLinksOfKind(this.#host, "veth").links.some((veth) => {
      if (veth.index === this.#vethIndex || !veth.alias.includes(wanted.address.text)) return false;
      const listed: readonly Prefix[] = parseAlias(veth.alias)?.addresses ?? [];
      return listed.some((prefix) => prefix.address.equals(wanted.address)) && !this.#isDying(veth);
    });
    if (isTaken) this.#writeAlias(this.#reserved);
    return !isTaken;
  }

  #tryReserve(wanted: Prefix): boolean {
    try {
      if (!this.#usesAlias) return this.#tryName(wanted.address);
    } catch (error) {
      if (!(error instanceof SystemError && error.errno === EOPNOTSUPP)) throw error;
      this.#usesAlias = true;
    }
    return this.#tryAlias(wanted);
  }

  /** Returns false if another pod has the address. */
  reserve(wanted: Prefix): boolean {
    if (this.#reserved.length === MAX_RESERVATIONS) return true;
    if (!this.#tryReserve(wanted)) return false;
    this.#reserved.push(wanted);
    return true;
  }

  releaseAll(): void {
    if (this.#usesAlias) this.#writeAlias([]);
    else {
      for (const { address } of this.#reserved) {
        this.#host.change(`release ${address.text}`, deleteAlternativeName(this.#vethIndex, nameOf(address)));
      }
    }
    this.#reserved = [];
  }
}
