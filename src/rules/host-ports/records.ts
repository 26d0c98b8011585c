// The record of an attachment's host ports, from which they are restored after a flush. It is one line of JSON in
// /run/flannelette/portmap/<attachment's tag>. It lies in /run because it ends with the boot, as the rules do.
//
//   {"version":2,"boot":"dcef210b-…","hostNamespace":4026532438,"network":"cbr0","container":"3f1c…","interface":"eth0",
//   "veth":3,"addresses":["10.244.1.2/24"],"masquerade":"local","markBit":13,"markChain":"","backend":"automatic",
//   "conditionsV4":[],"conditionsV6":[],"addedAt":1798178333396,"closing":false,"mappings":"tcp 8080 80 * 1"}
//
// "hostNamespace" is an inode, "veth" a link index or 0, and "addedAt" is in milliseconds. "mappings" are separated by
// commas, and each is protocol, host port, container port, hostIP or "*", and the number of consecutive ports. Version
// 1 has a JSON list of mappings without that number, and "namesBackend":true for "backend":"nftables".
//
// A record may be missing: /run may be full, and another runtime on the host may have a /run of its own. It is written
// in place without a lock, so a reader ignores what follows the first line, and treats a torn line as unreadable.
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import { Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import type { PortOptions } from "../../config/firewall-options.ts";
import { foldRuns, type PortMapping } from "../../config/port-mapping.ts";
import { parseAddress } from "../../ip/address.ts";
import { parseDecimal, UINT32_MAX } from "../../ip/digits.ts";
import { isPort, parseProtocol, protocolName } from "../../ip/protocol.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { EACCES, EFBIG, errnoOf } from "../../sys/errno.ts";
import { type File, openFile, openIfPresent } from "../../sys/file.ts";
import {
  createExclusively,
  isAbsence,
  listDirectory,
  overwrite,
  readBytesIfPresent,
  removeIfPresent,
  rename,
  statusIfPresent,
} from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { decodeText } from "../../sys/outside-text.ts";
import type { Publication } from "./publication.ts";

export const HOST_PORT_DIRECTORY = "/run/flannelette/portmap";

const FORMAT_VERSION = 2;
const MAX_RECORD_BYTES = 8 * 1024 * 1024;

export interface HostPortRecord {
  readonly publication: Publication;
  /** When the ports were added. A restore follows this order, so that each port goes to the pod that had it. */
  readonly addedAt: number;
  /** Whether a DEL has begun, so that the ports must not be restored. */
  readonly isClosing: boolean;
}

/** Returns `nothing` if `read` is denied. A rootless caller may see root's directory, but has no files in it. */
function ignoringEacces<T>(nothing: T, read: () => T): T {
  try {
    return read();
  } catch (error) {
    if (errnoOf(error) === EACCES) return nothing;
    throw error;
  }
}

function pathOf(tag: string): string {
  return `${HOST_PORT_DIRECTORY}/${tag}`;
}

function formatMapping({ protocol, hostIP, hostPort, containerPort, count }: PortMapping): string {
  return `${protocolName(protocol)} ${hostPort} ${containerPort} ${hostIP?.text ?? "*"} ${count}`;
}

function parseMapping(text: string, field: Field): PortMapping {
  const words = text.split(" ");
  const protocol = parseProtocol(words[0] ?? "");
  const hostPort = parseDecimal(words[1] ?? "");
  const containerPort = parseDecimal(words[2] ?? "");
  const hostIP = parseAddress(words[3] ?? "");
  const count = parseDecimal(words[4] ?? "1");
  const fits = (first: number): boolean => isPort(first) && count > 0 && isPort(first + count - 1);
  if (protocol === undefined || !fits(hostPort) || !fits(containerPort) || (hostIP === undefined && words[3] !== "*")) {
    throw field.invalid("damaged record", "it is no mapping");
  }
  return { protocol, hostIP, hostPort, containerPort, count };
}

function formatRecord({ publication, addedAt, isClosing }: HostPortRecord): string {
  const { owner, options } = publication;
  return JSON.stringify({
    version: FORMAT_VERSION,
    boot: bootId(),
    hostNamespace: ownNamespaceInode(),
    network: owner.network,
    container: owner.containerId,
    interface: owner.ifName,
    veth: publication.vethIndex,
    addresses: publication.addresses.map((address) => address.text),
    masquerade: options.masquerade,
    markBit: options.markBit,
    markChain: options.markChain,
    backend: options.backend,
    conditionsV4: options.conditionsV4,
    conditionsV6: options.conditionsV6,
    addedAt,
    closing: isClosing,
    mappings: publication.mappings.map((mapping) => formatMapping(mapping)).join(","),
  });
}

/** Writes a record, and writes it again if `removeRecordUnlessReplaced` removed the file meanwhile. */
export function writeHostPortRecord(record: HostPortRecord): void {
  const path = pathOf(attachmentTag(record.publication.owner));
  const text = `${formatRecord(record)}\n`;
  if (!overwrite(path, text)) overwrite(path, text);
}

export function samePublication(a: Publication, b: Publication): boolean {
  const textOf = (publication: Publication): string => formatRecord({ publication, addedAt: 0, isClosing: false });
  return textOf(a) === textOf(b);
}

function decodeOptions(root: Field): PortOptions {
  const masquerade = root.get("masquerade").string();
  const backend = root.get("namesBackend").boolean() ? "nftables" : root.get("backend").string();
  return {
    masquerade: masquerade === "none" ? "none" : masquerade === "all" ? "all" : "local",
    markBit: root.get("markBit").integer(0, 31),
    markChain: root.get("markChain").string(),
    backend: backend === "nftables" ? "nftables" : backend === "iptables" ? "iptables" : "automatic",
    conditionsV4: root.get("conditionsV4").strings(),
    conditionsV6: root.get("conditionsV6").strings(),
  };
}

function decodeMappings(field: Field): PortMapping[] {
  const isList = field.value.kind === "list";
  const mappings = (isList ? field.strings() : field.string().split(",")).map((text) => parseMapping(text, field));
  return isList ? foldRuns(mappings) : mappings;
}

function decode(root: Field): HostPortRecord {
  const addresses = root.get("addresses").items();
  const publication: Publication = {
    owner: {
      network: root.get("network").string(),
      containerId: root.get("container").string(),
      ifName: root.get("interface").string(),
    },
    addresses: addresses.map((item) => item.prefix()),
    vethIndex: root.get("veth").integer(0, UINT32_MAX),
    options: decodeOptions(root),
    mappings: decodeMappings(root.get("mappings")),
  };
  const addedAt = root.get("addedAt").integer(0, Number.MAX_SAFE_INTEGER);
  return { publication, addedAt, isClosing: root.get("closing").boolean() };
}

/**
 * An "unreadable" file is damaged, or from a later release. An "expired" one is from an earlier boot, on a host whose
 * /run is a disk. A "foreign" one belongs to another host namespace that shares this /run.
 */
type RecordState = "current" | "unreadable" | "expired" | "foreign";

export interface RecordFile {
  readonly tag: string;
  readonly state: RecordState;
  /** The record, if the state is "current". */
  readonly record: HostPortRecord | undefined;
}

function stateOf(root: Field): RecordState {
  const version = root.get("version").integer(1, UINT32_MAX);
  if (version === 0 || version > FORMAT_VERSION) return "unreadable";
  if (root.get("boot").string() !== bootId()) return "expired";
  return root.get("hostNamespace").integer(0, Number.MAX_SAFE_INTEGER) === ownNamespaceInode() ? "current" : "foreign";
}

function unreadable(tag: string): RecordFile {
  return { tag, state: "unreadable", record: undefined };
}

/** Parses a record file. Returns undefined for a foreign one. */
export function parseRecordFile(tag: string, bytes: Buffer): RecordFile | undefined {
  try {
    // A kill between a write and its truncation leaves the end of an older line.
    const json = parseObjectIfWhole(bytes.subarray(0, bytes.indexOf(0x0a) + 1));
    if (json === undefined) return unreadable(tag);
    const root = new Field("", json);
    const state = stateOf(root);
    if (state === "foreign") return undefined;
    if (state !== "current") return { tag, state, record: undefined };
    const record = decode(root);
    return attachmentTag(record.publication.owner) === tag ? { tag, state, record } : unreadable(tag);
  } catch (error) {
    if (error instanceof CniError) return unreadable(tag);
    throw error;
  }
}

/** Returns undefined if the file is missing, foreign, or closed to this caller. */
export function readRecordFile(tag: string): RecordFile | undefined {
  try {
    const bytes = readBytesIfPresent(pathOf(tag), MAX_RECORD_BYTES);
    return bytes === undefined ? undefined : parseRecordFile(tag, bytes);
  } catch (error) {
    if (errnoOf(error) === EFBIG) return unreadable(tag);
    if (errnoOf(error) === EACCES) return undefined;
    throw error;
  }
}

/** Returns the owner's record, unless its DEL has begun. */
export function activeRecordOf(owner: Attachment): HostPortRecord | undefined {
  const record = readRecordFile(attachmentTag(owner))?.record;
  return record === undefined || record.isClosing ? undefined : record;
}

export function hasRecordFile(tag: string): boolean {
  return ignoringEacces(false, () => statusIfPresent(pathOf(tag)) !== undefined);
}

export function removeRecordFile(tag: string): void {
  removeIfPresent(pathOf(tag));
}

/** Returns the file's bytes, or none if it is too long to be a record. */
function contentOf(file: File): Buffer {
  return file.status().size > MAX_RECORD_BYTES ? Buffer.alloc(0) : file.readAll(MAX_RECORD_BYTES);
}

/** Whether the bytes are the record of an ADD that came after `judged` was read. */
function isReplacement(tag: string, bytes: Buffer, judged: HostPortRecord | undefined): boolean {
  const record = parseRecordFile(tag, bytes)?.record;
  if (record === undefined || record.isClosing) return false;
  return judged === undefined || judged.isClosing || !samePublication(judged.publication, record.publication);
}

/**
 * Removes the file, and returns what it held at that instant. It is renamed first, so that no ADD opens it afterwards.
 */
function removeAndRead(tag: string): Buffer {
  const aside = `${HOST_PORT_DIRECTORY}/.removed`;
  try {
    rename(pathOf(tag), aside);
    using file = openFile(aside, "read");
    removeIfPresent(aside);
    return contentOf(file);
  } catch (error) {
    if (isAbsence(error)) return Buffer.alloc(0);
    throw error;
  }
}

/**
 * Removes a record file, unless a new ADD has written it since the caller read `judged` from it. A dead pod may be
 * added again at any instant, so a removed record that turns out to be new is put back.
 */
export function removeRecordUnlessReplaced(tag: string, judged: HostPortRecord | undefined): void {
  const opened = openIfPresent(pathOf(tag), "read");
  if (opened === undefined) return;
  using file = opened;
  const bytes = contentOf(file);
  // A runtime sends no ADD while the pod's own DEL runs. This test is much quicker than parsing the record.
  if (decodeText(bytes.subarray(0, bytes.indexOf(0x0a) + 1)).includes('"closing":true')) removeRecordFile(tag);
  else if (!isReplacement(tag, bytes, judged)) {
    const taken = removeAndRead(tag);
    if (isReplacement(tag, taken, judged)) createExclusively(pathOf(tag), taken);
  }
}

/** Lists the record files, apart from foreign ones. */
export function listRecordFiles(): RecordFile[] {
  const files: RecordFile[] = [];
  for (const name of ignoringEacces<string[]>([], () => listDirectory(HOST_PORT_DIRECTORY))) {
    const file = name.startsWith(".") ? undefined : readRecordFile(name);
    if (file !== undefined) files.push(file);
  }
  return files;
}

/** Lists the current records, oldest first, apart from any whose DEL has begun. */
export function listHostPortRecords(): HostPortRecord[] {
  const records: HostPortRecord[] = [];
  for (const { record } of listRecordFiles()) {
    if (record !== undefined && !record.isClosing) records.push(record);
  }
  return records.sort((a, b) => a.addedAt - b.addedAt);
}
