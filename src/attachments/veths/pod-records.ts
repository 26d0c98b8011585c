// The records that firewall and tuning keep of an attachment, for a DEL that is told nothing, and for healing. Each is
// one line of JSON in /run/flannelette/<kind>/<attachment's tag>. It lies in /run because it ends with the boot.
//
//   {"version":1,"boot":"dcef210b-…","hostNamespace":4026532438,"network":"podman","container":"3f1c…",
//   "interface":"eth0","veth":3,"settings":{…}}
//
// "hostNamespace" is an inode, and "veth" is the index of the pod's host veth, or 0 if it has none. A record is never
// changed, only replaced. While its removal is under way its name ends in ".closing", so that nobody restores from it.
// The veth's alias lists the kind too, so the DEL of any other pod need not look for a record.
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import { Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { UINT32_MAX } from "../../ip/digits.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { setAliasByIndex } from "../../netlink/route/link-requests.ts";
import { ALIAS_MAX, type Link, linkByIndex } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import type { OwnerFilter } from "../../rules/owner-filter.ts";
import { EACCES, EFBIG, ENODEV, errnoOf } from "../../sys/errno.ts";
import { isAbsence, listDirectory, overwrite, readBytesIfPresent, removeIfPresent, rename } from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { parseAlias, type VethAlias } from "./alias.ts";
import { isLiveVeth } from "./peer-addresses.ts";

const FORMAT_VERSION = 1;
const MAX_RECORD_BYTES = 8 * 1024 * 1024;
const CLOSING = ".closing";
/** Stands for the veth of a record from an earlier boot, on a host whose /run is a disk. */
const EARLIER_BOOT = -1;

function directoryOf(kind: string): string {
  return `/run/flannelette/${kind}`;
}

function pathOf(kind: string, owner: Attachment): string {
  return `${directoryOf(kind)}/${attachmentTag(owner)}`;
}

/** Returns undefined if the file is missing or too long. A rootless caller may see root's directory, but has no files in it. */
function readIfPossible(path: string): Buffer | undefined {
  try {
    return readBytesIfPresent(path, MAX_RECORD_BYTES);
  } catch (error) {
    if (errnoOf(error) === EACCES || errnoOf(error) === EFBIG) return undefined;
    throw error;
  }
}

export class PodRecord {
  readonly owner: Attachment;
  readonly vethIndex: number;
  readonly settings: Field;
  readonly isClosing: boolean;
  /** The record's path while it is not closing. */
  readonly #path: string;
  readonly #bytes: Buffer;

  constructor(path: string, bytes: Buffer, root: Field) {
    this.owner = {
      network: root.get("network").string(),
      containerId: root.get("container").string(),
      ifName: root.get("interface").string(),
    };
    this.vethIndex = root.get("boot").string() === bootId() ? root.get("veth").integer(0, UINT32_MAX) : EARLIER_BOOT;
    this.settings = root.get("settings");
    this.isClosing = path.endsWith(CLOSING);
    this.#path = path.endsWith(CLOSING) ? path.slice(0, -CLOSING.length) : path;
    this.#bytes = bytes;
  }

  /** Whether the pod is proven gone. Without a recorded veth there is no proof. */
  isPodGone(routes: Netlink): boolean {
    if (this.vethIndex <= 0) return this.vethIndex === EARLIER_BOOT;
    const veth = linkByIndex(routes, this.vethIndex);
    return veth === undefined || veth.kind !== "veth" || !isLiveVeth(routes, veth);
  }

  /** Whether the record is the active one, and has this text from `formatPodRecord`. */
  holds(text: string): boolean {
    return !this.isClosing && this.#bytes.equals(Buffer.from(text));
  }

  #isAt(path: string): boolean {
    return readIfPossible(path)?.equals(this.#bytes) === true;
  }

  /** Whether the record has been neither closed nor replaced since it was read. */
  isStillActive(): boolean {
    return !this.isClosing && this.#isAt(this.#path);
  }

  /** Marks the record as closing. Returns false, and leaves it, if a new ADD has replaced it since it was read. */
  close(): boolean {
    if (this.isClosing) return true;
    const closing = `${this.#path}${CLOSING}`;
    try {
      rename(this.#path, closing);
      if (this.#isAt(closing)) return true;
      rename(closing, this.#path);
      return false;
    } catch (error) {
      if (isAbsence(error)) return true;
      throw error;
    }
  }

  /** Removes the record, which must have been closed. */
  remove(): void {
    removeIfPresent(`${this.#path}${CLOSING}`);
  }
}

/** Returns undefined for a file that is damaged, from a later release, or of another host namespace that shares /run. */
function parseRecord(path: string, bytes: Buffer): PodRecord | undefined {
  const json = parseObjectIfWhole(bytes);
  if (json === undefined) return undefined;
  try {
    const root = new Field("", json);
    if (root.get("version").integer(0, UINT32_MAX) !== FORMAT_VERSION) return undefined;
    const record = new PodRecord(path, bytes, root);
    const isOwn = root.get("hostNamespace").integer(0, Number.MAX_SAFE_INTEGER) === ownNamespaceInode();
    return isOwn || record.vethIndex === EARLIER_BOOT ? record : undefined;
  } catch (error) {
    if (error instanceof CniError) return undefined;
    throw error;
  }
}

function readRecords(paths: readonly string[], removesUnusable: boolean): PodRecord[] {
  const records: PodRecord[] = [];
  for (const path of paths) {
    const bytes = readIfPossible(path);
    if (bytes === undefined) continue;
    const record = parseRecord(path, bytes);
    if (record !== undefined) records.push(record);
    else if (removesUnusable) removeIfPresent(path);
  }
  return records;
}

/** Returns the owner's record, unless it is closing. */
export function activePodRecord(kind: string, owner: Attachment): PodRecord | undefined {
  return readRecords([pathOf(kind, owner)], false).pop();
}

/** Returns the owner's records, for a call that replaces or removes them. It removes a file that a kill has left torn. */
export function takePodRecords(kind: string, owner: Attachment): PodRecord[] {
  const path = pathOf(kind, owner);
  return readRecords([`${path}${CLOSING}`, path], true);
}

export function listPodRecords(kind: string): PodRecord[] {
  const directory = directoryOf(kind);
  try {
    return readRecords(
      listDirectory(directory).map((name) => `${directory}/${name}`),
      false,
    );
  } catch (error) {
    if (errnoOf(error) === EACCES) return [];
    throw error;
  }
}

/** Returns the records that a teardown or GC removes. An owner whose recorded veth lives has been added again. */
export function selectPodRecords(kind: string, routes: Netlink, filter: OwnerFilter): PodRecord[] {
  if (filter.isAllBut) {
    const isSelected = filter.matcher(filter.network, (owner) => attachmentTag(owner));
    return listPodRecords(kind).filter(({ owner }) => isSelected(owner.network, attachmentTag(owner)));
  }
  const records = filter.owners.flatMap((owner) => takePodRecords(kind, owner));
  return records.filter((record) => record.vethIndex === 0 || record.isPodGone(routes));
}

/** Whether the pod behind one of our veths may have a record of this kind. It makes no system call for most pods. */
export function mayHavePodRecord(kind: string, owner: Attachment, alias: VethAlias): boolean {
  return alias.rules.includes(kind) && takePodRecords(kind, owner).length > 0;
}

/** `settings` is the text of a JSON object. */
export function formatPodRecord(owner: Attachment, vethIndex: number, settings: string): string {
  const heading = JSON.stringify({
    version: FORMAT_VERSION,
    boot: bootId(),
    hostNamespace: ownNamespaceInode(),
    network: owner.network,
    container: owner.containerId,
    interface: owner.ifName,
    veth: vethIndex,
  });
  return `${heading.slice(0, -1)},"settings":${settings}}\n`;
}

/** Adds the kind to the list in our alias, which is its second word. An alias that has no room stays as it is. */
export function listInAlias(routes: Netlink, veth: Link, kind: string): void {
  const parsed = parseAlias(veth.alias);
  if (parsed === undefined || parsed.rules.includes(kind)) return;
  const words = veth.alias.split(" ");
  const alias = [words[0] ?? "", [...parsed.rules, kind].join(","), ...words.slice(2)].join(" ");
  if (alias.length <= ALIAS_MAX)
    routes.changeUnless(ENODEV, `set the alias of ${veth.name}`, setAliasByIndex(veth.index, alias));
}

/** Writes a text from `formatPodRecord`. Any earlier record of the owner must have been closed. */
export function writePodRecord(
  kind: string,
  routes: Netlink,
  owner: Attachment,
  veth: Link | undefined,
  text: string,
): void {
  if (veth !== undefined) listInAlias(routes, veth, kind);
  overwrite(pathOf(kind, owner), text);
}
