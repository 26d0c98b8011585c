// A record holds what is needed to prove later that an attachment's pod is gone. It is one line of JSON in
// <dataDir>/.flannelette/<network>/attachments/<id>:<interface>, written after the leases and under their lock:
//
//   {"version":1,"kind":"bridge","container":"3f1c","interface":"eth0","pod":"shop/web-0","boot":"<boot id>",
//    "hostNamespace":<inode>,"hostName":"worker-1","veth":<interface index>,
//    "leases":[{"address":"10.244.1.2","file":"<inode>@<change time in ms>"}]}
//
// If a record is missing or damaged, its lease is judged like upstream's. A later version keeps the lease until DEL.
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
const MAX_RECORD_BYTES = 1024 * 1024;

/** The kind is the plugin that wrote the record, or "newer" for a later format. host-local sees no veth. */
type RecordKind = "bridge" | "host-local" | "newer";

export interface WrittenLease {
  readonly address: Address;
  /** The identity tells our file from one that upstream wrote for the same owner after a rollback. */
  readonly identity: string;
}

export interface AttachmentRecord {
  readonly kind: RecordKind;
  readonly owner: Attachment;
  readonly pod: string;
  readonly bootId: string;
  readonly hostNamespace: number;
  /** The name is "", and not stored, if the namespace has no mark in /run. Releases 0.1.0 and 0.2.0 ignore it. */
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
    const bytes = readBytesIfPresent(path, MAX_RECORD_BYTES);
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

/** Returns the owner of each record file, readable or not. */
export function recordedOwners(files: LeaseFiles): Attachment[] {
  const owners = listDirectory(directoryOf(files)).map((name): Attachment => {
    const json = name.includes(":") ? undefined : readJson(`${directoryOf(files)}/${name}`);
    const parts = name.split(":");
    const containerId = json?.member("container")?.text ?? parts[0] ?? "";
    return { network: files.network, containerId, ifName: json?.member("interface")?.text ?? parts[1] ?? "" };
  });
  return owners.filter((owner) => isIdentifier(owner.containerId) && !owner.ifName.includes("/"));
}
