// How a host veth is known for ours with no file to say so. Its MAC is fe and the owner's tag, and its name is a hash
// of that MAC. So DEL can find it by name, and anyone can tell that we made it, from the moment that it exists.
import { type Attachment, attachmentTag, sameAttachment } from "../../cni/attachment.ts";
import { formatMac } from "../../ip/mac.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { hash32 } from "../../sys/digest.ts";
import { parseAlias } from "./alias.ts";

/** A name has 32 bits, so it may be taken. The next is then tried. */
export const NAME_ATTEMPTS = 3;

/** The high first byte also keeps a bridge with no MAC of its own from preferring a pod's. */
export function vethMac(owner: Attachment): string {
  return formatMac(Buffer.from(`fe${attachmentTag(owner)}`, "hex"));
}

export function tagOfVeth(link: Link): string {
  return link.mac.split(":").slice(1).join("");
}

export function vethName(mac: string, attempt: number): string {
  const bytes = Buffer.alloc(4);
  bytes.writeUInt32BE(hash32(Buffer.from(mac), attempt), 0);
  return `veth${bytes.toString("hex")}`;
}

export function isVethName(name: string, mac: string): boolean {
  for (let attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
    if (name === vethName(mac, attempt)) return true;
  }
  return false;
}

/** The alias still tells after someone has changed the name or the MAC. */
export function isOurVeth(link: Link): boolean {
  return link.kind === "veth" && (parseAlias(link.alias) !== undefined || isVethName(link.name, link.mac));
}

/** `mac` is `vethMac(owner)`, which callers have at hand. */
export function isVethOf(link: Link, owner: Attachment, mac: string): boolean {
  if (link.kind !== "veth") return false;
  const alias = parseAlias(link.alias);
  const named = alias?.owner;
  if (named !== undefined) return sameAttachment(named, owner);
  // The alias was too long to name the owner, so the MAC tells. If someone has changed the MAC, the name still does.
  // Names can collide, so the name counts only if we made the link and its present MAC does not explain that name.
  const hasOtherMac = alias !== undefined && isVethName(link.name, mac) && !isVethName(link.name, link.mac);
  return link.mac === mac || hasOtherMac;
}

export function findVethOf(host: Netlink, owner: Attachment): Link | undefined {
  const mac = vethMac(owner);
  for (let attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
    const link = linkByName(host, vethName(mac, attempt));
    if (link !== undefined && isVethOf(link, owner, mac)) return link;
  }
  return undefined;
}

/**
 * The veth of an ADD that has come after the owner's earlier veth was deleted. An ADD takes the first of its names that
 * is free, so one look-up usually tells.
 */
export function findNewVethOf(host: Netlink, owner: Attachment): Link | undefined {
  const mac = vethMac(owner);
  for (let attempt = 0; attempt < NAME_ATTEMPTS; attempt++) {
    const link = linkByName(host, vethName(mac, attempt));
    if (link === undefined || isVethOf(link, owner, mac)) return link;
  }
  return undefined;
}

/** The same question, for a caller that has no socket. */
export function hasNewVeth(owner: Attachment): boolean {
  using socket = openNetlink(NETLINK_ROUTE);
  return findNewVethOf(socket, owner) !== undefined;
}
