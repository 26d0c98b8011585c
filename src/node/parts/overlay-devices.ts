// The part of the node that is the daemon's tunnel devices. A device is kept, with its MAC and its peers, unless it
// differs in something that the kernel cannot change.
import { formatMac } from "../../ip/mac.ts";
import type { Prefix } from "../../ip/prefix.ts";
import { deleteAddress, listAddresses, newAddress } from "../../netlink/route/address.ts";
import { type Link, linkByName, requireLink } from "../../netlink/route/link.ts";
import { deleteLink, setMtu, setUp, setVxlanLearning } from "../../netlink/route/link-requests.ts";
import { newTunnelDevice, readTunnelSettings, type TunnelSettings } from "../../netlink/route/tunnel.ts";
import type { Netlink } from "../../netlink/socket.ts";
import {
  openGenericNetlink,
  readWireguardSettings,
  setWireguardSettings,
  wireguardTarget,
} from "../../netlink/wireguard.ts";
import { usableMac } from "../../overlay/announcement.ts";
import type { WantedDevice } from "../../overlay/wanted.ts";
import { EADDRNOTAVAIL, EEXIST, EOPNOTSUPP } from "../../sys/errno.ts";
import { kernelRandomBytes } from "../../sys/kernel-random.ts";
import { trySysctl } from "../../sys/sysctl.ts";
import { Drift, type Drifts, MendStep, restoring } from "../findings/drift.ts";
import type { Snapshot } from "../snapshot/snapshot.ts";
import type { DevicesSpec } from "../spec/wanted-overlay.ts";

function deviceDrift(name: string, state: string, change: () => void): Drift {
  const drift = new Drift("overlay", "tunnel-broken", `the tunnel ${name} is not as configured`, state, undefined);
  return drift.about(name).mendedBy(restoring("tunnel", name, state, new MendStep(change)));
}

/** Returns a unicast MAC that is locally administered. udev replaces a MAC that the kernel has picked, but not this. */
function randomMac(): string {
  const bytes = kernelRandomBytes(6);
  bytes.writeUInt8((bytes.readUInt8(0) & 0xfc) | 0x02, 0);
  return formatMac(bytes);
}

/** Says why the link cannot become the wanted device, or nothing. */
function incompatibility(wanted: WantedDevice, link: Link, found: TunnelSettings): string {
  const { local, uplinkIndex, vni, port, hasGbp } = wanted.settings;
  if (link.kind !== wanted.kind) return `was no ${wanted.kind} device`;
  if (wanted.kind === "wireguard") return "";
  if (found.local?.text !== local?.text) return `sent from ${found.local?.text ?? "any address"}`;
  if (wanted.kind === "ipip") return found.remote === undefined ? "" : "had a fixed far end";
  if (found.vni !== vni) return `had the VNI ${found.vni ?? 0}`;
  if (found.uplinkIndex !== 0 && found.uplinkIndex !== uplinkIndex) return "was on another uplink";
  if (port !== undefined && found.port !== port) return `had the port ${found.port ?? 0}`;
  return found.hasGbp === hasGbp ? "" : `had GBP ${found.hasGbp ? "on" : "off"}`;
}

/** The kernel clears and sets a few bits at either end of a private key, as Curve25519 demands, and reports the result. */
function isSamePrivateKey(a: string, b: string): boolean {
  const significant = (key: string): string => {
    const bytes = Buffer.from(key, "base64");
    bytes.writeUInt8(bytes.readUInt8(0) & 0xf8, 0);
    bytes.writeUInt8(bytes.readUInt8(31) & 0x3f, 31);
    return bytes.toString("base64");
  };
  return a !== "" && b !== "" && significant(a) === significant(b);
}

function configureWireguard(spec: DevicesSpec, wanted: WantedDevice, index: number): void {
  using socket = openGenericNetlink();
  const port = wanted.settings.port ?? 0;
  const request = setWireguardSettings(wireguardTarget(socket, index), spec.privateKey, port);
  socket.change(`give ${wanted.name} its key and the port ${port}`, request);
}

function addAddress(socket: Netlink, link: Link, address: Prefix): void {
  socket.changeUnless(EEXIST, `add ${address.text} to ${link.name}`, newAddress(link.index, address, false));
}

