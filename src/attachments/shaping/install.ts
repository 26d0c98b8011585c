// Puts a pod's limits in place. Traffic to the pod waits in a token bucket on the host's veth. Traffic from the pod is
// redirected to an ifb device, and waits in a token bucket there. A direction that has no limit is left as it is.
import type { Attachment } from "../../cni/attachment.ts";
import { CniError, IO_FAILURE } from "../../cni/errors.ts";
import { warn } from "../../cni/messages.ts";
import { Undo } from "../../cni/undo.ts";
import type { BandwidthLimit, Limits } from "../../config/bandwidth.ts";
import { ETH_HLEN, TC_H_INGRESS, TC_H_ROOT } from "../../netlink/route/abi.ts";
import { deleteLinkPromptly } from "../../netlink/route/link-removal.ts";
import { newIfb, setAliasByName, setUp } from "../../netlink/route/link-requests.ts";
import { type Link, type NamedLink, requireLink } from "../../netlink/route/link.ts";
import { deleteQdisc, newIngressQdisc, newTokenBucket } from "../../netlink/route/qdisc.ts";
import { deleteRedirect, listRedirects, newRedirect, NO_TARGET, redirectsTo } from "../../netlink/route/redirect.ts";
import { KernelError, type Netlink } from "../../netlink/socket.ts";
import { ifbNameOf } from "../../rules/upstream-names.ts";
import { EEXIST, ENOENT, EOPNOTSUPP } from "../../sys/errno.ts";
import { findIfb, findIfbsNamedFor, formatIfbAlias, isIfbOf, spareIfbName, unusedIfbs } from "./ifb.ts";
import { bucketFor } from "./token-bucket.ts";

const MODULES = "the kernel needs sch_tbf, and for an egress limit also ifb, sch_ingress, cls_u32 and act_mirred";

function removeRootQdisc(host: Netlink, link: NamedLink): void {
  host.changeUnless(ENOENT, `delete the qdisc of ${link.name}`, deleteQdisc(link.index, TC_H_ROOT));
}

function installBucket(host: Netlink, link: Link, limit: BandwidthLimit): void {
  const frame = link.mtu + ETH_HLEN;
  if (limit.burst < frame) warn(`${limit.burstPath} is less than one packet, and has been raised to ${frame * 8} bits`);
  const operation = `create qdisc on ${link.name}`;
  const request = newTokenBucket(link.index, bucketFor(limit, link.mtu));
  if (host.changeUnless(EEXIST, operation, request)) return;
  removeRootQdisc(host, link);
  host.change(operation, request);
}

/** Picks upstream's name, unless another interface of the container has it or an earlier ADD has taken the spare one. */
function chooseIfbName(host: Netlink, owner: Attachment, veth: Link): string {
  const ifb = findIfbsNamedFor(host, owner).at(0);
  if (ifb === undefined) return ifbNameOf(owner.network, owner.containerId);
  const isReplaceable =
    isIfbOf(ifb, owner) === true || redirectsTo(host, veth.index, ifb.index) || unusedIfbs(host, [ifb]).length > 0;
  return isReplaceable ? ifb.name : spareIfbName(owner);
}

function createIfb(host: Netlink, owner: Attachment, name: string, veth: Link): Link {
  const operation = `create ifb device ${name}`;
  // The kernel ignores an alias at creation. In one datagram, no kill can come between the two.
  host.changeAll([
    { operation, request: newIfb(name, veth.mtu), ignoredErrno: 0 },
    { operation, request: setAliasByName(name, formatIfbAlias(owner, veth.index)), ignoredErrno: 0 },
  ]);
  return requireLink(host, name);
}

function removeDeadRedirects(host: Netlink, veth: Link): void {
  for (const redirect of listRedirects(host, veth.index)) {
    if (redirect.target === NO_TARGET)
      host.change(`delete a filter of ${veth.name}`, deleteRedirect(veth.index, redirect));
  }
}

function redirect(host: Netlink, veth: Link, ifb: Link, undo: Undo): void {
  if (host.changeUnless(EEXIST, `create ingress qdisc on ${veth.name}`, newIngressQdisc(veth.index))) {
    undo.add("pod", () => {
      host.change(`delete the ingress qdisc of ${veth.name}`, deleteQdisc(veth.index, TC_H_INGRESS));
    });
  } else {
    removeDeadRedirects(host, veth);
  }
  host.change(`add filter to ${veth.name}`, newRedirect(veth.index, ifb.index));
}

function shapeEgress(host: Netlink, owner: Attachment, veth: Link, limit: BandwidthLimit, undo: Undo): Link {
  const name = chooseIfbName(host, owner, veth);
  const earlier = findIfb(host, name);
  undo.add("pod", () => {
    const made = findIfb(host, name);
    if (made !== undefined) deleteLinkPromptly(host, made.index);
    removeDeadRedirects(host, veth);
  });
  if (earlier !== undefined) deleteLinkPromptly(host, earlier.index);
  const ifb = createIfb(host, owner, name, veth);
  // While the link is down, the kernel takes a qdisc without waiting for packets under way.
  installBucket(host, ifb, limit);
  host.change(`set ${name} up`, setUp(ifb.index));
  redirect(host, veth, ifb, undo);
  return ifb;
}

function shapeIngress(host: Netlink, veth: Link, limit: BandwidthLimit, undo: Undo): void {
  undo.add("pod", () => {
    removeRootQdisc(host, veth);
  });
  installBucket(host, veth, limit);
}

/** Applies the limits to a host veth, all or nothing. It can be repeated. Returns the ifb, if there is an egress limit. */
export function shapeVeth(host: Netlink, owner: Attachment, veth: Link, { ingress, egress }: Limits): Link | undefined {
  const undo = new Undo();
  try {
    const ifb = egress === undefined ? undefined : shapeEgress(host, owner, veth, egress, undo);
    if (ingress !== undefined) shapeIngress(host, veth, ingress, undo);
    return ifb;
  } catch (error) {
    undo.run();
    const lacksModule = error instanceof KernelError && (error.errno === ENOENT || error.errno === EOPNOTSUPP);
    if (lacksModule) throw new CniError(IO_FAILURE, error.message, MODULES);
    throw error;
  }
}
