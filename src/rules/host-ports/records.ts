// The record of an attachment's host ports, from which they are restored after a flush. It is one line of JSON, in a file
// that is named by the attachment's tag. It lies in /run because it ends with the boot, as the rules do.
//
//   {"version":2,"boot":"dcef210b-…","hostNamespace":4026532438,"network":"cbr0","container":"3f1c…","interface":"eth0",
//    "veth":3,"addresses":["10.244.1.2/24"],"masquerade":"local","markBit":13,"markChain":"","backend":"automatic",
//    "conditionsV4":[],"conditionsV6":[],"addedAt":1798178333396,"closing":false,"mappings":"tcp 8080 80 * 1"}
//
// Mappings stand between commas, and each is protocol, host port, container port, hostIP and the number of ports in the
// run. Version 1 has a list of mappings without that number, and `namesBackend` for "backend":"nftables".
//
// Nothing depends on a record: /run may be full, and another runtime on the host may have a /run of its own. No lock guards
// one either, so a reader may find it torn, and then takes it for unreadable.
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import { Field, UINT32_MAX } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { parseAddress } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import { isPort, parseProtocol, protocolName } from "../../ip/protocol.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { EACCES, EFBIG, errnoOf } from "../../sys/errno.ts";
import {
  listDirectory,
  overwrite,
  readBytesIfPresent,
  readTextIfPresent,
  removeIfPresent,
  statusIfPresent,
} from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { foldRuns, type PortMapping } from "./mapping.ts";
import type { PortOptions, Publication } from "./publication.ts";

export const HOST_PORT_DIRECTORY = "/run/flannelette/portmap";

const FORMAT_VERSION = 2;
const SIZE_LIMIT = 8 * 1024 * 1024;

export interface HostPortRecord {
  readonly publication: Publication;
  /** After a flush, pods get their ports back in this order, so that each port goes to the pod that had it. */
  readonly addedAt: number;
  /** A DEL has begun, so these ports are not to be restored. */
  readonly isClosing: boolean;
}

/** A rootless caller may see root's directory. It cannot enter it, and so has no files in it. */
export function ignoringEacces<T>(nothing: T, read: () => T): T {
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

export function writeHostPortRecord({ publication, addedAt, isClosing }: HostPortRecord): void {
  const { owner, options } = publication;
  const line = JSON.stringify({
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
  overwrite(pathOf(attachmentTag(owner)), `${line}\n`);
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
  const publication: Publication = {
    owner: {
      network: root.get("network").string(),
      containerId: root.get("container").string(),
      ifName: root.get("interface").string(),
    },
    addresses: root
      .get("addresses")
      .items()
      .map((item) => item.prefix()),
    vethIndex: root.get("veth").integer(0, UINT32_MAX),
    options: decodeOptions(root),
    mappings: decodeMappings(root.get("mappings")),
  };
  const addedAt = root.get("addedAt").integer(0, Number.MAX_SAFE_INTEGER);
  return { publication, addedAt, isClosing: root.get("closing").boolean() };
}

/**
 * An "unreadable" file is damaged, or of a later release. An "expired" one is of an earlier boot, where /run is a disk.
 * A "foreign" one describes the rules of another host namespace that shares this /run.
 */
type RecordState = "current" | "unreadable" | "expired" | "foreign";

/** A file in the directory of records. */
export interface RecordFile {
  readonly tag: string;
  readonly state: RecordState;
  /** Only a current file has one. */
  readonly record: HostPortRecord | undefined;
}

function stateOf(root: Field): RecordState {
  const version = root.get("version").integer(1, UINT32_MAX);
  if (version === 0 || version > FORMAT_VERSION) return "unreadable";
  if (root.get("boot").string() !== bootId()) return "expired";
  return root.get("hostNamespace").integer(0, Number.MAX_SAFE_INTEGER) === ownNamespaceInode() ? "current" : "foreign";
}

/** Undefined if there is no such file, or only a foreign one. */
export function readRecordFile(tag: string): RecordFile | undefined {
  const unreadable: RecordFile = { tag, state: "unreadable", record: undefined };
  try {
    const bytes = readBytesIfPresent(pathOf(tag), SIZE_LIMIT);
    if (bytes === undefined) return undefined;
    // A kill between a write and its truncation leaves the end of an older line.
    const json = parseObjectIfWhole(bytes.subarray(0, bytes.indexOf(0x0a) + 1));
    if (json === undefined) return unreadable;
    const root = new Field("", json);
    const state = stateOf(root);
    if (state === "foreign") return undefined;
    if (state !== "current") return { tag, state, record: undefined };
    const record = decode(root);
    return attachmentTag(record.publication.owner) === tag ? { tag, state, record } : unreadable;
  } catch (error) {
    if (error instanceof CniError || errnoOf(error) === EFBIG) return unreadable;
    if (errnoOf(error) === EACCES) return undefined;
    throw error;
  }
}

/** The owner's record, unless its DEL has begun. */
export function openRecordOf(owner: Attachment): HostPortRecord | undefined {
  const record = readRecordFile(attachmentTag(owner))?.record;
  return record === undefined || record.isClosing ? undefined : record;
}

export function hasRecordFile(tag: string): boolean {
  return ignoringEacces(false, () => statusIfPresent(pathOf(tag)) !== undefined);
}

export function removeRecordFile(tag: string): void {
  removeIfPresent(pathOf(tag));
}

/** Removes a record that a DEL has closed, or found unreadable. A new ADD may have written an open one meanwhile, which stays. */
export function removeClosedRecord(tag: string): void {
  const isClosed = (): boolean => readTextIfPresent(pathOf(tag), SIZE_LIMIT)?.includes('"closing":true') === true;
  if ((statusIfPresent(pathOf(tag))?.size ?? 0) > SIZE_LIMIT || isClosed() || readRecordFile(tag)?.record === undefined)
    removeRecordFile(tag);
}

/** The files of this host namespace. */
export function listRecordFiles(): RecordFile[] {
  const files: RecordFile[] = [];
  for (const name of ignoringEacces<string[]>([], () => listDirectory(HOST_PORT_DIRECTORY))) {
    const file = name.startsWith(".") ? undefined : readRecordFile(name);
    if (file !== undefined) files.push(file);
  }
  return files;
}

/** The records that can be read, oldest first, apart from any whose DEL has begun. */
export function listHostPortRecords(): HostPortRecord[] {
  const records: HostPortRecord[] = [];
  for (const { record } of listRecordFiles()) {
    if (record !== undefined && !record.isClosing) records.push(record);
  }
  return records.sort((a, b) => a.addedAt - b.addedAt);
}
