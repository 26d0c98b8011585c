// The record of an attachment: what is needed to prove, later, that its pod is gone. One line of JSON, written under
// the lease lock after the leases. A record that is missing or damaged only makes that proof harder.
import { asFileName, type Attachment, attachmentKey, isIdentifier } from "../../cni/attachment.ts";
import { Field } from "../../cni/config-field.ts";
import { CniError } from "../../cni/errors.ts";
import type { Address } from "../../ip/address.ts";
import { UINT32_MAX } from "../../ip/digits.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import type { Json } from "../../json/value.ts";
import { EFBIG, errnoOf } from "../../sys/errno.ts";
import { listDirectory, overwrite, readBytesIfPresent, removeIfPresent } from "../../sys/files.ts";
import type { LeaseFiles } from "./lease-files.ts";

const FORMAT_VERSION = 1;
const SIZE_LIMIT = 1024 * 1024;

/** Under the name host-local we hand out addresses without seeing who uses them. "newer" is a later release's. */
export type RecordKind = "bridge" | "host-local" | "newer";

export interface WrittenLease {
  readonly address: Address;
  /** Of the file that we wrote. After a rollback, upstream may have written another for the same owner. */
  readonly identity: string;
}

export interface AttachmentRecord {
  readonly kind: RecordKind;
  readonly owner: Attachment;
  readonly pod: string;
  readonly bootId: string;
  readonly hostNamespace: number;
  /** The node's name, or "" if the namespace has no mark in /run. Releases 0.1.0 and 0.2.0 neither write nor read it. */
  readonly hostName: string;
  readonly vethIndex: number;
  readonly leases: readonly WrittenLease[];
}

export function recordWithoutVeth(kind: RecordKind, owner: Attachment, pod: string): AttachmentRecord {
  return { kind, owner, pod, bootId: "", hostNamespace: 0, hostName: "", vethIndex: 0, leases: [] };
}

function directoryOf(files: LeaseFiles): string {
  return `${files.ownPath}/attachments`;
}

function pathOf(files: LeaseFiles, owner: Attachment): string {
  return `${directoryOf(files)}/${asFileName(attachmentKey(owner))}`;
}

export function writeRecord(files: LeaseFiles, record: AttachmentRecord): void {
  const line = JSON.stringify({
    version: FORMAT_VERSION,
    kind: record.kind,
    container: record.owner.containerId,
    interface: record.owner.ifName,
    pod: record.pod,
    boot: record.bootId,
    hostNamespace: record.hostNamespace,
    hostName: record.hostName === "" ? undefined : record.hostName,
    veth: record.vethIndex,
    leases: record.leases.map((lease) => ({ address: lease.address.text, file: lease.identity })),
  });
  try {
    overwrite(pathOf(files, record.owner), `${line}\n`);
  } catch (error) {
    removeRecord(files, record.owner);
    throw error;
  }
}

function readJson(path: string): Json | undefined {
  try {
    const bytes = readBytesIfPresent(path, SIZE_LIMIT);
    return bytes === undefined ? undefined : parseObjectIfWhole(bytes);
  } catch (error) {
    if (errnoOf(error) === EFBIG) return undefined;
    throw error;
  }
}

function decode(root: Field, owner: Attachment): AttachmentRecord | undefined {
  const version = root.get("version").integer(1, UINT32_MAX);
  if (version > FORMAT_VERSION) return recordWithoutVeth("newer", owner, "");
  const kind = root.get("kind").string();
  const pod = root.get("pod").value.text;
  if (version !== FORMAT_VERSION || root.get("container").string() !== owner.containerId) return undefined;
  if (kind !== "bridge") return kind === "host-local" ? recordWithoutVeth("host-local", owner, pod) : undefined;
  const leases: WrittenLease[] = [];
  for (const item of root.get("leases").items()) {
    const address = item.get("address").address();
    if (address !== undefined) leases.push({ address, identity: item.get("file").string() });
  }
  const bootId = root.get("boot").string();
  const hostNamespace = root.get("hostNamespace").integer(0, Number.MAX_SAFE_INTEGER);
  const hostName = root.get("hostName").stringOr("");
  const vethIndex = root.get("veth").integer(0, UINT32_MAX);
  return bootId === "" ? undefined : { kind: "bridge", owner, pod, bootId, hostNamespace, hostName, vethIndex, leases };
}

export function readRecord(files: LeaseFiles, owner: Attachment): AttachmentRecord | undefined {
  const json = owner.containerId === "" ? undefined : readJson(pathOf(files, owner));
  try {
    return json === undefined ? undefined : decode(new Field("", json), owner);
  } catch (error) {
    if (error instanceof CniError) return undefined;
    throw error;
  }
}

export function removeRecord(files: LeaseFiles, owner: Attachment): void {
  removeIfPresent(pathOf(files, owner));
}

/** The owner of each record file, readable or not. */
export function recordedOwners(files: LeaseFiles): Attachment[] {
  const owners = listDirectory(directoryOf(files)).map((name): Attachment => {
    const json = name.includes(":") ? undefined : readJson(`${directoryOf(files)}/${name}`);
    const parts = name.split(":");
    const containerId = json?.member("container")?.text ?? parts[0] ?? "";
    return { network: files.network, containerId, ifName: json?.member("interface")?.text ?? parts[1] ?? "" };
  });
  return owners.filter((owner) => isIdentifier(owner.containerId) && !owner.ifName.includes("/"));
}
