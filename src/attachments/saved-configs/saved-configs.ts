// What ADD handed the delegate, kept for DEL, since the config and the subnet may change in between.
//
//   <dataDir>/<id>                upstream's file. It has room for one config, and we keep the container's first there,
//                                 so that upstream can delete the pod after a rollback.
//   <dataDir>/.flannelette/<id>   ours, with a line for each attachment. Its lock guards both files.
import { asFileName, type Attachment, isIdentifier, OWN_DIRECTORY, sameAttachment } from "../../cni/attachment.ts";
import type { Call, NetConf } from "../../cni/call.ts";
import { CniError, INVALID_CONFIG } from "../../cni/errors.ts";
import { STDIN_LIMIT } from "../../cni/input.ts";
import { openLocked } from "../../cni/lock.ts";
import { withContext } from "../../cni/steps.ts";
import { Undo } from "../../cni/undo.ts";
import { EFBIG, EROFS, errnoOf, SystemError } from "../../sys/errno.ts";
import { type File, identityOf, openFile } from "../../sys/file.ts";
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

/** Of what is read. Release 0.1.0 wrote files up to this size. */
const SIZE_LIMIT = 8 * STDIN_LIMIT;
/** Of what is written for one container. */
const CONTAINER_LIMIT = 2 * STDIN_LIMIT;
const SPACE = 0x20;

/** What one call of `save` made, and so what undoing it may remove. */
export interface Saving {
  readonly addedEntry: boolean;
  readonly createdUpstreamFile: boolean;
}

/** A missing or absurd file is empty. */
function contentOf(read: () => Buffer | undefined): Buffer {
  try {
    return read() ?? Buffer.alloc(0);
  } catch (error) {
    if (errnoOf(error) === EFBIG) return Buffer.alloc(0);
    throw error;
  }
}

function requireRoom(size: number): void {
  if (size <= CONTAINER_LIMIT) return;
  const problem = `the configs of this container would take ${size} bytes, and the limit is ${CONTAINER_LIMIT}`;
  throw new CniError(INVALID_CONFIG, problem, "make the config or the pod's annotations smaller");
}

function removeIfEmpty(path: string): void {
  if (statusIfPresent(path)?.size === 0) removeIfPresent(path);
}

function isFor(entry: SavedEntry, owner: Attachment, config: NetConf): boolean {
  return sameAttachment(entry.owner, owner) && entry.bytes.equals(config.bytes);
}

