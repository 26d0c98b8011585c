// Our own file of a container's saved configs, one line of JSON for each attachment:
//
//   {"version":1,"container":"…","interface":"eth0","checksum":123,"config":{…}}
//
// A line is added with one write, and removed by overwriting it with spaces, which needs no room on the disk. Any line
// that does not parse or does not match its checksum is ignored.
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

/** A parsed config can take six times its size, so those of a larger file are parsed anew for each use. */
const KEEP_PARSED_LIMIT = 64 * 1024;

/** Enough of a config to tell whose it is. */
export const NAME_AND_TYPE: readonly string[] = ["name", "type"];

export interface SavedEntry {
  readonly owner: Attachment;
  /** The config as it was saved. */
  readonly bytes: Buffer;
  readonly config: () => NetConf;
  /** Where its line is in the file, without the newline. */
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

/** Undefined unless the bytes are a whole config that names its network. */
export function decodeConfig(bytes: Buffer, onlyKeys: readonly string[] = []): NetConf | undefined {
  const json = parseObjectIfWhole(bytes, onlyKeys);
  try {
    return json === undefined || json.member("type")?.kind !== "string" ? undefined : netConfOf(json, bytes);
  } catch (error) {
    if (error instanceof CniError) return undefined;
    throw error;
  }
}

function parsingAgain(bytes: Buffer): () => NetConf {
  return () => netConfOf(parseObjectIfWhole(bytes) ?? JSON_NULL, bytes);
}

/** Returns undefined for anything but a sound line of our version. */
function decodeEntry(file: Buffer, start: number, end: number): SavedEntry | undefined {
  const line = file.subarray(start, end);
  const keyAt = line.indexOf(Buffer.from(CONFIG_KEY));
  if (keyAt < 0 || line.readUInt8(line.length - 1) !== CLOSING_BRACE) return undefined;
  const head = parseObjectIfWhole(Buffer.concat([line.subarray(0, keyAt), line.subarray(line.length - 1)]));
  if (head === undefined || head.member("version")?.text !== `${FORMAT_VERSION}`) return undefined;
  const containerId = head.member("container")?.text ?? "";
  const ifName = head.member("interface")?.text ?? "";
  const bytes = line.subarray(keyAt + CONFIG_KEY.length, line.length - 1);
  const isSound =
    isIdentifier(containerId) && head.member("checksum")?.text === `${checksumOf(containerId, ifName, bytes)}`;
  const isLarge = file.length > KEEP_PARSED_LIMIT;
  const parsed = isSound ? decodeConfig(bytes, isLarge ? NAME_AND_TYPE : []) : undefined;
  if (parsed === undefined) return undefined;
  const owner: Attachment = { network: parsed.name, containerId, ifName };
  return { owner, bytes, config: isLarge ? parsingAgain(bytes) : () => parsed, start, end };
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
