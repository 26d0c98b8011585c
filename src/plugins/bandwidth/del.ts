// DEL and GC. They remove ifb devices only: the qdiscs and the filter of a veth go when the veth does.
import {
  deleteIfbs,
  findIfbsNamedFor,
  isIfbOf,
  removeIfbs,
  selectIfbs,
  unusedIfbs,
} from "../../attachments/shaping/ifb.ts";
import { hostEndOf, routeSocketIn } from "../../attachments/veths/pod-namespace.ts";
import type { Call } from "../../cni/call.ts";
import { validAttachments } from "../../cni/valid-attachments.ts";
import { deleteLinkPromptly } from "../../netlink/route/link-removal.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import { redirectsTo } from "../../netlink/route/redirect.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { allOwnersExcept } from "../../rules/owner-filter.ts";
import { openNamespaceIfPresent } from "../../sys/namespace.ts";

/** Whether upstream's ifb serves another of the container's interfaces. It has no alias, so the filters tell. */
function servesAnotherInterface(host: Netlink, call: Call, ifb: Link): boolean {
  const found = openNamespaceIfPresent(call.netns);
  // Without a namespace, all of the pod's interfaces are on their way out.
  if (found === undefined) return false;
  using namespace = found;
  using pod = routeSocketIn(namespace);
  const podEnd = linkByName(pod, call.attachment.ifName);
  const veth = podEnd === undefined ? undefined : hostEndOf(host, namespace, podEnd);
  if (veth !== undefined && redirectsTo(host, veth.index, ifb.index)) return false;
  return unusedIfbs(host, [ifb]).length === 0;
}

/** Deletes the pod's ifb. It reads no option, so that a config which ADD refused cannot keep a pod from ending. */
export function unshape(call: Call): string[] {
  using host = openNetlink(NETLINK_ROUTE);
  for (const ifb of findIfbsNamedFor(host, call.attachment)) {
    if (isIfbOf(ifb, call.attachment) ?? !servesAnotherInterface(host, call, ifb)) deleteLinkPromptly(host, ifb.index);
  }
  return [];
}

/** Deletes the network's ifbs that are not on the runtime's list, or without a list, those whose veth is gone. */
export function collectIfbs(call: Call): void {
  const valid = validAttachments(call.conf);
  using host = openNetlink(NETLINK_ROUTE);
  if (valid === undefined) removeIfbs(host, allOwnersExcept(call.conf.name, []));
  else deleteIfbs(host, selectIfbs(host, allOwnersExcept(call.conf.name, valid.list)));
}
