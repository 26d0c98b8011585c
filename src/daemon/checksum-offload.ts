// Switches a tunnel's checksum offload off, as `ethtool -K flannel.1 tx off` does. ethtool's netlink needs Linux 5.6.
import { libc } from "#libc";
import { AF_INET } from "../netlink/route/abi.ts";
import { Drift, type Drifts, MendStep, restoring } from "../node/findings/drift.ts";
import { checked } from "../sys/errno.ts";
import { File } from "../sys/file.ts";
import { writePointer } from "./c-struct.ts";

declare function cIoctlWith(fd: number, request: number, argument: Uint8Array): number;

// sys/socket.h, net/if.h, linux/sockios.h and linux/ethtool.h
const SOCK_DGRAM = 2;
const IFNAMSIZ = 16;
const REQUEST_BYTES = 40;
const SIOCETHTOOL = 0x8946;
const ETHTOOL_GTXCSUM = 0x16;
const ETHTOOL_STXCSUM = 0x17;

/** Sends a struct ethtool_value whose value is 0, and returns the value that comes back. */
function ethtool(device: string, command: number, operation: string): number {
  using socket = new File(checked(libc.socket(AF_INET, SOCK_DGRAM, 0), operation), "a socket");
  const value = Buffer.alloc(8);
  value.writeUInt32LE(command, 0);
  const request = Buffer.alloc(REQUEST_BYTES);
  request.write(device, 0);
  writePointer(request, IFNAMSIZ, value);
  checked(cIoctlWith(socket.fd, SIOCETHTOOL, request), operation);
  return value.readUInt32LE(4);
}

/** Adds a drift if the device still leaves its checksums to the links after it. Nothing ever switches that on again. */
export function compareChecksumOffload(device: string, drifts: Drifts): void {
  if (ethtool(device, ETHTOOL_GTXCSUM, `read the checksum offload of ${device}`) === 0) return;
  const step = new MendStep(() => void ethtool(device, ETHTOOL_STXCSUM, `switch checksum offload off on ${device}`));
  const state = "had checksum offload on, which spoils TCP and UDP here";
  const drift = new Drift("overlay", "tunnel-broken", `the tunnel ${device} is not as configured`, state, undefined);
  drifts.add(
    drift
      .because("offload")
      .about(device)
      .mendedBy(restoring("tunnel", device, state, step)),
  );
}
