// The node's WireGuard private key. Its file is upstream's, so the public key stays the same in a switch either way.
import { linkByName } from "../netlink/route/link.ts";
import type { Netlink } from "../netlink/socket.ts";
import { readWireguardSettings, WG_KEY_LEN } from "../netlink/wireguard.ts";
import { isWireguardKey } from "../overlay/announcement.ts";
import type { WantedDevice } from "../overlay/wanted.ts";
import { readTextIfPresent } from "../sys/files.ts";
import { kernelRandomBytes } from "../sys/kernel-random.ts";
import { replaceFile } from "../sys/replace-file.ts";

const MAX_FILE_BYTES = 4096;

/** Returns undefined if there is no file. The text need not be a key. */
export function readWireguardKeyFile(path: string): string | undefined {
  return readTextIfPresent(path, MAX_FILE_BYTES)?.trim();
}

export function writeWireguardKeyFile(path: string, key: string): void {
  replaceFile(path, Buffer.from(key), 0o400);
}

function keyInUse(socket: Netlink, devices: readonly WantedDevice[]): string {
  for (const { name } of devices) {
    const link = linkByName(socket, name);
    const key = link !== undefined && link.kind === "wireguard" ? readWireguardSettings(link.index).privateKey : "";
    if (key !== "") return key;
  }
  return "";
}

/** Returns the key in the file. Without a file it writes one, with the key that a device has, or else with a new key. */
export function ensureWireguardKey(path: string, socket: Netlink, devices: readonly WantedDevice[]): string {
  const stored = readWireguardKeyFile(path);
  if (stored !== undefined) {
    if (isWireguardKey(stored)) return stored;
    throw new Error(`${path} holds no WireGuard key; write one with "wg genkey", or delete the file`);
  }
  const key = keyInUse(socket, devices) || kernelRandomBytes(WG_KEY_LEN).toString("base64");
  writeWireguardKeyFile(path, key);
  return key;
}
