// Our own file of a container's saved configs, one line of JSON for each attachment:
//
//   {"version":1,"container":"…","interface":"eth0","checksum":123,"config":{…}}
//
// A line is added with one write, and removed by overwriting it with spaces, which needs no room on the disk. Any line
// that does not parse or does not match its checksum is ignored.
import { type Attachment, isIdentifier } from "../../cni/attachment.ts";
import { asNetConf, type NetConf } from "../../cni/call.ts";
import { CniError } from "../../cni/errors.ts";
import { parseObjectIfWhole } from "../../json/parse.ts";
import type { Json } from "../../json/value.ts";
import { hash32 } from "../../sys/digest.ts";

const FORMAT_VERSION = 1;
const NEWLINE = 0x0a;

export interface SavedEntry {
  readonly owner: Attachment;
  readonly config: NetConf;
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
  return Buffer.concat([Buffer.from(`${head.slice(0, -1)},"config":`), config.bytes, Buffer.from("}\n")]);
}

function decodeEntry(line: Json, start: number, end: number): SavedEntry | undefined {
  const containerId = line.member("container")?.text ?? "";
  const ifName = line.member("interface")?.text ?? "";
  const json = line.member("config");
  if (json === undefined || !isIdentifier(containerId)) return undefined;
  try {
    const config = asNetConf(json);
    if (line.member("checksum")?.text !== `${checksumOf(containerId, ifName, config.bytes)}`) return undefined;
    return { owner: { network: config.name, containerId, ifName }, config, start, end };
  } catch (error) {
    if (error instanceof CniError) return undefined;
    throw error;
  }
}

export function decodeEntries(bytes: Buffer): SavedEntries {
  const entries: SavedEntry[] = [];
  let hasNewerLines = false;
  let used = 0;
  let start = 0;
  for (let length = bytes.indexOf(NEWLINE); length >= 0; length = bytes.subarray(start).indexOf(NEWLINE)) {
    const end = start + length;
    const line = parseObjectIfWhole(bytes.subarray(start, end));
    const version = Number(line?.member("version")?.text ?? "0");
    const entry = line !== undefined && version === FORMAT_VERSION ? decodeEntry(line, start, end) : undefined;
    if (entry !== undefined) entries.push(entry);
    if (version > FORMAT_VERSION) hasNewerLines = true;
    start = end + 1;
    if (entry !== undefined || version > FORMAT_VERSION) used = start;
  }
  return { entries, hasNewerLines, end: used };
}
