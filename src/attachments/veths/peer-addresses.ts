// Reads the state of a host veth's peer, which is in the pod's namespace.
import type { Prefix } from "../../ip/prefix.ts";
import { type LinkAddress, listAddresses, listAddressesIn } from "../../netlink/route/address.ts";
import { type Link, NO_NAMESPACE } from "../../netlink/route/link.ts";
import { KernelError, type Netlink } from "../../netlink/socket.ts";
import { EACCES, EINVAL, EPERM } from "../../sys/errno.ts";
import { isOutOfReach, NamespaceFinder } from "./namespace-finder.ts";

interface VethPeer {
  /** The peer's global addresses. */
  readonly addresses: readonly Prefix[];
  /** Whether the peer's namespace has ended, so that the kernel is about to remove the pair. */
  readonly isDying: boolean;
  /** Whether the kernel refused to list the addresses. */
  readonly isForbidden: boolean;
}

function livePeer(addresses: readonly LinkAddress[]): VethPeer {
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

  read(veth: Link): VethPeer {
    const namespace = veth.peerNamespace;
    if (veth.peerIndex === 0 || namespace === NO_NAMESPACE) return { addresses: [], isDying: true, isForbidden: false };
    if (namespace === undefined) return livePeer([]);
    if (!this.#host.enableStrictDumps()) return livePeer(this.#readByEntering(namespace, veth.peerIndex));
    try {
      const v4 = listAddressesIn(this.#host, namespace, veth.peerIndex, 4);
      return livePeer([...v4, ...listAddressesIn(this.#host, namespace, veth.peerIndex, 6)]);
    } catch (error) {
      if (!(error instanceof KernelError && [EINVAL, EACCES, EPERM].includes(error.errno))) throw error;
      return { addresses: [], isDying: error.errno === EINVAL, isForbidden: error.errno !== EINVAL };
    }
  }

  /** Lists the addresses from inside the namespace, which is the only way before Linux 4.20. */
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

/** Whether the veth exists, is not `ignoredIndex`, and leads to a namespace that has not ended. */
export function isLiveVeth(host: Netlink, veth: Link | undefined, ignoredIndex: number = 0): boolean {
  return veth !== undefined && veth.index !== ignoredIndex && !new PeerReader(host).read(veth).isDying;
}
