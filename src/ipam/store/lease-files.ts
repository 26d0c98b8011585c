// The lease directory, <dataDir>/<network>, is host-local's byte for byte. Its files are the truth, and upstream may be
// using them too.
//
//   <address>              "<container id>\r\n<interface>", or the id alone (a "bare" lease) from before plugins 0.8.
//                          Whatever the file holds, its existence reserves the address.
//   last_reserved_ip.<n>   the cursor: the address last handed out from range set n
//   lock                   empty; held with flock(2) around every change
import { type Attachment, isIdentifier, OWN_DIRECTORY } from "../../cni/attachment.ts";
import type { NetConf } from "../../cni/call.ts";
import { openLocked } from "../../cni/lock.ts";
import { DEFAULT_LEASE_ROOT } from "../../config/host-local.ts";
import { type Address, parseAddress } from "../../ip/address.ts";
import { EFBIG, EISDIR, errnoOf } from "../../sys/errno.ts";
import { type File, fileRevision } from "../../sys/file.ts";
import {
  createExclusively,
  listDirectory,
  listUnsorted,
  openWithDirectories,
  overwrite,
  readTextIfPresent,
  removeIfPresent,
  statusIfPresent,
} from "../../sys/files.ts";

/** No container id that fits in the environment makes a larger lease. */
const MAX_LEASE_BYTES = 256 * 1024;

const LINE_END = "\r\n";

export interface Lease {
  readonly address: Address;
  /** The container id is empty if the file names nobody. */
  readonly owner: Attachment;
  readonly isEmpty: boolean;
}

/** A bare lease counts for every interface of its container. */
export function isLeasedTo(lease: Lease | undefined, owner: Attachment): boolean {
  if (lease === undefined || lease.owner.containerId !== owner.containerId) return false;
  return lease.owner.ifName === owner.ifName || lease.owner.ifName === "";
}

/** Reads a lease or a cursor. A directory or an oversized file reads as "?", which names nobody. */
function readContent(path: string): string | undefined {
  try {
    return readTextIfPresent(path, MAX_LEASE_BYTES);
  } catch (error) {
    if (errnoOf(error) === EISDIR || errnoOf(error) === EFBIG) return "?";
    throw error;
  }
}

/** Parses a file's name. Only the canonical spelling reserves an address, as in host-local. */
function addressNamed(name: string): Address | undefined {
  const address = parseAddress(name);
  return address !== undefined && address.text === name ? address : undefined;
}

export class LeaseFiles {
  readonly dataDir: string;
  readonly network: string;
  readonly path: string;
  readonly ownPath: string;

  constructor(dataDir: string, network: string) {
    this.dataDir = dataDir;
    this.network = network;
    this.path = `${dataDir}/${network}`;
    this.ownPath = `${dataDir}/${OWN_DIRECTORY}/${network}`;
  }

  /** Takes the lease lock, and creates the directory if need be. Closing the file unlocks it. */
  lock(): File {
    return openLocked(() => openWithDirectories(`${this.path}/lock`, "read-or-create", 0o750, 0o755));
  }

  hasLockFile(): boolean {
    return statusIfPresent(`${this.path}/lock`)?.isRegular === true;
  }

  #pathOf(address: Address): string {
    return `${this.path}/${address.text}`;
  }

  names(): string[] {
    return listUnsorted(this.path);
  }

  addresses(): Address[] {
    const addresses: Address[] = [];
    for (const name of listDirectory(this.path)) {
      const address = addressNamed(name);
      if (address !== undefined) addresses.push(address);
    }
    return addresses;
  }

  read(address: Address): Lease | undefined {
    const content = readContent(this.#pathOf(address))?.trim();
    if (content === undefined) return undefined;
    const idEnd = content.indexOf(LINE_END);
    const id = idEnd < 0 ? content : content.slice(0, idEnd);
    const ifName = idEnd < 0 ? "" : content.slice(idEnd + LINE_END.length);
    const isReadable =
      isIdentifier(id) && !ifName.includes(LINE_END) && !ifName.includes("/") && !ifName.includes("\0");
    const owner = { network: this.network, containerId: isReadable ? id : "", ifName: isReadable ? ifName : "" };
    return { address, owner, isEmpty: content === "" };
  }

  readNamed(name: string): Lease | undefined {
    const address = addressNamed(name);
    return address === undefined ? undefined : this.read(address);
  }

  readAll(): Lease[] {
    const leases: Lease[] = [];
    for (const address of this.addresses()) {
      const lease = this.read(address);
      if (lease !== undefined) leases.push(lease);
    }
    return leases;
  }

  identity(address: Address): string {
    return fileRevision(statusIfPresent(this.#pathOf(address)));
  }

  /** Returns the new file's identity, or "" if the address is taken. */
  create(address: Address, owner: Attachment): string {
    const content = Buffer.from(`${owner.containerId}${LINE_END}${owner.ifName}`);
    return fileRevision(createExclusively(this.#pathOf(address), content));
  }

  remove(address: Address): void {
    removeIfPresent(this.#pathOf(address));
  }

  readCursor(setNumber: number): Address | undefined {
    return parseAddress(readContent(`${this.path}/last_reserved_ip.${setNumber}`) ?? "");
  }

  writeCursor(setNumber: number, address: Address): void {
    overwrite(`${this.path}/last_reserved_ip.${setNumber}`, address.text);
  }
}

/** Returns a network's lease directory, even from an invalid config, since DEL needs no other option. */
export function leaseFilesOf(conf: NetConf): LeaseFiles {
  return new LeaseFiles(conf.root.peek("ipam").peek("dataDir").stringOr(DEFAULT_LEASE_ROOT), conf.name);
}
