// Saves the config that ADD gave flannel's delegate, for DEL: the node's config and subnet may change in between.
//
//   <dataDir>/<id>                upstream's file, which holds one config as plain JSON. We keep the container's first
//                                 there, so that upstream can delete the pod after a rollback.
//   <dataDir>/.flannelette/<id>   ours, with a line for each config (see entries.ts). Its lock guards both files.
import { asFileName, type Attachment, isIdentifier, OWN_DIRECTORY, sameAttachment } from "../../cni/attachment.ts";
import type { Call, NetConf } from "../../cni/call.ts";
import { CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import { MAX_STDIN_BYTES } from "../../cni/input.ts";
import { openLocked } from "../../cni/lock.ts";
import { withContext } from "../../cni/steps.ts";
import { Undo } from "../../cni/undo.ts";
import { EFBIG, EROFS, errnoOf, SystemError } from "../../sys/errno.ts";
import { type File, fileRevision, openFile } from "../../sys/file.ts";
import {
  createExclusively,
  isAbsence,
  listDirectory,
  openWithDirectories,
  overwrite,
  readBytesIfPresent,
  removeIfPresent,
  statusIfPresent,
} from "../../sys/files.ts";
import { decodeText } from "../../sys/outside-text.ts";
import {
  decodeConfig,
  decodeEntries,
  encodeEntry,
  NAME_AND_TYPE,
  type SavedEntries,
  type SavedEntry,
} from "./entries.ts";

/** Release 0.1.0 wrote files up to this size. */
const MAX_READ_BYTES = 8 * MAX_STDIN_BYTES;
const MAX_WRITE_BYTES = 2 * MAX_STDIN_BYTES;
const SPACE = 0x20;

/** What one save made, and so what undoing it may remove. */
interface SaveOutcome {
  readonly addedEntry: boolean;
  readonly createdUpstreamFile: boolean;
}

/** Reads a file, which counts as empty if missing or oversized. */
function contentOf(read: () => Buffer | undefined): Buffer {
  try {
    return read() ?? Buffer.alloc(0);
  } catch (error) {
    if (errnoOf(error) === EFBIG) return Buffer.alloc(0);
    throw error;
  }
}

function requireRoom(size: number): void {
  if (size <= MAX_WRITE_BYTES) return;
  const problem = `the configs of this container would take ${size} bytes, and the limit is ${MAX_WRITE_BYTES}`;
  throw new CniError(INVALID_CONFIG, problem, "make the config or the pod's annotations smaller");
}

function removeIfEmpty(path: string): void {
  if (statusIfPresent(path)?.size === 0) removeIfPresent(path);
}

function isFor(entry: SavedEntry, owner: Attachment, config: NetConf): boolean {
  return sameAttachment(entry.owner, owner) && entry.bytes.equals(config.bytes);
}

export class SavedConfigs {
  /** Whether the last save created upstream's file and added an entry to ours. */
  wasFirstSave = false;
  readonly #dataDir: string;
  readonly #current: Attachment | undefined;
  /** The last file that was decoded. DEL reads the same file twice, the second time under its lock. */
  #lastRead: Buffer = Buffer.alloc(0);
  #lastDecoded: SavedEntries = decodeEntries(Buffer.alloc(0));

  /** `current` is the attachment that this call is about, if there is one. */
  constructor(dataDir: string, current: Attachment | undefined) {
    this.#dataDir = dataDir;
    this.#current = current;
  }

  #upstreamPath(containerId: string): string {
    return `${this.#dataDir}/${asFileName(containerId)}`;
  }

  #ownPath(containerId: string): string {
    return `${this.#dataDir}/${OWN_DIRECTORY}/${asFileName(containerId)}`;
  }

  #upstreamBytes(containerId: string): Buffer {
    return contentOf(() => readBytesIfPresent(this.#upstreamPath(containerId), MAX_READ_BYTES));
  }

  #entriesOf(read: () => Buffer | undefined): SavedEntries {
    const bytes = contentOf(read);
    if (bytes.equals(this.#lastRead)) return this.#lastDecoded;
    this.#lastDecoded = decodeEntries(bytes);
    this.#lastRead = bytes;
    return this.#lastDecoded;
  }

  #entriesAt(path: string): SavedEntries {
    return this.#entriesOf(() => readBytesIfPresent(path, MAX_READ_BYTES));
  }

  /** Lists the owner's configs in our file, oldest first. Repeated ADDs with different configs leave several. */
  ownConfigs(owner: Attachment): NetConf[] {
    const { entries } = this.#entriesAt(this.#ownPath(owner.containerId));
    return entries.filter((entry) => sameAttachment(entry.owner, owner)).map((entry) => entry.config());
  }

  /** Returns the config in upstream's file, if it is of the owner's network and differs from all of `known`. */
  upstreamConfig(owner: Attachment, known: readonly NetConf[]): NetConf | undefined {
    const bytes = this.#upstreamBytes(owner.containerId);
    const config = known.some((other) => other.bytes.equals(bytes)) ? undefined : decodeConfig(bytes);
    return config !== undefined && config.name === owner.network ? config : undefined;
  }

  /** Lists the configs of the same container and interface under other networks' names. */
  configsUnderOtherNames(owner: Attachment): NetConf[] {
    const { entries } = this.#entriesAt(this.#ownPath(owner.containerId));
    const configs = entries.filter((entry) => entry.owner.ifName === owner.ifName).map((entry) => entry.config());
    const upstream = entries.length === 0 ? decodeConfig(this.#upstreamBytes(owner.containerId)) : undefined;
    if (upstream !== undefined) configs.push(upstream);
    return configs.filter((config) => config.name !== owner.network);
  }

  allConfigs(owner: Attachment): NetConf[] {
    const own = this.ownConfigs(owner);
    const upstream = this.upstreamConfig(owner, own);
    return upstream === undefined ? own : [...own, upstream];
  }

  ownersIn(network: string): Attachment[] {
    const directory = `${this.#dataDir}/${OWN_DIRECTORY}`;
    // If the IPAM has the same dataDir, the lease stores' directories are here too.
    const paths = listDirectory(directory).map((name) => `${directory}/${name}`);
    const files = paths.filter((path) => statusIfPresent(path)?.isRegular === true);
    const owners = files.flatMap((path) => this.#entriesAt(path).entries.map((entry) => entry.owner));
    return owners.filter((owner) => owner.network === network);
  }

  /** Lists the containers whose file of ours is empty, and so names no network, because their ADD was killed. */
  blankContainers(): string[] {
    const names = listDirectory(`${this.#dataDir}/${OWN_DIRECTORY}`).filter((name) => isIdentifier(name));
    return names.filter((name) => {
      const status = statusIfPresent(this.#ownPath(name));
      return status !== undefined && status.isRegular && status.size === 0;
    });
  }

  upstreamContainers(): string[] {
    const names = listDirectory(this.#dataDir).filter((name) => isIdentifier(name));
    return names.filter((name) => statusIfPresent(this.#upstreamPath(name))?.isRegular === true);
  }

  #lockToSave(containerId: string): File {
    const path = this.#ownPath(containerId);
    try {
      return openLocked(() => openWithDirectories(path, "update-or-create", 0o600, 0o700));
    } catch (error) {
      // After a timeout, which is no SystemError, the file belongs to the lock's holder.
      if (error instanceof SystemError) removeIfEmpty(path);
      throw error;
    }
  }

  /** Returns a text that changes whenever an ADD of the container succeeds, or "" if it has no file of ours. */
  revisionOf(containerId: string): string {
    return fileRevision(statusIfPresent(this.#ownPath(containerId)));
  }

  /** Adds a config and replaces none, since this ADD may be a repeat that fails while the first pod lives. */
  #save(owner: Attachment, config: NetConf): SaveOutcome {
    using file = this.#lockToSave(owner.containerId);
    let end = -1;
    try {
      const saved = this.#entriesOf(() => file.readAll(MAX_READ_BYTES));
      const addedEntry = !saved.entries.some((entry) => isFor(entry, owner, config));
      end = saved.end;
      if (addedEntry) {
        requireRoom(end + config.bytes.length);
        file.writeAt(encodeEntry(owner, config), end);
      }
      const created = createExclusively(this.#upstreamPath(owner.containerId), config.bytes);
      this.wasFirstSave = addedEntry && created !== undefined;
      return { addedEntry, createdUpstreamFile: created !== undefined };
    } catch (error) {
      if (end >= 0) file.truncate(end);
      removeIfEmpty(file.path);
      throw error;
    }
  }

  /** Makes the config the current one, after an ADD has succeeded where files of its container existed already. */
  replace(owner: Attachment, config: NetConf): void {
    this.#save(owner, config);
    using file = this.#lockToSave(owner.containerId);
    const { entries } = this.#entriesOf(() => file.readAll(MAX_READ_BYTES));
    file.truncate(file.status().size); // a new revision, for a DEL that this ADD has overtaken
    const bytes = this.#upstreamBytes(owner.containerId);
    const current = decodeConfig(bytes, NAME_AND_TYPE);
    const isSiblings = entries.some((entry) => !sameAttachment(entry.owner, owner) && entry.bytes.equals(bytes));
    if (isSiblings || bytes.equals(config.bytes) || (current !== undefined && current.name !== owner.network)) return;
    overwrite(this.#upstreamPath(owner.containerId), decodeText(config.bytes));
  }

  /** Saves the call's config before the call changes anything, for the DEL that follows a kill. */
  saveFor({ attachment, conf }: Call, undo: Undo): void {
    const outcome = withContext("failed to save the delegate's config", () => this.#save(attachment, conf));
    const isAdded = (entry: SavedEntry): boolean => outcome.addedEntry && isFor(entry, attachment, conf);
    undo.add("saved config", () => this.#remove(attachment, isAdded, outcome.createdUpstreamFile, (_file) => false));
  }

  /** Removes the configs of a dead owner, unless this very call is about a new pod of the same name. */
  drop(owner: Attachment): void {
    const current = this.#current;
    if (current === undefined || !sameAttachment(owner, current)) this.#removeOwner(owner, (_file) => false);
  }

  /**
   * Removes the owner's configs after a DEL that began at `revision`. If the file has changed, a new ADD may own them,
   * and `isInUse` decides under the lock. An ADD that is still running saves its config again at its end.
   */
  dropAfterDel(owner: Attachment, revision: string, isInUse: () => boolean): void {
    this.#removeOwner(owner, (file) => fileRevision(file.status()) !== revision && isInUse());
  }

  #removeOwner(owner: Attachment, isKept: (file: File) => boolean): void {
    this.#remove(owner, (entry) => sameAttachment(entry.owner, owner), true, isKept);
  }

  /** Removes upstream's file if it is the owner's, or hands it on to the container's next attachment. */
  #releaseUpstreamFile(owner: Attachment, gone: readonly SavedEntry[], staying: readonly SavedEntry[]): void {
    const bytes = this.#upstreamBytes(owner.containerId);
    if (staying.some((entry) => entry.bytes.equals(bytes))) return;
    const isOwners = gone.some((entry) => entry.bytes.equals(bytes));
    if (!isOwners && (decodeConfig(bytes, NAME_AND_TYPE)?.name ?? owner.network) !== owner.network) return;
    const path = this.#upstreamPath(owner.containerId);
    const next = staying.at(0);
    try {
      if (next !== undefined) overwrite(path, decodeText(next.bytes));
    } catch (error) {
      // Only a rollback needs the file, and that is no reason to fail DEL on a full disk.
      if (!(error instanceof SystemError)) throw error;
      removeIfPresent(path);
    }
    if (next === undefined) removeIfPresent(path);
  }

  /** Locks our file. Returns undefined if it is missing, or is on a read-only disk and has no entry to remove. */
  #lockIfPresent(containerId: string, isGone: (entry: SavedEntry) => boolean): File | undefined {
    const path = this.#ownPath(containerId);
    try {
      return openLocked(() => openFile(path, "update"));
    } catch (error) {
      if (isAbsence(error)) return undefined;
      if (errnoOf(error) === EROFS && !this.#entriesAt(path).entries.some((entry) => isGone(entry))) return undefined;
      throw error;
    }
  }

  #remove(
    owner: Attachment,
    isGone: (entry: SavedEntry) => boolean,
    withUpstreamFile: boolean,
    isKept: (file: File) => boolean,
  ): void {
    const locked = this.#lockIfPresent(owner.containerId, isGone);
    if (locked === undefined) {
      if (withUpstreamFile)
        this.#releaseUpstreamFile(owner, [], this.#entriesAt(this.#ownPath(owner.containerId)).entries);
      return;
    }
    using file = locked;
    if (isKept(file)) return;
    const saved = this.#entriesOf(() => file.readAll(MAX_READ_BYTES));
    const gone = saved.entries.filter((entry) => isGone(entry));
    const staying = saved.entries.filter((entry) => !isGone(entry));
    if (withUpstreamFile) this.#releaseUpstreamFile(owner, gone, staying);
    if (staying.length === 0 && !saved.hasNewerLines) removeIfPresent(file.path);
    else for (const { start, end } of gone) file.writeAt(Buffer.alloc(end - start).fill(SPACE), start);
  }
}
