// The config directory as a runtime reads it: files with one of three endings, in byte order, of which the first wins.
// Since libcni 1.3, a list goes on in the files <directory>/<network name>/*.conf.
import { basename } from "node:path";
import { isIdentifier } from "../../cni/attachment.ts";
import { Field } from "../../cni/config-field.ts";
import { FLANNEL } from "../../cni/plugin-names.ts";
import { SUPPORTED_VERSIONS } from "../../cni/versions.ts";
import { JsonSyntaxError, parseJson } from "../../json/parse.ts";
import { type Json, JSON_NULL } from "../../json/value.ts";
import { messageOf } from "../../sys/errno.ts";
import { isSymbolicLink, listDirectory, readBytes, statusIfPresent } from "../../sys/files.ts";
import { decodeText } from "../../sys/outside-text.ts";

export const LIST_ENDING = ".conflist";
export const CONFIG_ENDINGS: readonly string[] = [".conf", LIST_ENDING, ".json"];

/** These plugins run other configs themselves, so they are meant to come first. */
const MULTIPLEXERS: readonly string[] = ["multus", "multus-shim"];

const MAX_CONFIG_BYTES = 1024 * 1024;

export function typeOf(entry: Field): string {
  return entry.peek("type").stringOr("");
}

/** Returns a list's items. Unlike `Field.items`, it refuses nothing. */
function itemsIn(list: Field): Field[] {
  const items: Json[] = list.value.kind === "list" ? list.value.items : [];
  return items.map((item, position) => new Field(`${list.path}[${position}]`, item));
}

/** Reads a list's switch as libcni does: a boolean, or its spelling in any letter case. */
export function switchValue(value: Json): boolean | undefined {
  const text = value.kind === "boolean" || value.kind === "string" ? value.text.toLowerCase() : "";
  return text === "true" || text === "false" ? text === "true" : undefined;
}

/** A config file is read leniently, so that one which runtimes refuse still leads to the node's pods. */
export class ConfigFile {
  readonly path: string;
  readonly name: string;
  readonly bytes: Buffer;
  /** The whole file, or null if it is not JSON. */
  readonly document: Json;
  /** The network's config: the whole document, or one of Multus's delegates in it. */
  readonly root: Field;
  /** Says why the file could not be read or parsed, or is "". */
  readonly failure: string;
  /** The files that each add a plugin to this list. */
  readonly continuations: ConfigFile[] = [];
  /** A config that is in no file was recovered whole from the node's state, or guessed from what its pods have. */
  origin: "file" | "recovered" | "guessed" = "file";

  constructor(path: string, bytes: Buffer, document: Json, root: Field, failure: string) {
    this.path = path;
    this.name = basename(path);
    this.bytes = bytes;
    this.document = document;
    this.root = root;
    this.failure = failure;
  }

  isDelegate(): boolean {
    return this.root.path !== "";
  }

  /** Whether the content is a plugin list, whatever the file's ending says. */
  isList(): boolean {
    const hasPlugins = this.root.peek("plugins").value.kind === "list" || this.continuations.length > 0;
    return hasPlugins && typeOf(this.root) === "";
  }

  entries(): Field[] {
    if (!this.isList()) return this.root.value.kind === "object" ? [this.root] : [];
    return [...itemsIn(this.root.peek("plugins")), ...this.continuations.map((file) => file.root)];
  }

  /** Returns the file in which the plugin of this type is written. */
  fileWith(type: string): ConfigFile {
    const isInline = itemsIn(this.root.peek("plugins")).some((entry) => typeOf(entry) === type);
    return (isInline ? undefined : this.continuations.find((file) => typeOf(file.root) === type)) ?? this;
  }

  multusEntry(): Field | undefined {
    return this.entries().find((entry) => MULTIPLEXERS.includes(typeOf(entry)));
  }

