// Opens the pod's network namespace, and follows a veth from there to the host.
import { CniError, INVALID_NETNS } from "../../cni/errors.ts";
import { quoted } from "../../cni/messages.ts";
import { type Link, linkByIndex, namespaceId } from "../../netlink/route/link.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { EINVAL, EOPNOTSUPP, errnoOf, messageOf } from "../../sys/errno.ts";
import { isAbsence } from "../../sys/files.ts";
import { isOwnNamespace, type Namespace, openNamespace } from "../../sys/namespace.ts";

export function openPodNamespace(path: string): Namespace {
  try {
    return openNamespace(path);
  } catch (error) {
    let cause = messageOf(error);
    if (isAbsence(error)) cause = `failed to Statfs ${quoted(path)}: no such file or directory`;
    if (errnoOf(error) === EINVAL) cause = `unknown FS magic on ${quoted(path)}: not a network namespace`;
    const remedy = "CNI_NETNS must be the pod's network namespace: its sandbox may have ended";
    throw new CniError(INVALID_NETNS, `failed to open netns ${quoted(path)}: ${cause}`, remedy);
  }
}

export function routeSocketIn(namespace: Namespace): Netlink {
  return namespace.enter(() => openNetlink(NETLINK_ROUTE));
}

function leadsInto(host: Netlink, veth: Link, namespace: Namespace): boolean {
  if (veth.peerNamespace === undefined) return isOwnNamespace(namespace.file.path);
  try {
    return veth.peerNamespace === namespaceId(host, namespace.file.fd);
  } catch (error) {
    // qemu-user lacks this request, so the caller's comparison of the two indexes must do.
    if (errnoOf(error) === EOPNOTSUPP) return true;
    throw error;
  }
}

/** Finds the host's end of a pod's veth. An index means nothing outside its namespace, so both ends are compared. */
export function hostEndOf(host: Netlink, namespace: Namespace, podEnd: Link): Link | undefined {
  const link = podEnd.kind === "veth" ? linkByIndex(host, podEnd.peerIndex) : undefined;
  if (link === undefined || link.kind !== "veth" || link.peerIndex !== podEnd.index) return undefined;
  return leadsInto(host, link, namespace) ? link : undefined;
}