export class SavedConfigs {
  /** Whether the last `save` found nothing saved for its container in upstream's file, nor its config in ours. */
  wasFirstSave = false;
  readonly #dataDir: string;
  readonly #current: Attachment | undefined;
  /** DEL reads the same file twice, the second time under its lock, and need decode it only once. */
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
    return contentOf(() => readBytesIfPresent(this.#upstreamPath(containerId), SIZE_LIMIT));
  }

  #entriesOf(read: () => Buffer | undefined): SavedEntries {
    const bytes = contentOf(read);
    if (bytes.equals(this.#lastRead)) return this.#lastDecoded;
    this.#lastDecoded = decodeEntries(bytes);
    this.#lastRead = bytes;
    return this.#lastDecoded;
  }

  #entriesAt(path: string): SavedEntries {
    return this.#entriesOf(() => readBytesIfPresent(path, SIZE_LIMIT));
  }

  /** Oldest first. There are several if the owner was added again, with another config, and no DEL in between. */
  ownConfigs(owner: Attachment): NetConf[] {
    const { entries } = this.#entriesAt(this.#ownPath(owner.containerId));
    return entries.filter((entry) => sameAttachment(entry.owner, owner)).map((entry) => entry.config());
  }

  /** What upstream's file holds, if it is of the owner's network and differs from all of `known`. */
  upstreamConfig(owner: Attachment, known: readonly NetConf[]): NetConf | undefined {
    const bytes = this.#upstreamBytes(owner.containerId);
    const config = known.some((other) => other.bytes.equals(bytes)) ? undefined : decodeConfig(bytes);
    return config !== undefined && config.name === owner.network ? config : undefined;
  }

  /** What was saved for the same container and interface under another network's name. */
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
    // With one directory for both, the lease stores' own files are here too.
    const paths = listDirectory(directory).map((name) => `${directory}/${name}`);
    const files = paths.filter((path) => statusIfPresent(path)?.isRegular === true);
    const owners = files.flatMap((path) => this.#entriesAt(path).entries.map((entry) => entry.owner));
    return owners.filter((owner) => owner.network === network);
  }

  /** Containers whose file has no entry, and so names no network: their ADD was killed before it wrote one. */
  blankContainers(): string[] {
    const names = listDirectory(`${this.#dataDir}/${OWN_DIRECTORY}`).filter((name) => isIdentifier(name));
    return names.filter((name) => {
      const status = statusIfPresent(this.#ownPath(name));
      return status !== undefined && status.isRegular && status.size === 0;
    });
  }

  /** Containers that have upstream's file, of any network. */
  upstreamContainers(): string[] {
    const names = listDirectory(this.#dataDir).filter((name) => isIdentifier(name));
    return names.filter((name) => statusIfPresent(this.#upstreamPath(name))?.isRegular === true);
  }

  #lockToSave(containerId: string): File {
    const path = this.#ownPath(containerId);
    try {
      return openLocked(() => openWithDirectories(path, "update-or-create", 0o600, 0o700));
    } catch (error) {
      // Not after a timeout, when the file is its holder's.
      if (error instanceof SystemError) removeIfEmpty(path);
      throw error;
    }
  }

  /** Changes whenever an ADD of the container succeeds. Empty if it has no file of ours. */
  revisionOf(containerId: string): string {
    return identityOf(statusIfPresent(this.#ownPath(containerId)));
  }

  /** Adds to what is there and replaces nothing: this ADD may be a repeat that fails, while the first lives. */
  save(owner: Attachment, config: NetConf): Saving {
    using file = this.#lockToSave(owner.containerId);
    let end = -1;
    try {
      const saved = this.#entriesOf(() => file.readAll(SIZE_LIMIT));
      const addedEntry = !saved.entries.some((entry) => isFor(entry, owner, config));
      end = saved.end;
      if (addedEntry) requireRoom(end + config.bytes.length);
      if (addedEntry) file.writeAt(encodeEntry(owner, config), end);
      const created = createExclusively(this.#upstreamPath(owner.containerId), config.bytes);
      this.wasFirstSave = addedEntry && created !== undefined;
      return { addedEntry, createdUpstreamFile: created !== undefined };
    } catch (error) {
      if (end >= 0) file.truncate(end);
      removeIfEmpty(file.path);
      throw error;
    }
  }

  /** After an ADD has succeeded over what an earlier one of the same owner left. */
  replace(owner: Attachment, config: NetConf): void {
    this.save(owner, config);
    using file = this.#lockToSave(owner.containerId);
    const { entries } = this.#entriesOf(() => file.readAll(SIZE_LIMIT));
    file.truncate(file.status().size); // a new revision, for a DEL that this ADD has overtaken
    const bytes = this.#upstreamBytes(owner.containerId);
    const current = decodeConfig(bytes, NAME_AND_TYPE);
    const isSiblings = entries.some((entry) => !sameAttachment(entry.owner, owner) && entry.bytes.equals(bytes));
    if (isSiblings || bytes.equals(config.bytes) || (current !== undefined && current.name !== owner.network)) return;
    overwrite(this.#upstreamPath(owner.containerId), decodeText(config.bytes));
  }

  undo(owner: Attachment, config: NetConf, saving: Saving): void {
    this.#remove(
      owner,
      (entry) => saving.addedEntry && isFor(entry, owner, config),
      saving.createdUpstreamFile,
      (_file) => false,
    );
  }

  /** Saves the call's config before its first change, for the DEL that follows a kill. */
  saveFor(call: Call, undo: Undo): void {
    const saving = withContext("failed to save the delegate's config", () => this.save(call.attachment, call.conf));
    undo.add("saved config", () => {
      this.undo(call.attachment, call.conf, saving);
    });
  }

  /** Drops the config of a dead owner, unless this very call uses it for a new pod of the same name. */
  forget(owner: Attachment): void {
    const current = this.#current;
    if (current !== undefined && sameAttachment(owner, current)) return;
    this.#remove(
      owner,
      (entry) => sameAttachment(entry.owner, owner),
      true,
      (_file) => false,
    );
  }

  /**
   * For the end of a DEL that began at `revision`. A new ADD may have overtaken it, and the config is then that pod's.
   * So if the file has changed, `isInUse` decides, under the lock. An ADD still under way saves its config again at its end.
   */
  forgetDeleted(owner: Attachment, revision: string, isInUse: () => boolean): void {
    this.#remove(
      owner,
      (entry) => sameAttachment(entry.owner, owner),
      true,
      (file) => identityOf(file.status()) !== revision && isInUse(),
    );
  }

  /** Removes upstream's file if it is the owner's, or hands it on to the container's next attachment. */
  #vacateUpstreamFile(owner: Attachment, gone: readonly SavedEntry[], staying: readonly SavedEntry[]): void {
    const bytes = this.#upstreamBytes(owner.containerId);
    if (staying.some((entry) => entry.bytes.equals(bytes))) return;
    const isOwners = gone.some((entry) => entry.bytes.equals(bytes));
    if (!isOwners && (decodeConfig(bytes, NAME_AND_TYPE)?.name ?? owner.network) !== owner.network) return;
    const path = this.#upstreamPath(owner.containerId);
    const heir = staying.at(0);
    try {
      if (heir !== undefined) overwrite(path, decodeText(heir.bytes));
    } catch (error) {
      // Only a rollback needs the file, and that is no reason to fail DEL on a full disk.
      if (!(error instanceof SystemError)) throw error;
      removeIfPresent(path);
    }
    if (heir === undefined) removeIfPresent(path);
  }

  /** Returns undefined also on a read-only disk, if the file has no entry to remove. */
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
        this.#vacateUpstreamFile(owner, [], this.#entriesAt(this.#ownPath(owner.containerId)).entries);
      return;
    }
    using file = locked;
    if (isKept(file)) return;
    const saved = this.#entriesOf(() => file.readAll(SIZE_LIMIT));
    const gone = saved.entries.filter((entry) => isGone(entry));
    const staying = saved.entries.filter((entry) => !isGone(entry));
    if (withUpstreamFile) this.#vacateUpstreamFile(owner, gone, staying);
    if (staying.length === 0 && !saved.hasNewerLines) removeIfPresent(file.path);
    else for (const { start, end } of gone) file.writeAt(Buffer.alloc(end - start).fill(SPACE), start);
  }
}
