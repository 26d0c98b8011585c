// Reading the addresses at the far end of a veth.
import { parseDecimal } from "../ip/digits.ts";
import type { Prefix } from "../ip/prefix.ts";
import { type LinkAddress, listAddresses, listAddressesIn } from "../netlink/route/address.ts";
import { type Link, namespaceId, NO_NAMESPACE } from "../netlink/route/link.ts";
import { KernelError, type Netlink } from "../netlink/socket.ts";
import { EACCES, EINVAL, ENOENT, ENOTDIR, EPERM, errnoOf, ESRCH } from "../sys/errno.ts";
import { listDirectory } from "../sys/files.ts";
import { openNamespace } from "../sys/namespace.ts";
import { routeSocketIn } from "./pod-namespace.ts";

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

function namespacePaths(): string[] {
  const mounted = ["/run/netns", "/var/run/netns"].flatMap((directory) =>
    listDirectory(directory).map((name) => `${directory}/${name}`),
  );
  const processes = listDirectory("/proc").filter((name) => parseDecimal(name) >= 0);
  return [...mounted, ...processes.map((pid) => `/proc/${pid}/ns/net`)];
}

/** Whether a namespace could not be entered because it has ended or is not ours to enter. Any other failure is passing. */
function isOutOfReach(error: unknown): boolean {
  return [ENOENT, ENOTDIR, ESRCH, EINVAL, EACCES, EPERM].includes(errnoOf(error));
}

export class PeerReader {
  readonly #host: Netlink;
  readonly #pathsById = new Map<number, string>();
  #hasSearched = false;

  constructor(host: Netlink) {
    this.#host = host;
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

  #findNamespaces(): void {
    this.#hasSearched = true;
    for (const path of namespacePaths()) {
      try {
        using namespace = openNamespace(path);
        const id = namespaceId(this.#host, namespace.file.fd);
        if (!this.#pathsById.has(id)) this.#pathsById.set(id, path);
      } catch (error) {
        if (!isOutOfReach(error)) throw error;
      }
    }
  }

  /** Before Linux 4.20, a namespace has to be found among the mounts and processes, and entered. */
  #readByEntering(id: number, index: number): LinkAddress[] {
    if (!this.#hasSearched) this.#findNamespaces();
    const path = this.#pathsById.get(id);
    if (path === undefined) return [];
    try {
      using namespace = openNamespace(path);
      using socket = routeSocketIn(namespace);
      return listAddresses(socket, index);
    } catch (error) {
      if (!isOutOfReach(error)) throw error;
      return [];
    }
  }
}
