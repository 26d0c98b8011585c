// The config directory as a runtime reads it: files with one of three endings, in byte order, of which the first wins.
import { Field } from "../../cni/config-field.ts";
import { FLANNEL } from "../../cni/plugin-names.ts";
import { JsonSyntaxError, parseJson } from "../../json/parse.ts";
import { type Json, JSON_NULL } from "../../json/value.ts";
import { messageOf } from "../../sys/errno.ts";
import { baseName, listDirectory, readBytes, statusIfPresent } from "../../sys/files.ts";
import { decodeText } from "../../sys/outside-text.ts";
import { isSymbolicLink } from "../install/atomic-files.ts";

export const LIST_ENDING = ".conflist";
export const CONFIG_ENDINGS: readonly string[] = [".conf", LIST_ENDING, ".json"];

const SIZE_LIMIT = 1024 * 1024;

export function typeOf(entry: Field): string {
  return entry.peek("type").stringOr("");
}

/** Read as leniently as the plugin reads, so that a file that runtimes refuse still leads to the node's pods. */
export class ConfigFile {
  readonly path: string;
  readonly name: string;
  readonly bytes: Buffer;
  /** Null if the file is not JSON. */
  readonly root: Field;
  /** Why it could not be read or parsed, or "". */
  readonly failure: string;

  constructor(path: string, bytes: Buffer, json: Json, failure: string) {
    this.path = path;
    this.name = baseName(path);
    this.bytes = bytes;
    this.root = new Field("", json);
    this.failure = failure;
  }

  /** By its content, whatever its ending says. */
  isList(): boolean {
    return this.root.peek("plugins").value.kind === "list" && typeOf(this.root) === "";
  }

  /** The config of each plugin. */
  entries(): Field[] {
    if (!this.isList()) return this.root.value.kind === "object" ? [this.root] : [];
    return this.root.peek("plugins").value.items.map((item, position) => new Field(`plugins[${position}]`, item));
  }

  entryOfType(type: string): Field | undefined {
    return this.entries().find((entry) => typeOf(entry) === type);
  }

  networkName(): string {
    return this.root.peek("name").stringOr("");
  }

  /** Of a file too broken to name a plugin, the name and the text have to tell. */
  isFlannel(): boolean {
    if (this.entryOfType(FLANNEL) !== undefined) return true;
    const entries = this.entries();
    if (entries.length > 0 && entries.every((entry) => typeOf(entry) !== "")) return false;
    return this.name.includes(FLANNEL) || decodeText(this.bytes).includes(`"${FLANNEL}"`);
  }
}

export function parseConfigFile(path: string, bytes: Buffer): ConfigFile {
  try {
    return new ConfigFile(path, bytes, parseJson(bytes), "");
  } catch (error) {
    if (!(error instanceof JsonSyntaxError)) throw error;
    const cause = bytes.includes(0) ? "it has NUL bytes, as a file saved as UTF-16 does" : error.message;
    return new ConfigFile(path, bytes, JSON_NULL, bytes.length === 0 ? "it is empty" : cause);
  }
}

/** Runtimes pass over a directory, but not over a link to one, or to nothing. */
function readConfigFile(path: string): ConfigFile[] {
  try {
    const isLink = isSymbolicLink(path);
    const status = statusIfPresent(path);
    if (isLink && status === undefined) throw new Error("it is a symbolic link that leads nowhere");
    if (!isLink && status?.isDirectory === true) return [];
    return [parseConfigFile(path, readBytes(path, SIZE_LIMIT))];
  } catch (error) {
    return [new ConfigFile(path, Buffer.alloc(0), JSON_NULL, messageOf(error))];
  }
}

export function inRuntimeOrder(files: readonly ConfigFile[]): ConfigFile[] {
  return [...files].sort((a, b) => Buffer.compare(Buffer.from(a.name), Buffer.from(b.name)));
}

export function isConfigName(name: string): boolean {
  return CONFIG_ENDINGS.some((ending) => name.endsWith(ending));
}

export function readConfDir(directory: string): ConfigFile[] {
  const names = listDirectory(directory).filter((name) => isConfigName(name));
  return inRuntimeOrder(names.flatMap((name) => readConfigFile(`${directory}/${name}`)));
}
