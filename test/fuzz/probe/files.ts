// The readers of our own files.
import type { Attachment } from "../../../src/cni/attachment.ts";
import { decodeEntries } from "../../../src/attachments/saved-configs/entries.ts";
import { Address } from "../../../src/ip/address.ts";
import { LeaseFiles } from "../../../src/ipam/store/lease-files.ts";
import { LeaseIndex } from "../../../src/ipam/index/lease-index.ts";
import { readRecord } from "../../../src/ipam/store/records.ts";
import type { FileStatus } from "../../../src/sys/file.ts";
import { openWithDirectories } from "../../../src/sys/files.ts";

export function probedOwner(): Attachment {
  return { network: "net", containerId: "pod", ifName: "eth0" };
}

export function probedAddress(host: number): Address {
  return new Address(Buffer.from([10, 1, host >> 8, host & 0xff]));
}

export function probedDirectory(): FileStatus {
  return {
    device: 1,
    inode: 1,
    links: 2,
    size: 0,
    modifiedMs: 1000,
    changedMs: 0,
    isRegular: false,
    isDirectory: true,
  };
}

function put(path: string, content: Buffer): void {
  using file = openWithDirectories(path, "update-or-create", 0o600, 0o700);
  file.writeAt(content, 0);
  file.truncate(content.length);
}

export function readIndex(input: Buffer, scratch: string): string {
  put(`${scratch}/index`, input);
  using index = new LeaseIndex(`${scratch}/index`);
  if (!index.isValidFor(probedDirectory())) return `stale ${index.interruptedLease()?.text ?? ""}`;
  const owned = index.addressesOf(probedOwner()).map((address) => address.text);
  const free = index.bitmap.firstClear(probedAddress(0).bytes, probedAddress(0xffff).bytes);
  index.remove(probedAddress(7), probedOwner());
  index.add(probedAddress(999), probedOwner(), 0);
  return `${owned.join(",")} ${free?.toString("hex") ?? ""}`;
}

/** The same bytes as a lease, a cursor, a record and a container's saved configs. */
export function readStateFile(input: Buffer, scratch: string): string {
  const files = new LeaseFiles(scratch, "net");
  put(`${files.path}/${probedAddress(2).text}`, input);
  put(`${files.path}/last_reserved_ip.0`, input);
  put(`${files.ownPath}/attachments/pod:eth0`, input);
  const lease = files.read(probedAddress(2));
  const record = readRecord(files, probedOwner());
  const saved = decodeEntries(input);
  return [
    lease === undefined ? "" : `${lease.owner.containerId} ${lease.owner.ifName} ${lease.isEmpty}`,
    files.readCursor(0)?.text ?? "",
    record === undefined ? "" : `${record.kind} ${record.pod} ${record.vethIndex} ${record.leases.length}`,
    `${saved.entries.length} ${saved.end} ${saved.hasNewerLines}`,
  ].join("; ");
}
