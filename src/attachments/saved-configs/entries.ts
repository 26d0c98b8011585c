// Encodes and decodes our file of a container's saved configs, which has one line of JSON for each:
//
//   {"version":1,"container":"…","interface":"eth0","checksum":123,"config":{…}}
//
// "config" comes last. The checksum is `hash32` of its bytes, seeded with the hash of "<container>:<interface>".
// A line is added with one write, and removed by overwriting it with spaces, which needs no room on the disk. A line
// that does not parse or does not match its checksum is ignored. A line of a higher version is kept.
import { type Attachment, isIdentifier } from "../../cni/attachment.ts";
import { type NetConf, netConfOf } from "../../cni/call.ts";
import { CniError } from "../../cni/errors.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import { JSON_NULL } from "../../json/value.ts";
import { hash32 } from "../../sys/digest.ts";

const FORMAT_VERSION = 1;
const NEWLINE = 0x0a;
const CLOSING_BRACE = 0x7d;
const CONFIG_KEY = ',"config":';

/** The configs of a larger file are parsed anew for each use, since a parsed config can take six times its size. */
const MAX_KEPT_PARSED_BYTES = 64 * 1024;

/** The keys that are enough to tell whose a config is. */
export const NAME_AND_TYPE: readonly string[] = ["name", "type"];

export interface SavedEntry {
  readonly owner: Attachment;
  /** The config as it was saved. */
  readonly bytes: Buffer;
  readonly config: () => NetConf;
  /** Where the entry's line is in the file, without the newline. */
  readonly start: number;
  readonly end: number;
}

export interface SavedEntries {
  readonly entries: readonly SavedEntry[];
  /** Whether a later release has written a line, which must be left alone. */
  readonly hasNewerLines: boolean;
  /** Where the next line can go. */
  readonly end: number;
}

function checksumOf(containerId: string, ifName: string, config: Buffer): number {
  return hash32(config, hash32(Buffer.from(`${containerId}:${ifName}`), 0));
}

export function encodeEntry(owner: Attachment, config: NetConf): Buffer {
  const head = JSON.stringify({
    version: FORMAT_VERSION,
    container: owner.containerId,
    interface: owner.ifName,
    checksum: checksumOf(owner.containerId, owner.ifName, config.bytes),
  });
  return Buffer.concat([Buffer.from(`${head.slice(0, -1)}${CONFIG_KEY}`), config.bytes, Buffer.from("}\n")]);
}

/** Parses a saved config. Returns undefined unless it is complete, and has a name and a type. */
export function decodeConfig(bytes: Buffer, onlyKeys: readonly string[] = []): NetConf | undefined {
  const json = parseObjectIfWhole(bytes, onlyKeys);
  try {
    return json === undefined || json.member("type")?.kind !== "string" ? undefined : netConfOf(json, bytes);
  } catch (error) {
    if (error instanceof CniError) return undefined;
    throw error;
  }
}

function lazyConfig(bytes: Buffer): () => NetConf {
  return () => netConfOf(parseObjectIfWhole(bytes) ?? JSON_NULL, bytes);
}

/** Decodes a line, if it is intact and of our version. */
function decodeEntry(file: Buffer, start: number, end: number): SavedEntry | undefined {
  const line = file.subarray(start, end);
  const keyAt = line.indexOf(Buffer.from(CONFIG_KEY));
  if (keyAt < 0 || line.readUInt8(line.length - 1) !== CLOSING_BRACE) return undefined;
  const head = parseObjectIfWhole(Buffer.concat([line.subarray(0, keyAt), line.subarray(line.length - 1)]));
  if (head === undefined || head.member("version")?.text !== `${FORMAT_VERSION}`) return undefined;
  const containerId = head.member("container")?.text ?? "";
  const ifName = head.member("interface")?.text ?? "";
  const bytes = line.subarray(keyAt + CONFIG_KEY.length, line.length - 1);
  const isIntact =
    isIdentifier(containerId) && head.member("checksum")?.text === `${checksumOf(containerId, ifName, bytes)}`;
  const isLarge = file.length > MAX_KEPT_PARSED_BYTES;
  const parsed = isIntact ? decodeConfig(bytes, isLarge ? NAME_AND_TYPE : []) : undefined;
  if (parsed === undefined) return undefined;
  const owner: Attachment = { network: parsed.name, containerId, ifName };
  return { owner, bytes, config: isLarge ? lazyConfig(bytes) : () => parsed, start, end };
}

function isFromLaterRelease(line: Buffer): boolean {
  return Number(parseObjectIfWhole(line, ["version"])?.member("version")?.text ?? "0") > FORMAT_VERSION;
}

export function decodeEntries(bytes: Buffer): SavedEntries {
  const entries: SavedEntry[] = [];
  let hasNewerLines = false;
  let used = 0;
  let start = 0;
  for (let length = bytes.indexOf(NEWLINE); length >= 0; length = bytes.subarray(start).indexOf(NEWLINE)) {
    const end = start + length;
    const entry = decodeEntry(bytes, start, end);
    const isNewer = entry === undefined && isFromLaterRelease(bytes.subarray(start, end));
    if (entry !== undefined) entries.push(entry);
    if (isNewer) hasNewerLines = true;
    start = end + 1;
    if (entry !== undefined || isNewer) used = start;
  }
  return { entries, hasNewerLines, end: used };
}