/** A peer's router advertisements must not configure this host. A pod's /proc/sys is read-only, so that may fail. */
function bringUp(socket: Netlink, link: Link): void {
  trySysctl(`ipv6/conf/${link.name}/accept_ra`, "0");
  socket.change(`bring ${link.name} up, which needs its UDP port to be free`, setUp(link.index));
}

/** Peers know the node by its MAC, so a new device takes the announced one, or else that of the device that it replaces. */
function createDevice(spec: DevicesSpec, wanted: WantedDevice, socket: Netlink, old: Link | undefined): void {
  const { name, kind, mtu } = wanted;
  const oldMac = old === undefined ? "" : usableMac(old.mac);
  const mac = kind === "vxlan" ? wanted.mac || oldMac || randomMac() : "";
  if (old !== undefined) socket.change(`delete ${name}`, deleteLink(old.index));
  if (!socket.changeUnless(EOPNOTSUPP, `create ${name}`, newTunnelDevice({ name, mac, mtu }, kind, wanted.settings))) {
    throw new Error(`create ${name}: the kernel has no ${kind} devices; run "modprobe ${kind}" on the host`);
  }
  const link = requireLink(socket, name);
  if (kind === "wireguard") configureWireguard(spec, wanted, link.index);
  for (const address of wanted.addresses) addAddress(socket, link, address);
  bringUp(socket, link);
}

/** The new address goes on before the old one comes off, since a link without an IPv4 address loses its routes. */
function compareAddresses(spec: DevicesSpec, wanted: WantedDevice, link: Link, socket: Netlink, drifts: Drifts): void {
  if (wanted.addresses.length === 0) return;
  const held = listAddresses(socket, link.index).map((entry) => entry.prefix);
  for (const address of wanted.addresses) {
    if (held.some((prefix) => prefix.text === address.text)) continue;
    drifts.add(deviceDrift(link.name, `lacked ${address.text}`, () => addAddress(socket, link, address)));
  }
  for (const address of held) {
    const isOurs = spec.networks.some((network) => network.contains(address.address));
    if (!isOurs || wanted.addresses.some((prefix) => prefix.text === address.text)) continue;
    const remove = (): void => {
      socket.changeUnless(
        EADDRNOTAVAIL,
        `remove ${address.text} from ${link.name}`,
        deleteAddress(link.index, address),
      );
    };
    drifts.add(deviceDrift(link.name, `had ${address.text}`, remove));
  }
}

function compareDevice(spec: DevicesSpec, wanted: WantedDevice, socket: Netlink, drifts: Drifts): void {
  const { name, mtu } = wanted;
  const link = linkByName(socket, name);
  if (link === undefined) {
    return drifts.add(deviceDrift(name, "was missing", () => createDevice(spec, wanted, socket, undefined)));
  }
  const found = readTunnelSettings(socket, link);
  const fault = incompatibility(wanted, link, found);
  if (fault !== "") return drifts.add(deviceDrift(name, fault, () => createDevice(spec, wanted, socket, link)));

  if (link.mtu !== mtu) {
    const change = (): void => socket.change(`set the MTU of ${name} to ${mtu}`, setMtu(link.index, mtu));
    drifts.add(deviceDrift(name, `had the MTU ${link.mtu}`, change));
  }
  if (found.learns !== wanted.settings.learns) {
    const change = (): void => socket.change(`switch learning on ${name}`, setVxlanLearning(link.index, !found.learns));
    drifts.add(deviceDrift(name, `had learning ${found.learns ? "on" : "off"}`, change));
  }
  if (wanted.kind === "wireguard") {
    const { port, privateKey } = readWireguardSettings(link.index);
    if (port !== wanted.settings.port || !isSamePrivateKey(privateKey, spec.privateKey)) {
      drifts.add(deviceDrift(name, "had another key or port", () => configureWireguard(spec, wanted, link.index)));
    }
  }
  compareAddresses(spec, wanted, link, socket, drifts);
  if (!link.isUp) drifts.add(deviceDrift(name, "was down", () => bringUp(socket, link)));
}

export function compareOverlayDevices(spec: DevicesSpec, snapshot: Snapshot, drifts: Drifts): void {
  for (const wanted of spec.devices) compareDevice(spec, wanted, snapshot.socket, drifts);
}
