// Reading the addresses at the far end of a veth.
import type { Prefix } from "../../ip/prefix.ts";
import { type LinkAddress, listAddresses, listAddressesIn } from "../../netlink/route/address.ts";
import { type Link, NO_NAMESPACE } from "../../netlink/route/link.ts";
import { KernelError, type Netlink } from "../../netlink/socket.ts";
import { EACCES, EINVAL, EPERM } from "../../sys/errno.ts";
import { isOutOfReach, NamespaceFinder } from "./namespace-finder.ts";

export interface FarEnd {
  /** Global ones only. None if we may not look. */
  readonly addresses: readonly Prefix[];
  /** Nothing refers to its namespace any more, and the kernel is about to remove the pair. */
  readonly isDying: boolean;
  /** The kernel would not show us its addresses. */
  readonly isForbidden: boolean;
}

function alive(addresses: readonly LinkAddress[]): FarEnd {
  return {
    addresses: addresses.filter((entry) => entry.isGlobal).map((entry) => entry.prefix),
    isDying: false,
    isForbidden: false,
  };
}

export class PeerReader {
  readonly #host: Netlink;
  readonly #namespaces: NamespaceFinder;

  constructor(host: Netlink) {
    this.#host = host;
    this.#namespaces = new NamespaceFinder(host);
  }

  read(veth: Link): FarEnd {
    const namespace = veth.peerNamespace;
    if (veth.peerIndex === 0 || namespace === NO_NAMESPACE) return { addresses: [], isDying: true, isForbidden: false };
    if (namespace === undefined) return alive([]);
    if (!this.#host.enableStrictDumps()) return alive(this.#readByEntering(namespace, veth.peerIndex));
    try {
      const v4 = listAddressesIn(this.#host, namespace, veth.peerIndex, 4);
      return alive([...v4, ...listAddressesIn(this.#host, namespace, veth.peerIndex, 6)]);
    } catch (error) {
      if (!(error instanceof KernelError && [EINVAL, EACCES, EPERM].includes(error.errno))) throw error;
      return { addresses: [], isDying: error.errno === EINVAL, isForbidden: error.errno !== EINVAL };
    }
  }

  /** Before Linux 4.20, a namespace has to be entered. */
  #readByEntering(id: number, index: number): LinkAddress[] {
    const opened = this.#namespaces.routeSocketIn(id);
    if (opened === undefined) return [];
    try {
      using socket = opened;
      return listAddresses(socket, index);
    } catch (error) {
      if (!isOutOfReach(error)) throw error;
      return [];
    }
  }
}
