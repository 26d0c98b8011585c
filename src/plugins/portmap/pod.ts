// Finds the pod's addresses for portmap, in the earlier plugins' result or in the pod.
import { routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import type { Call } from "../../cni/call.ts";
import { NO_INTERFACE, type Result } from "../../cni/result.ts";
import type { PortmapConfig } from "../../config/portmap.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { listAllAddresses } from "../../netlink/route/address.ts";
import { linkByName } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { AddressTest } from "../../rules/host-ports/edit.ts";
import type { Publication } from "../../rules/host-ports/publication.ts";
import { type Namespace, openNamespaceIfPresent } from "../../sys/namespace.ts";

/** Picks the first address of each family, skipping those that the result puts on another interface, such as lo. */
export function podAddresses(result: Result, ifName: string): Prefix[] {
  const addresses: Prefix[] = [];
  for (const { address, interfaceIndex } of result.ips) {
    const entry = interfaceIndex === NO_INTERFACE ? undefined : result.interfaces.at(interfaceIndex);
    if (entry !== undefined && (entry.name !== ifName || entry.sandbox === "")) continue;
    if (!addresses.some((known) => known.address.family === address.address.family)) addresses.push(address);
  }
  return addresses;
}

/** Runs `read` with a socket in the pod. Returns undefined if the namespace is gone, which is no error for portmap. */
function inPod<T>(netns: string, read: (namespace: Namespace, socket: Netlink) => T): T | undefined {
  const opened = openNamespaceIfPresent(netns);
  if (opened === undefined) return undefined;
  using namespace = opened;
  using socket = routeSocketIn(namespace);
  return read(namespace, socket);
}

export function publicationOf(call: Call, config: PortmapConfig, result: Result, vethIndex: number): Publication {
  const { options, mappings } = config;
  const owner = call.attachment;
  return { owner, addresses: podAddresses(result, owner.ifName), vethIndex, options, mappings };
}

/** Lists the addresses of the pod's other interfaces, unless its namespace is gone. */
function siblingAddresses(call: Call): string[] | undefined {
  return inPod<string[]>(call.netns, (_namespace, socket) => {
    const own = linkByName(socket, call.attachment.ifName)?.index ?? 0;
    return listAllAddresses(socket)
      .filter((address) => address.linkIndex !== own)
      .map((address) => address.prefix.address.text);
  });
}

/**
 * Returns a test for the addresses of the container's other interfaces, since rules name only the container. The pod is
 * entered on first use. If it is gone, any address but the `own` ones passes, unless those are unknown too.
 */
export function siblingTest(call: Call, own: () => Prefix[]): AddressTest {
  let hasLooked = false;
  let siblings: string[] | undefined;
  return (target) => {
    if (!hasLooked) siblings = siblingAddresses(call);
    hasLooked = true;
    const found = siblings;
    if (found !== undefined) return found.includes(target.text);
    const addresses = own();
    return addresses.length > 0 && !addresses.some(({ address }) => address.equals(target));
  };
}
