// Names and recognises our host veths, without any file. A veth's MAC is fe followed by the owner's tag, and its name
// is a hash of that MAC. So DEL can find it by name, and anyone can tell that we made it, from the moment it exists.
// Names and MACs carry no version, so their derivation must never change.
import { type Attachment, attachmentTag, sameAttachment } from "../../cni/attachment.ts";
import { formatMac } from "../../ip/mac.ts";
import { type Link, linkByName } from "../../netlink/route/link.ts";
import { type Netlink, NETLINK_ROUTE, openNetlink } from "../../netlink/socket.ts";
import { hash32 } from "../../sys/digest.ts";
import { parseAlias } from "./alias.ts";

/** An owner has this many veth names to try, since a hash of 32 bits may collide. */
export const MAX_NAME_ATTEMPTS = 3;

/** Derives the veth's MAC. The first byte is high, since a bridge without a MAC adopts its lowest port's. */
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
  for (let attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
    if (name === vethName(mac, attempt)) return true;
  }
  return false;
}

/** Whether we made the veth. The alias shows that even after someone has changed the name or the MAC. */
export function isOurVeth(link: Link): boolean {
  return link.kind === "veth" && (parseAlias(link.alias) !== undefined || isVethName(link.name, link.mac));
}

/** Whether the link is the owner's veth. `mac` is `vethMac(owner)`, which callers have at hand. */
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
  for (let attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
    const link = linkByName(host, vethName(mac, attempt));
    if (link !== undefined && isVethOf(link, owner, mac)) return link;
  }
  return undefined;
}

/**
 * Finds the veth of an ADD that came after the owner's earlier veth was deleted. An ADD takes the first of its names
 * that is free, so the search ends at a free name.
 */
export function findNewVethOf(host: Netlink, owner: Attachment): Link | undefined {
  const mac = vethMac(owner);
  for (let attempt = 0; attempt < MAX_NAME_ATTEMPTS; attempt++) {
    const link = linkByName(host, vethName(mac, attempt));
    if (link === undefined || isVethOf(link, owner, mac)) return link;
  }
  return undefined;
}

/** Whether `findNewVethOf` finds a veth, for a caller that has no socket. */
export function hasNewVeth(owner: Attachment): boolean {
  using socket = openNetlink(NETLINK_ROUTE);
  return findNewVethOf(socket, owner) !== undefined;
}
