// The record of an attachment's host ports: one line of JSON, in a file that is named by the attachment's tag. It is
// written before the first element and removed after the last, and it is what ports are restored from. It lies in /run
// because it ends with the boot, as the rules do. Only the holder of the ledger's lock changes one.
import { type Attachment, attachmentTag } from "../../cni/attachment.ts";
import { Field, UINT32_MAX } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import { parseAddress } from "../../ip/address.ts";
import { parseDecimal } from "../../ip/digits.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { isPort, parseProtocol, protocolName } from "../../ip/protocol.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { linkByIndex } from "../../netlink/route/link.ts";
import type { Netlink } from "../../netlink/socket.ts";
import { EACCES, EFBIG, errnoOf } from "../../sys/errno.ts";
import { listDirectory, overwrite, readBytesIfPresent, removeIfPresent, statusIfPresent } from "../../sys/files.ts";
import { bootId, ownNamespaceInode } from "../../sys/namespace.ts";
import { type HostPort, labelOf } from "./elements.ts";
import { claimOf, forwardTo, type PortMapping } from "./mapping.ts";
import { markingOf } from "./shared-rules.ts";

export const HOST_PORT_DIRECTORY = "/run/flannelette/portmap";

const FORMAT_VERSION = 1;
const SIZE_LIMIT = 4 * 1024 * 1024;

/** Which clients of a port are masqueraded: none, those that could not be answered otherwise, or all. */
export type Masquerade = "none" | "local" | "all";

export interface PodVeth {
  readonly index: number;
  readonly name: string;
}

/** What one ADD asks for. */
export interface Publication {
  readonly owner: Attachment;
  readonly netns: string;
  /** At most one of each family. */
  readonly addresses: readonly Prefix[];
  readonly masquerade: Masquerade;
  readonly markBit: number;
  /** Whether the config says `"backend": "nftables"`. Upstream has to be told so when it takes the ports over. */
  readonly namesBackend: boolean;
  /** The host's end of the pod's veth, if it has one. */
  readonly veth: PodVeth | undefined;
}

export interface HostPortRecord {
  readonly publication: Publication;
  /** Without those that a later ADD has taken. */
  readonly mappings: readonly PortMapping[];
  /** It decides between two records that claim one port, which only a killed call leaves. */
  readonly addedAt: number;
  /** A DEL has begun, so these ports are not to be restored. */
  readonly isClosing: boolean;
}

export function markingFor(publication: Publication, address: Prefix): string | undefined {
  if (publication.masquerade === "none") return undefined;
  return markingOf(publication.markBit, publication.masquerade === "all" ? undefined : address);
}

/** Of two mappings that claim the same packets, the first counts. */
export function portsOf(publication: Publication, mappings: readonly PortMapping[]): HostPort[] {
  const label = labelOf(publication.owner, publication.veth?.name);
  const ports: HostPort[] = [];
  const claimed = new Set<string>();
  for (const address of publication.addresses) {
    const marking = markingFor(publication, address);
    for (const mapping of mappings) {
      const forward = forwardTo(mapping, address.address);
      if (forward === undefined) continue;
      const claim = claimOf(forward);
      if (!claimed.has(claim)) ports.push({ forward, marking, label });
      claimed.add(claim);
    }
  }
  return ports;
}

/** Whether the pod is proven dead. One that has no veth never is. */
export function hasEnded(routes: Netlink, record: HostPortRecord): boolean {
  const veth = record.publication.veth;
  return veth !== undefined && linkByIndex(routes, veth.index)?.kind !== "veth";
}

/** A rootless caller may see root's directory. It cannot enter it, and so has no ports in it. */
export function unlessShutOut<T>(nothing: T, read: () => T): T {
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

function formatMapping({ protocol, hostIP, hostPort, containerPort }: PortMapping): string {
  return `${protocolName(protocol)} ${hostPort} ${containerPort} ${hostIP?.text ?? "*"}`;
}

function parseMapping(field: Field): PortMapping {
  const words = field.string().split(" ");
  const protocol = parseProtocol(words[0] ?? "");
  const hostPort = parseDecimal(words[1] ?? "");
  const containerPort = parseDecimal(words[2] ?? "");
  const hostIP = parseAddress(words[3] ?? "");
  if (
    protocol === undefined ||
    !isPort(hostPort) ||
    !isPort(containerPort) ||
    (hostIP === undefined && words[3] !== "*")
  ) {
    throw field.invalid("damaged record", "it is no mapping");
  }
  return { protocol, hostIP, hostPort, containerPort };
}

export function writeHostPortRecord({ publication, mappings, addedAt, isClosing }: HostPortRecord): void {
  const { owner, veth } = publication;
  const line = JSON.stringify({
    version: FORMAT_VERSION,
    boot: bootId(),
    hostNamespace: ownNamespaceInode(),
    network: owner.network,
    container: owner.containerId,
    interface: owner.ifName,
    netns: publication.netns,
    veth: veth?.index,
    vethName: veth?.name,
    addresses: publication.addresses.map((address) => address.text),
    masquerade: publication.masquerade,
    markBit: publication.markBit,
    namesBackend: publication.namesBackend,
    addedAt,
    closing: isClosing,
    mappings: mappings.map((mapping) => formatMapping(mapping)),
  });
  overwrite(pathOf(attachmentTag(owner)), `${line}\n`);
}

function decode(root: Field): HostPortRecord {
  const masquerade = root.get("masquerade").string();
  const index = root.get("veth").integer(1, UINT32_MAX);
  const publication: Publication = {
    owner: {
      network: root.get("network").string(),
      containerId: root.get("container").string(),
      ifName: root.get("interface").string(),
    },
    netns: root.get("netns").string(),
    addresses: root
      .get("addresses")
      .items()
      .map((item) => item.prefix()),
    masquerade: masquerade === "none" ? "none" : masquerade === "all" ? "all" : "local",
    markBit: root.get("markBit").integer(0, 31),
    namesBackend: root.get("namesBackend").boolean(),
    veth: index === 0 ? undefined : { index, name: root.get("vethName").string() },
  };
  return {
    publication,
    mappings: root
      .get("mappings")
      .items()
      .map((item) => parseMapping(item)),
    addedAt: root.get("addedAt").integer(0, Number.MAX_SAFE_INTEGER),
    isClosing: root.get("closing").boolean(),
  };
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
  if (root.get("version").integer(1, UINT32_MAX) !== FORMAT_VERSION) return "unreadable";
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
    throw error;
  }
}

export function hasRecordFile(tag: string): boolean {
  return unlessShutOut(false, () => statusIfPresent(pathOf(tag)) !== undefined);
}

export function removeRecordFile(tag: string): void {
  removeIfPresent(pathOf(tag));
}

/** Of this host namespace. */
export function listRecordFiles(): RecordFile[] {
  const files: RecordFile[] = [];
  for (const name of unlessShutOut<string[]>([], () => listDirectory(HOST_PORT_DIRECTORY))) {
    const file = name.startsWith(".") ? undefined : readRecordFile(name);
    if (file !== undefined) files.push(file);
  }
  return files;
}

/** Those that can be read, apart from any whose DEL has begun. It takes no lock. */
export function listHostPortRecords(): HostPortRecord[] {
  const records: HostPortRecord[] = [];
  for (const { record } of listRecordFiles()) {
    if (record !== undefined && !record.isClosing) records.push(record);
  }
  return records;
}
