// The ifb device on which bandwidth queues what a pod sends. It lives on the host, so it outlives the pod's namespace.
//
// It has upstream's name, which stands for a network and a container, but not for an interface. If another interface of
// the container has taken that name, it has a spare name, which stands for the attachment. Ours has an alias too:
//
//   flannelette-ifb/1 <index of the host veth> <network tag> <attachment tag> <network> <container id> <interface>
//
// The last three fields are for people, and are cut where the alias ends. Upstream's has no alias: only a filter on
// some veth shows whom it serves.
import { type Attachment, attachmentTag, escapeName, networkTag } from "../../cni/attachment.ts";
import { parseDecimal, UINT32_MAX } from "../../ip/digits.ts";
import { deleteLinksPromptly } from "../../netlink/route/link-removal.ts";
import { ALIAS_MAX, type Link, linkByIndex, linkByName, listLinksOfKind } from "../../netlink/route/link.ts";
import { listRedirects } from "../../netlink/route/redirect.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { OwnerFilter } from "../../rules/owner-filter.ts";
import { IFB_PREFIX, ifbNameOf } from "../../rules/upstream-names.ts";
import { EAGAIN, SystemError } from "../../sys/errno.ts";

const FORMAT = "flannelette-ifb/1";

interface IfbAlias {
  readonly vethIndex: number;
  readonly networkTag: string;
  readonly ownerTag: string;
}

export function formatIfbAlias(owner: Attachment, vethIndex: number): string {
  const tags = `${networkTag(owner.network)} ${attachmentTag(owner)}`;
  const names = `${owner.network} ${owner.containerId} ${escapeName(owner.ifName)}`;
  return `${FORMAT} ${vethIndex} ${tags} ${names}`.slice(0, ALIAS_MAX);
}

function parseIfbAlias(ifb: Link): IfbAlias | undefined {
  const words = ifb.alias.split(" ");
  const vethIndex = parseDecimal(words[1] ?? "");
  if (words[0] !== FORMAT || vethIndex <= 0 || vethIndex > UINT32_MAX) return undefined;
  return { vethIndex, networkTag: words[2] ?? "", ownerTag: words[3] ?? "" };
}

/** Whether the ifb is the owner's, or undefined if it has no alias to say so. */
export function isIfbOf(ifb: Link, owner: Attachment): boolean | undefined {
  const alias = parseIfbAlias(ifb);
  return alias === undefined ? undefined : alias.ownerTag === attachmentTag(owner);
}

export function findIfb(host: Netlink, name: string): Link | undefined {
  const link = linkByName(host, name);
  return link?.kind === "ifb" ? link : undefined;
}

/** Returns the spare name. Its `i` is no hexadecimal digit, so it is never one of upstream's names. */
export function spareIfbName(owner: Attachment): string {
  return `${IFB_PREFIX}i${attachmentTag(owner)}`;
}

/** Returns both names, the spare one first: that is surely the owner's, while the other may serve any interface. */
function ifbNamesFor(owner: Attachment): string[] {
  return [spareIfbName(owner), ifbNameOf(owner.network, owner.containerId)];
}

export function findIfbsNamedFor(host: Netlink, owner: Attachment): Link[] {
  const ifbs: Link[] = [];
  for (const name of ifbNamesFor(owner)) {
    const ifb = findIfb(host, name);
    if (ifb !== undefined) ifbs.push(ifb);
  }
  return ifbs;
}

/** Looks quickly for an ifb, for the usual DEL. Runtimes add eth0 first, so eth0 needs only upstream's name. */
export function mayHaveIfb(host: Netlink, owner: Attachment): boolean {
  if (owner.ifName !== "eth0") return findIfbsNamedFor(host, owner).length > 0;
  return findIfb(host, ifbNameOf(owner.network, owner.containerId)) !== undefined;
}

function listIfbs(host: Netlink): Link[] {
  return listLinksOfKind(host, "ifb").links.filter((link) => link.name.startsWith(IFB_PREFIX));
}

/** Returns the indexes of the links that veths redirect to. It costs a request for each pod. */
function redirectTargets(host: Netlink): Set<number> {
  const veths = listLinksOfKind(host, "veth");
  if (!veths.isConsistent) throw new SystemError("list links", EAGAIN, "they kept changing");
  const targets = new Set<number>();
  for (const veth of veths.links) {
    for (const redirect of listRedirects(host, veth.index)) targets.add(redirect.target);
  }
  return targets;
}

/** Returns the ifbs that no veth needs any more. Without its ifb, a pod could send nothing. */
export function unusedIfbs(host: Netlink, ifbs: readonly Link[]): Link[] {
  const targets = ifbs.some((ifb) => parseIfbAlias(ifb) === undefined) ? redirectTargets(host) : new Set<number>();
  return ifbs.filter((ifb) => {
    const alias = parseIfbAlias(ifb);
    return alias === undefined ? !targets.has(ifb.index) : linkByIndex(host, alias.vethIndex) === undefined;
  });
}

/** Lists the unused ifbs of every network, for a report. One that upstream is just making is among them. */
export function listUnusedIfbs(host: Netlink): Link[] {
  return unusedIfbs(host, listIfbs(host));
}

/** Returns the ifbs that a filter selects. Upstream's are found only by name, so an "all but" filter selects none. */
export function selectIfbs(host: Netlink, filter: OwnerFilter): Link[] {
  if (filter.isAllBut) {
    const isSelected = filter.matcher(networkTag(filter.network), (owner) => attachmentTag(owner));
    return listIfbs(host).filter((ifb) => {
      const alias = parseIfbAlias(ifb);
      return alias !== undefined && isSelected(alias.networkTag, alias.ownerTag);
    });
  }
  const sole = filter.owners.length === 1 ? filter.owners[0] : undefined;
  if (sole !== undefined) return findIfbsNamedFor(host, sole);
  const ifbs = listIfbs(host);
  if (ifbs.length === 0) return [];
  const names = new Set<string>(filter.owners.flatMap((owner) => ifbNamesFor(owner)));
  return ifbs.filter((ifb) => names.has(ifb.name));
}

export function deleteIfbs(host: Netlink, ifbs: readonly Link[]): void {
  const indexes = ifbs.map((ifb) => ifb.index);
  deleteLinksPromptly(host, indexes);
}

/** Deletes the owners' ifbs once their veths are gone. An ifb that still has a veth serves another interface. */
export function removeIfbs(host: Netlink, filter: OwnerFilter): void {
  deleteIfbs(host, unusedIfbs(host, selectIfbs(host, filter)));
}
