// Attachments, and the rules for the names in them.
import { parseHex } from "../ip/digits.ts";
import { sha256 } from "../sys/digest.ts";
import { NAME_MAX } from "../sys/files.ts";
import { decodeText } from "../sys/outside-text.ts";

/** An attachment is one interface of one container on one network. It owns a veth, leases and rules. */
export interface Attachment {
  readonly network: string;
  readonly containerId: string;
  /** The name is empty if it is not known, as in the oldest lease files. */
  readonly ifName: string;
}

export const IFNAME_MAX = 15;

/** Returns a key that is unique within a network. Neither part can hold a colon. */
export function attachmentKey(attachment: Attachment): string {
  return `${attachment.containerId}:${attachment.ifName}`;
}

export function sameAttachment(a: Attachment, b: Attachment): boolean {
  return a.containerId === b.containerId && a.ifName === b.ifName && a.network === b.network;
}

/** Returns ten hex digits that stand for an attachment in the kernel, where names must be short. */
export function attachmentTag(attachment: Attachment): string {
  return sha256(`${attachment.network}:${attachmentKey(attachment)}`).toString("hex", 0, 5);
}

export function networkTag(network: string): string {
  return sha256(network).toString("hex", 0, 5);
}

export function distinctAttachments(attachments: readonly Attachment[]): Attachment[] {
  const seen = new Set<string>();
  return attachments.filter((attachment) => {
    const key = attachmentKey(attachment);
    const isNew = !seen.has(key);
    seen.add(key);
    return isNew;
  });
}

/** Returns the name, or its hash if it is too long for a file: container ids have no limit. */
export function asFileName(name: string): string {
  return Buffer.byteLength(name) <= NAME_MAX ? name : `_${sha256(name).toString("hex")}`;
}

function isAlphanumeric(code: number): boolean {
  return (code >= 0x30 && code <= 0x39) || (code >= 0x41 && code <= 0x5a) || (code >= 0x61 && code <= 0x7a);
}

function isPlain(code: number): boolean {
  return isAlphanumeric(code) || code === 0x5f || code === 0x2e || code === 0x2d;
}

/** Tests the rule for container ids and network names, which makes them safe as file names. */
export function isIdentifier(text: string): boolean {
  const bytes = Buffer.from(text);
  for (const byte of bytes) {
    if (!isPlain(byte)) return false;
  }
  return bytes.length > 0 && isAlphanumeric(bytes.readUInt8(0));
}

const WHITESPACE =
  " \t\n\v\f\r\u0085\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009\u200a\u2028\u2029\u202f\u205f\u3000";

/** Returns why the kernel would refuse this name for an interface, or "" if it would not. */
export function interfaceNameProblem(name: string): string {
  if (name === "") return "interface name is empty";
  if (Buffer.byteLength(name) > IFNAME_MAX) return "interface name is too long";
  if (name === "." || name === "..") return "interface name is . or ..";
  for (const character of name) {
    if (character === "/" || character === ":" || WHITESPACE.includes(character)) {
      return "interface name contains / or : or whitespace characters";
    }
  }
  // The kernel takes a name with % for a template, and would fill in a number.
  return name.includes("%") ? "interface name contains %" : "";
}

/** Percent-encodes all but letters, digits and `_.-`, so that a name cannot break out of an alias or a comment. */
export function escapeName(name: string): string {
  const bytes = Buffer.from(name);
  let escaped = "";
  for (let i = 0; i < bytes.length; i++) {
    const byte = bytes.readUInt8(i);
    escaped += isPlain(byte) ? String.fromCharCode(byte) : `%${bytes.toString("hex", i, i + 1)}`;
  }
  return escaped;
}

export function unescapeName(escaped: string): string {
  const pieces = escaped.split("%").map((piece, position) => {
    const byte = position === 0 ? -1 : parseHex(piece.slice(0, 2));
    return byte < 0 ? Buffer.from(piece) : Buffer.concat([Buffer.from([byte]), Buffer.from(piece.slice(2))]);
  });
  return decodeText(Buffer.concat(pieces));
}

/** This directory holds our files beside upstream's, whose names never begin with a dot. */
export const OWN_DIRECTORY = ".flannelette";