  /** Returns the configs that are written inside Multus's. */
  delegates(): ConfigFile[] {
    const multus = this.multusEntry();
    const roots: Field[] = multus === undefined ? [] : itemsIn(multus.peek("delegates"));
    return roots.map((root) => new ConfigFile(this.path, this.bytes, this.document, root, ""));
  }

  /** Returns the version that libcni picks: the latest that it knows among `cniVersions` and `cniVersion`. */
  version(): string {
    const single = this.root.peek("cniVersion").stringOr("");
    const offered = [single, ...itemsIn(this.root.peek("cniVersions")).map((item) => item.stringOr(""))];
    return SUPPORTED_VERSIONS.filter((version) => offered.includes(version)).pop() ?? single;
  }

  entryOfType(type: string): Field | undefined {
    return this.entries().find((entry) => typeOf(entry) === type);
  }

  networkName(): string {
    return this.root.peek("name").stringOr("");
  }

  /** Whether the config is flannel's. If it is too broken to name its plugins, the file's name and text decide. */
  isFlannel(): boolean {
    if (this.entryOfType(FLANNEL) !== undefined) return true;
    const entries = this.entries();
    if (entries.length > 0 && entries.every((entry) => typeOf(entry) !== "")) return false;
    if (this.continuations.some((file) => file.isFlannel())) return true;
    return this.name.includes(FLANNEL) || decodeText(this.bytes).includes(`"${FLANNEL}"`);
  }
}

function wholeFile(path: string, bytes: Buffer, document: Json, failure: string): ConfigFile {
  return new ConfigFile(path, bytes, document, new Field("", document), failure);
}

export function parseConfigFile(path: string, bytes: Buffer): ConfigFile {
  try {
    return wholeFile(path, bytes, parseJson(bytes), "");
  } catch (error) {
    if (!(error instanceof JsonSyntaxError)) throw error;
    const cause = bytes.includes(0) ? "it has NUL bytes, as a file saved as UTF-16 does" : error.message;
    return wholeFile(path, bytes, JSON_NULL, bytes.length === 0 ? "it is empty" : cause);
  }
}

/** Returns the file, or nothing for a directory. Runtimes skip a directory, but not a link to one or to nothing. */
function readConfigFile(path: string): ConfigFile[] {
  try {
    const isLink = isSymbolicLink(path);
    const status = statusIfPresent(path);
    if (isLink && status === undefined) throw new Error("it is a symbolic link that leads nowhere");
    if (!isLink && status?.isDirectory === true) return [];
    return [parseConfigFile(path, readBytes(path, MAX_CONFIG_BYTES))];
  } catch (error) {
    return [wholeFile(path, Buffer.alloc(0), JSON_NULL, messageOf(error))];
  }
}

export function inRuntimeOrder(files: readonly ConfigFile[]): ConfigFile[] {
  return [...files].sort((a, b) => Buffer.compare(Buffer.from(a.name), Buffer.from(b.name)));
}

function readConfigFiles(directory: string, endings: readonly string[]): ConfigFile[] {
  const names = listDirectory(directory).filter((name) => endings.some((ending) => name.endsWith(ending)));
  return inRuntimeOrder(names.flatMap((name) => readConfigFile(`${directory}/${name}`)));
}

function readContinuations(directory: string, list: ConfigFile): ConfigFile[] {
  const isClosed = switchValue(list.root.value.member("loadOnlyInlinedPlugins") ?? JSON_NULL) === true;
  if (!list.name.endsWith(LIST_ENDING) || isClosed || !isIdentifier(list.networkName())) return [];
  return readConfigFiles(`${directory}/${list.networkName()}`, [".conf"]);
}

export function withDelegates(files: readonly ConfigFile[]): ConfigFile[] {
  return files.flatMap((file) => [file, ...file.delegates()]);
}

export function readConfDir(directory: string): ConfigFile[] {
  const files = readConfigFiles(directory, CONFIG_ENDINGS);
  for (const file of files) file.continuations.push(...readContinuations(directory, file));
  return files;
}
