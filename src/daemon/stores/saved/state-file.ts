// The file of the saved state. It is only ever replaced whole or removed, so a power cut leaves an earlier state, a
// later one or none. A disk that lies about its writes leaves a file whose hash is wrong, which counts as none.
import { dirname } from "node:path";
import { quoted } from "../../../cni/messages.ts";
import { listDirectory, nameExists, readBytes, readBytesIfPresent, removeIfPresent } from "../../../sys/files.ts";
import { environment } from "../../../sys/outside-text.ts";
import { ensureDurableDirectory, flushToDisk, isTemporaryName, replaceFile } from "../../../sys/replace-file.ts";
import { decodeState, encodeState, type SavedState } from "./state-format.ts";

const VARIABLE = "FLANNELETTE_STATE_DIR";
const DEFAULT_DIRECTORY = "/var/lib/flannelette";
const MAX_FILE_BYTES = 32 * 1024 * 1024;

/** Throws if the variable cannot be used. */
export function stateFilePath(): string {
  const directory = environment(VARIABLE) || DEFAULT_DIRECTORY;
  if (!directory.startsWith("/")) throw new Error(`${VARIABLE} is ${quoted(directory)}: give an absolute path`);
  return `${directory}/state`;
}

/** Returns undefined if there is no file, and throws if it cannot be used. */
export function readStateFile(path: string): SavedState | undefined {
  const bytes = readBytesIfPresent(path, MAX_FILE_BYTES);
  return bytes === undefined ? undefined : decodeState(bytes);
}

function holds(path: string, bytes: Buffer): boolean {
  try {
    return readBytes(path, MAX_FILE_BYTES).equals(bytes);
  } catch {
    return false;
  }
}

/** Writes nothing if the file has this state already. It may hold the WireGuard key, so only its owner can read it. */
export function writeStateFile(path: string, state: SavedState): boolean {
  const directory = dirname(path);
  const bytes = encodeState(state);
  // A write that was cut off has left such a file.
  for (const name of listDirectory(directory)) if (isTemporaryName(name)) removeIfPresent(`${directory}/${name}`);
  if (holds(path, bytes)) return false;
  ensureDurableDirectory(directory, 0o700);
  replaceFile(path, bytes, 0o400);
  return true;
}

export function removeStateFile(path: string): void {
  if (!nameExists(path)) return;
  removeIfPresent(path);
  flushToDisk(dirname(path));
}
