// host-local's lease directory, byte for byte. These files are the truth, and upstream may be using them too.
//
//   <address>              "<container id>\r\n<interface>", or the id alone from before plugins 0.8. Whatever the
//                          file holds, its existence reserves the address.
//   last_reserved_ip.<n>   where round robin stands in range set n
//   lock                   empty; held with flock(2) around every change
import { type Attachment, isIdentifier, OWN_DIRECTORY } from "../../cni/attachment.ts";
import type { NetConf } from "../../cni/call.ts";
import { openLocked } from "../../cni/lock.ts";
import { DEFAULT_LEASE_ROOT } from "../../config/host-local.ts";
import { type Address, parseAddress } from "../../ip/address.ts";
import { EFBIG, EISDIR, errnoOf } from "../../sys/errno.ts";
import { type File, identityOf } from "../../sys/file.ts";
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

/** More than the environment can carry as a container id. */
const LEASE_SIZE_LIMIT = 256 * 1024;

const LINE_END = "\r\n";

export interface Lease {
  readonly address: Address;
  /** The container id is empty if the file names nobody. */
  readonly owner: Attachment;
  readonly isEmpty: boolean;
}

/** A lease in the oldest format counts for every interface of its container. */
export function isLeasedTo(lease: Lease | undefined, owner: Attachment): boolean {
  if (lease === undefined || lease.owner.containerId !== owner.containerId) return false;
  return lease.owner.ifName === owner.ifName || lease.owner.ifName === "";
}

/** Something that is no lease or cursor at all reads as rubbish. */
function readContent(path: string): string | undefined {
  try {
    return readTextIfPresent(path, LEASE_SIZE_LIMIT);
  } catch (error) {
    if (errnoOf(error) === EISDIR || errnoOf(error) === EFBIG) return "?";
    throw error;
  }
}

/** host-local spells an address in one way only, so a file with another spelling reserves nothing. */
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

  /** Creates the directory if need be. Closing the file unlocks it. */
  lock(): File {
    return openLocked(() => openWithDirectories(`${this.path}/lock`, "read-or-create", 0o750, 0o755));
  }

  hasLockFile(): boolean {
    return statusIfPresent(`${this.path}/lock`)?.isRegular === true;
  }

  #pathOf(address: Address): string {
    return `${this.path}/${address.text}`;
  }

  /** In no order, and not only those of leases. */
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

  /** Undefined also if no lease can have that name. */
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
    return identityOf(statusIfPresent(this.#pathOf(address)));
  }

  /** Returns the new file's identity, or "" if the address is taken. */
  create(address: Address, owner: Attachment): string {
    return identityOf(
      createExclusively(this.#pathOf(address), Buffer.from(`${owner.containerId}${LINE_END}${owner.ifName}`)),
    );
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

/** Never fails, because DEL needs nothing else from the config. */
export function leaseFilesOf(conf: NetConf): LeaseFiles {
  return new LeaseFiles(conf.root.peek("ipam").peek("dataDir").stringOr(DEFAULT_LEASE_ROOT), conf.name);
}
